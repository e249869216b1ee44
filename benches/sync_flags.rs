//! A flag hand-over and a barrier between two ranks on `soft`, beside plain atomic flags.
//!
//! Where the two flags lie decides how many cache misses a hand-over takes, so both sides are
//! timed both ways: with one line that holds both flags, and with a line for each.

#[path = "../tests/support/ranks.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod ranks;
#[path = "support/side_by_side.rs"]
mod side_by_side;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use side_by_side::{Role, Row, beside, compare, time};
use udma::rma::Rma;
use udma::sync::{Epoch, Shape, Window};

const TRIPS: u32 = 2_000;
/// Looks before the core is given away, in case the other thread needs it.
const SPINS: u32 = 4096;

/// One side of a ping-pong. Returns the time of a hand-over, which is half a trip.
#[inline(always)]
fn play<S>(me: usize, side: &mut S, set: impl Fn(&mut S, u32), wait: impl Fn(&mut S, u32)) -> f64 {
    let mut trips = |numbers| {
        for number in numbers {
            if me == 0 {
                set(side, number);
            }
            wait(side, number);
            if me == 1 {
                set(side, number);
            }
        }
    };
    trips(1..100);
    time(2 * TRIPS, || trips(100..100 + TRIPS))
}

#[derive(Default)]
#[repr(align(128))]
struct Lines([AtomicU64; 32]);

fn spin_until(word: &AtomicU64, number: u32) {
    while !(0..SPINS).any(|_| word.load(Acquire) >= number.into()) {
        thread::yield_now();
    }
}

/// One side of a run of barriers, which are given their numbers. Returns the time of one.
#[inline(always)]
fn meet(mut barrier: impl FnMut(u32)) -> f64 {
    (1..100).for_each(&mut barrier);
    time(2 * TRIPS, || (100..100 + 2 * TRIPS).for_each(&mut barrier))
}

/// The least that a barrier of writes can do: one store to the other's line, and a look at its own.
fn plain_barrier() -> f64 {
    let lines = Lines::default();
    let side = |me: usize| {
        meet(|number| {
            lines.0[(1 - me) * 16].store(number.into(), Release);
            spin_until(&lines.0[me * 16], number);
        })
    };
    beside(|| _ = side(1), || side(0))
}

fn barrier(ranks: &[Mutex<Rma>]) -> f64 {
    let side = |me: usize| {
        let rma = &mut *ranks[me].lock().unwrap();
        meet(|_| rma.barrier().unwrap())
    };
    beside(|| _ = side(1), || side(0))
}

/// Two words that are `distance` words apart.
fn plain(distance: usize) -> f64 {
    let lines = Lines::default();
    let side = |me: usize| {
        let (mine, theirs) = (&lines.0[me * distance], &lines.0[(1 - me) * distance]);
        let wait = |(): &mut (), number: u32| spin_until(mine, number);
        play(me, &mut (), |(), number| theirs.store(number.into(), Release), wait)
    };
    beside(|| _ = side(1), || side(0))
}

/// Rank `r` waits for event `r`, which lies on `host(r)`.
fn flags(ranks: &[Mutex<Rma>], host: impl Fn(usize) -> usize + Sync) -> f64 {
    let side = |me: usize| {
        let rma = &mut *ranks[me].lock().unwrap();
        let window = Window::new(rma, Shape { blocks: 1, events: 2 }).unwrap();
        let [mine, theirs] = [me, 1 - me].map(|rank| window.events().at(rank).unwrap());
        let time = play(
            me,
            rma,
            |rma, number| theirs.set(rma, Epoch::FIRST.stamp(number), host(1 - me)).unwrap(),
            |rma, number| mine.wait(rma, Epoch::FIRST.stamp(number), host(me)).unwrap(),
        );
        window.free(rma).unwrap();
        time
    };
    beside(|| _ = side(1), || side(0))
}

fn main() {
    let ranks = ranks::run("soft", 2, |job, device| {
        Mutex::new(Rma::new(job, device, &ranks::config()).unwrap())
    });
    let row = |op| Row { op, size: size_of::<u64>(), is_stream: false };
    compare(
        row("hand-over, a line for each flag"),
        Role::Limit,
        &[("plain atomics", &|| plain(16)), ("sync flags", &|| flags(&ranks, |rank| rank))],
    );
    compare(
        row("hand-over, both flags in one line"),
        Role::Limit,
        &[("plain atomics", &|| plain(4)), ("sync flags, on rank 0", &|| flags(&ranks, |_| 0))],
    );
    compare(
        row("barrier"),
        Role::Limit,
        &[("plain atomics", &plain_barrier), ("rma", &|| barrier(&ranks))],
    );
    // Leaving is collective.
    thread::scope(|scope| {
        for rank in ranks {
            scope.spawn(|| rank.into_inner().unwrap().finish().unwrap());
        }
    });
}
