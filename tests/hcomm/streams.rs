//! Stalls, notifies and batches.

use std::time::Duration;
use std::{fs, thread};

use udma::hcomm::{Error, Notify, ReduceOp, STREAM_DEPTH, Stream, Transfer};

use crate::rank::{LONG, fails, on, on_each_schedule};

#[test]
fn a_wait_stalls_the_stream_which_then_goes_on_by_itself() {
    on_each_schedule(2, |rank| {
        let (gate, done, peer) = (Notify::new(), Notify::new(), rank.ahead(1));
        let (source, inbox) = (rank.array(&[1_u64]), rank.array(&[0_u64]));
        rank.stream.wait(&gate, LONG).unwrap();
        rank.stream.transfer(&peer, Transfer::write(inbox, source).notify(0)).unwrap();
        rank.stream.wait_remote(&peer, 0, LONG).unwrap();
        rank.stream.record(&done).unwrap();
        rank.rma.barrier().unwrap();
        assert_eq!(rank.values(inbox), [0]);
        rank.rma.barrier().unwrap();

        // A task reads its source when it runs.
        rank.rma.heap().view(source).unwrap().set(0, 7).unwrap();
        gate.record();
        done.wait(LONG).unwrap();
        assert_eq!(rank.values(inbox), [7]);
    });
}

#[test]
fn one_caller_drives_two_streams_that_take_turns() {
    on_each_schedule(1, |rank| {
        let [value, one, three] = [0_u64, 1, 3].map(|value| rank.array(&[value]));
        let (mut other, [added, tripled]) =
            (Stream::new(rank.rma).unwrap(), [(); 2].map(|()| Notify::new()));
        for _ in 0..30 {
            other.wait(&added, LONG).unwrap();
            other.reduce(value, three, ReduceOp::Product).unwrap();
            other.record(&tripled).unwrap();
        }
        for _ in 0..30 {
            rank.stream.reduce(value, one, ReduceOp::Sum).unwrap();
            rank.stream.record(&added).unwrap();
            rank.stream.wait(&tripled, LONG).unwrap();
        }
        rank.stream.join().unwrap();
        assert_eq!(rank.values(value), [(0..30).fold(0, |value, _| (value + 1) * 3)]);
    });
}

#[test]
fn notifies_are_binary_and_reset_themselves() {
    on_each_schedule(2, |rank| {
        let (local, peer) = (Notify::new(), rank.ahead(1));
        for _ in 0..2 {
            rank.stream.record(&local).unwrap();
            rank.stream.record_remote(&peer, 3).unwrap();
        }
        rank.settle();
        let brief = Duration::from_millis(2);
        fails(peer.wait(2, brief), "a notify after 2ms");
        fails(rank.ahead(0).wait(3, brief), "a notify after 2ms");
        local.wait(brief).unwrap();
        peer.wait(3, brief).unwrap();
        fails(local.wait(brief), "a notify after 2ms");
        fails(peer.wait(3, brief), "a notify after 2ms");
    });
}

#[test]
fn a_full_stream_refuses_a_task_after_its_time_out_and_loses_none() {
    on("soft", 1, |rank| {
        let (gate, [count, one]) = (Notify::new(), [0, 1].map(|value| rank.array::<u64>(&[value])));
        let stream = &mut rank.stream;
        stream.set_room_timeout(Duration::from_millis(1));
        stream.wait(&gate, LONG).unwrap();
        let mut add = || stream.reduce(count, one, ReduceOp::Sum);
        let taken = (0..2 * STREAM_DEPTH).take_while(|_| add().is_ok()).count();
        assert!((STREAM_DEPTH - 1..=STREAM_DEPTH).contains(&taken), "{taken}");

        stream.set_room_timeout(LONG);
        gate.record();
        (0..10).for_each(|_| stream.reduce(count, one, ReduceOp::Sum).unwrap());
        stream.join().unwrap();
        assert_eq!(rank.values(count), [taken as u64 + 10]);
    });
}

#[test]
fn cancelling_or_dropping_ends_a_wait_with_no_time_out() {
    on_each_schedule(1, |rank| {
        let (never, after) = (Notify::new(), Notify::new());
        rank.stream.wait(&never, Duration::MAX).unwrap();
        rank.stream.record(&after).unwrap();
        assert!(matches!(rank.stream.cancel(), Err(Error::Cancelled)));
        fails(after.wait(Duration::ZERO), "gave up");
        Stream::new(rank.rma).unwrap().wait(&never, Duration::MAX).unwrap();
    });
}

#[test]
fn a_batch_is_held_until_it_ends_or_stalls() {
    on_each_schedule(2, |rank| {
        let (source, inbox, peer) = (rank.array(&[5_u32]), rank.array(&[0_u32; 8]), rank.ahead(1));
        rank.stream.hold(true);
        for index in 0..8 {
            rank.stream.transfer(&peer, Transfer::write(inbox.at(index).unwrap(), source)).unwrap();
        }
        rank.rma.barrier().unwrap();
        assert_eq!(rank.values(inbox), [0; 8]);
        rank.rma.barrier().unwrap();
        rank.stream.record_remote(&peer, 0).unwrap();
        rank.stream.hold(false);
        peer.wait(0, LONG).unwrap();
        assert_eq!(rank.values(inbox), [5; 8]);

        // Each rank waits for what the other's batch holds.
        rank.stream.batch(|stream| {
            stream.record_remote(&peer, 1).unwrap();
            stream.wait_remote(&peer, 1, LONG).unwrap();
            stream.join().unwrap();
        });
    });
}

#[test]
fn an_idle_stream_sleeps() {
    let sleepers = || {
        let stats = fs::read_dir("/proc/self/task").unwrap().flatten();
        let stats = stats.flat_map(|task| fs::read_to_string(task.path().join("stat")));
        stats
            .filter(|stat| stat.contains("(udma-stream) "))
            .map(|stat| stat.contains(") S "))
            .collect::<Vec<_>>()
    };
    on("soft", 1, |rank| {
        let gate = Notify::new();
        rank.stream.wait(&gate, LONG).unwrap();
        for _stalled_then_idle in 0..2 {
            // The workers of other tests come and go, but this one is in every look.
            let all_sleep = (0..6000).any(|_| {
                thread::sleep(Duration::from_millis(10));
                let sleepers = sleepers();
                !sleepers.is_empty() && !sleepers.contains(&false)
            });
            assert!(all_sleep);
            gate.record();
            rank.stream.join().unwrap();
        }
    });
}
