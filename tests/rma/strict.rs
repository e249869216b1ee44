//! `soft:strict` shows what hardware may do, and the fence holds on it.

use std::thread;
use std::time::{Duration, Instant};

use udma::qp_table::{Direct, Routing};
use udma::rma::{Amo, Compare, Rma};
use udma::sqe::Flags;
use udma::{Device, QueueConfig, Rights, Work};

use crate::fixtures::{mine, small_rings};
use crate::support::ranks::{STRICT, config, run_rma};

on_both_tables!(
    a_flag_passes_its_data_unless_it_is_fenced,
    nothing_passes_a_fence_on_any_route,
    nothing_passes_a_fence_between_lone_operations,
);

/// Rank 0 sends round after round while rank 1 watches, until rank 1 sees something amiss or
/// `goes_on` says no. Returns whether it did.
fn watch<R: Routing>(
    rma: &mut Rma<R>,
    goes_on: impl Fn(u64) -> bool,
    send: impl Fn(&mut Rma<R>, u64),
    is_amiss: impl Fn(&mut Rma<R>, u64) -> Option<bool>,
) -> bool {
    let verdict = rma.alloc::<u64>(1).unwrap();
    let [next, caught, tired] = [0, 1, 2];
    for round in 1.. {
        let outcome = if rma.rank() == 0 {
            send(rma, round);
            rma.quiet().unwrap();
            rma.wait_until(verdict, Compare::Ge, round << 2).unwrap() & 3
        } else {
            let mut looks =
                std::iter::repeat_with(|| (thread::yield_now(), is_amiss(rma, round)).1);
            let amiss = looks.find_map(|seen| seen).unwrap();
            let outcome = if amiss {
                caught
            } else if goes_on(round) {
                next
            } else {
                tired
            };
            rma.put(verdict, &[round << 2 | outcome], 0).unwrap();
            outcome
        };
        if outcome != next {
            return outcome == caught;
        }
    }
    unreachable!()
}

/// Only a watcher that is running sees a passing state, so a loaded machine needs more rounds.
fn for_a_minute() -> impl Fn(u64) -> bool {
    let start = Instant::now();
    move |_| start.elapsed() < Duration::from_secs(60)
}

fn a_flag_passes_its_data_unless_it_is_fenced<R: Routing>() {
    run_rma::<R, _>(STRICT, 2, &config(), |rma| {
        for fenced in [false, true] {
            let [data, flag] = [(); 2].map(|()| rma.alloc::<u64>(1).unwrap());
            let send = |rma: &mut Rma<R>, round| {
                rma.put(data, &[round], 1).unwrap();
                if fenced {
                    rma.fence().unwrap();
                }
                rma.put(flag, &[round], 1).unwrap();
            };
            let is_stale = |rma: &mut Rma<R>, round| {
                (mine(rma, flag) == [round]).then(|| mine(rma, data) != [round])
            };
            let patient = for_a_minute();
            let goes_on = |round| if fenced { round < 100 } else { patient(round) };
            assert_eq!(watch(rma, goes_on, send, is_stale), !fenced);
        }
    });
}

#[test]
fn the_end_of_a_large_write_lands_before_its_start() {
    run_rma::<Direct, _>(STRICT, 2, &config(), |rma| {
        let data = rma.alloc::<u64>(512).unwrap();
        let send = |rma: &mut Rma<_>, round| rma.put(data, &[round; 512], 1).unwrap();
        let is_torn = |rma: &mut Rma<_>, round| {
            let view = rma.heap().view(data).unwrap();
            (view.get(511).unwrap() == round).then(|| view.get(0).unwrap() != round)
        };
        assert!(watch(rma, for_a_minute(), send, is_torn));
    });
}

#[test]
fn a_source_is_read_after_its_call_returns() {
    run_rma::<Direct, _>(STRICT, 2, &config(), |rma| {
        let [source, data] = [(); 2].map(|()| rma.alloc::<u64>(1).unwrap());
        let send = |rma: &mut Rma<_>, round| {
            rma.heap().view(source).unwrap().set(0, 2 * round).unwrap();
            rma.put_nbi(data, source, 1).unwrap();
            rma.heap().view(source).unwrap().set(0, 2 * round + 1).unwrap();
        };
        let is_late = |rma: &mut Rma<_>, round| {
            Some(mine(rma, data)[0]).filter(|seen| seen / 2 == round).map(|seen| seen % 2 == 1)
        };
        assert!(watch(rma, for_a_minute(), send, is_late));
    });
}

/// Of 32 rounds of put A, put B, put C with these flags, those in which A landed after C.
fn times_c_passes_a(device: &str, [a, b, c]: [Flags; 3]) -> usize {
    let device = Device::open(device).unwrap();
    let mut pair = device.queue_pair(&QueueConfig::default()).unwrap();
    let segment = device.allocate(16, Rights::All).unwrap();
    let far = device.connect(&pair.address()).unwrap().import(&segment.descriptor()).unwrap();
    let passes = |_: &u32| {
        let mut batch = pair.batch();
        for (bytes, offset, flags) in [(b"A", 0, a), (b"B", 8, b), (b"C", 0, c)] {
            batch.post(Work::put(bytes, far.at(offset)).flags(flags).unsignalled()).unwrap();
        }
        batch.ring();
        pair.drain().unwrap();
        segment.to_vec()[0] == b'A'
    };
    (0..32).filter(passes).count()
}

#[test]
fn a_fence_that_makes_only_the_next_put_strong_is_caught() {
    let (relaxed, strong) = (Flags::RELAXED, Flags::ORDERED);
    assert!(times_c_passes_a(STRICT, [relaxed, strong, relaxed]) > 16);
    assert_eq!(times_c_passes_a(STRICT, [relaxed, strong, strong]), 0);
    assert_eq!(times_c_passes_a("soft:async", [relaxed, strong, relaxed]), 0);
}

fn nothing_passes_a_fence_on_any_route<R: Routing>() {
    run_rma::<R, _>(STRICT, 3, &small_rings(), |rma| {
        let words = rma.alloc::<u64>(2).unwrap();
        let (routes, mut rng) = (rma.routes(1), fastrand::Rng::with_seed(1));
        for round in 0..if rma.rank() == 0 { 100 } else { 0 } {
            let [a, b, c] = [(); 3].map(|()| routes[rng.usize(..routes.len()) * (round % 2)]);
            rma.batch(|rma| {
                rma.put(words, &[1], a)?;
                rma.fence()?;
                rma.put(words.at(1)?, &[2], b)?;
                rma.put(words, &[3], c)
            })
            .unwrap();
            rma.quiet().unwrap();
            assert_eq!(rma.fetch(words, Amo::Fetch, 1).unwrap(), 3, "{a:?}, {b:?}, {c:?}");
        }
    });
}

/// Outside a batch, each operation is rung at once and may find the fence already passed.
fn nothing_passes_a_fence_between_lone_operations<R: Routing>() {
    run_rma::<R, _>(STRICT, 2, &config(), |rma| {
        let (words, pe) = (rma.alloc::<u64>(2).unwrap(), 1 - rma.rank());
        for round in 0..200 {
            rma.put(words, &[1], pe).unwrap();
            rma.put(words, &[1], pe).unwrap();
            rma.fence().unwrap();
            let between = if round % 2 == 0 { Amo::Set(2) } else { Amo::Add(2) };
            rma.update(words.at(1).unwrap(), between, pe).unwrap();
            rma.put(words, &[3], pe).unwrap();
            rma.quiet().unwrap();
            assert_eq!(rma.fetch(words, Amo::Fetch, pe).unwrap(), 3, "round {round}");
        }
    });
}

/// The order in which one batch of increments ran, and the name of the device.
fn schedule(device: &str) -> (Vec<u64>, String) {
    let mut ranks = run_rma::<Direct, _>(device, 2, &config(), |rma| {
        let (word, pe) = (rma.alloc::<u64>(1).unwrap(), 1 - rma.rank());
        let pending: Vec<_> =
            rma.batch(|rma| (0..100).map(|_| rma.fetch_nbi(word, Amo::Increment, pe)).collect());
        let order = pending.into_iter().map(|old| rma.claim(old.unwrap()).unwrap()).collect();
        (order, rma.device().info().name.clone())
    });
    ranks.swap_remove(0)
}

#[test]
fn a_seed_replays_its_schedule() {
    let (drawn, name) = schedule("soft:strict");
    assert!(!drawn.is_sorted());
    assert_eq!(schedule(&name).0, drawn);
    assert_ne!(schedule("soft:strict,seed=1").0, schedule("soft:strict,seed=2").0);
    assert!(schedule("soft:async").0.is_sorted());
}

#[test]
#[expect(unsafe_code, reason = "only a raw post can name memory that is not registered")]
fn local_memory_must_be_registered() {
    use udma::Status;
    use udma::sqe::{Payload, Request, Sge};
    for (name, status) in [("soft", Status::Success), (STRICT, Status::LocalAccess)] {
        let (device, source) = (Device::open(name).unwrap(), [1_u8; 8]);
        let mut pair = device.queue_pair(&QueueConfig::default()).unwrap();
        let segment = device.allocate(8, Rights::All).unwrap();
        let far = device.connect(&pair.address()).unwrap().import(&segment.descriptor()).unwrap();
        let sges = [Sge::new(source.as_ptr().expose_provenance() as u64, 8)];
        let request = Request::write(far.target(), segment.descriptor().addr, Payload::Sges(&sges));
        // SAFETY: the source outlives the queue, and a software device checks its registration.
        unsafe { pair.post_raw(0, request) }.unwrap();
        assert_eq!(pair.wait(Duration::from_secs(60)).unwrap().status, status);
    }
}
