//! Bad arguments, which a call reports, and late errors, which a join does.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::time::Duration;

use udma::Status;
use udma::device::soft::Fault;
use udma::hcomm::{Channel, DataType, Notify, ReduceOp::Sum, Stream, Transfer};
use udma::rma::{Config, Rma};

use crate::rank::{LONG, NOTIFIES, fails, on, on_each_schedule};
use crate::support::ranks::{STRICT, config, run, run_rma};

#[test]
fn bad_arguments_are_refused_at_once_even_by_a_stalled_stream() {
    on("soft,no-cas", 2, |rank| {
        let (bytes, gate, peer) = (rank.array(&[1_u8; 64]), Notify::new(), rank.ahead(1));
        let part = |start, len| bytes.part(start, len).unwrap();
        let other: Rma = Rma::new(udma::job::Job::solo(), rank.rma.device(), &config()).unwrap();
        fails(Stream::new(&other).unwrap().record_remote(&peer, 0), "different ranks or jobs");
        fails(Channel::to_each_rank(rank.rma, usize::MAX), "outside 0 to 1024");

        let stream = &mut rank.stream;
        stream.wait(&gate, LONG).unwrap();
        fails(stream.record_remote(&peer, NOTIFIES), "no notify 4 among 4");
        fails(stream.wait_remote(&peer, NOTIFIES, LONG), "no notify 4 among 4");
        fails(stream.transfer(&peer, Transfer::write(part(0, 8), bytes)), "outside an array of 8");
        fails(stream.copy(part(0, 8), bytes), "outside");
        fails(stream.reduce(part(1, 8), part(0, 8), Sum), "same or disjoint");
        let reduce = |to, from, data_type| Transfer::write(to, from).reduce_as(data_type, Sum);
        for (to, from) in [(part(2, 8), part(0, 8)), (bytes, part(2, 8)), (bytes, part(0, 6))] {
            fails(stream.transfer(&peer, reduce(to, from, DataType::F32)), "multiples of 4");
        }
        fails(stream.transfer(&peer, reduce(bytes, bytes, DataType::F64)), "sum of f64");
        gate.record();
        rank.settle();
        assert_eq!(rank.values(bytes), [1; 64]);
    });
}

#[test]
fn a_time_out_drops_later_tasks_until_the_join_that_reports_it() {
    on_each_schedule(2, |rank| {
        let (source, inbox, peer) = (rank.array(&[1]), rank.array(&[0]), rank.ahead(1));
        rank.stream.wait_remote(&peer, 0, Duration::from_millis(5)).unwrap();
        rank.stream.transfer(&peer, Transfer::write(inbox, source)).unwrap();
        fails(rank.stream.join(), "a notify after 5ms");
        rank.settle();
        assert_eq!(rank.values(inbox), [0]);
        rank.settle();
        rank.stream.transfer(&peer, Transfer::write(inbox, source)).unwrap();
        rank.settle();
        assert_eq!(rank.values(inbox), [1]);
    });
}

#[test]
fn no_notify_outlives_a_failed_transfer() {
    on(STRICT, 2, |rank| {
        let (words, local, peer) = (rank.array(&[0_i64; 2]), Notify::new(), rank.ahead(1));
        let write = Transfer::write(words, words.at(1).unwrap());
        // A lowered reduce must give its lock back, whichever of its WQEs fails.
        let lowered = (0..5).map(|after| (write.reduce(Sum), after));
        for (transfer, after) in lowered.chain([(write, 0)]) {
            if rank.me == 0 {
                // A barrier leaves its flags in flight.
                rank.rma.get(&mut [0], words, 1).unwrap();
                let controls = rank.rma.device().controls().unwrap();
                controls.inject(Fault::Fail(Status::RemoteAccessAbort), after).unwrap();
                rank.stream.transfer(&peer, transfer).unwrap();
                rank.stream.record_remote(&peer, 0).unwrap();
                rank.stream.record(&local).unwrap();
                let failure = rank.stream.drain().unwrap_err().to_string();
                assert!(failure.contains("remote_access_abort"), "{failure}");
                fails(rank.stream.join(), &failure);
                rank.stream.transfer(&peer, transfer).unwrap();
            }
            rank.settle();
            fails(local.wait(Duration::ZERO), "gave up");
            fails(peer.wait(0, Duration::ZERO), "gave up");
        }
    });
}

#[test]
fn a_failure_anywhere_in_a_long_stream_is_reported_with_its_own_status() {
    const LONG_ONE: usize = 100;
    for seed in 1..=8 {
        let config = Config { send_depth: 64, ..config() };
        run_rma(&format!("soft:strict,seed={seed}"), 2, &config, |rma: &mut Rma| {
            let words = rma.alloc::<i64>(LONG_ONE).unwrap();
            let peer = Channel::to_each_rank(rma, 1).unwrap().swap_remove(1);
            let (mut stream, mut rng) = (Stream::new(rma).unwrap(), fastrand::Rng::with_seed(seed));
            for _ in (0..12).filter(|_| rma.rank() == 0) {
                let fault = Fault::Fail(Status::RemoteDataPoison);
                rma.device().controls().unwrap().inject(fault, rng.u64(..150)).unwrap();
                let rarity = rng.usize(1..100);
                for _ in 0..200 {
                    let part = words.part(0, [1, LONG_ONE][rng.usize(..2)]).unwrap();
                    let write = Transfer::write(part, part);
                    match rng.usize(..4 * rarity) {
                        0 => stream.transfer(&peer, write.reduce(Sum)),
                        1 => stream.start(&peer, write),
                        2 => stream.transfer(&peer, write.notify(0)),
                        3 => stream.transfer(&peer, Transfer::read(part, part)),
                        _ => stream.transfer(&peer, write),
                    }
                    .unwrap();
                }
                fails(stream.join(), "remote_data_poison");
            }
            rma.barrier().unwrap();
        });
    }
}

#[test]
fn a_join_succeeds_only_once_a_transfer_that_timed_out_has_ended() {
    let config = Config { device_timeout: Duration::from_secs(2), ..config() };
    run_rma(STRICT, 2, &config, |rma: &mut Rma| {
        let (word, channels) =
            (rma.alloc::<usize>(1).unwrap(), Channel::to_each_rank(rma, 0).unwrap());
        if rma.rank() == 0 {
            rma.put(word, &[7], 1).unwrap();
            rma.quiet().unwrap();
            // The first join gives up after two time-outs.
            let stall = Fault::Stall(Duration::from_millis(4500));
            rma.device().controls().unwrap().inject(stall, 0).unwrap();
            let mut stream = Stream::new(rma).unwrap();
            stream.transfer(&channels[1], Transfer::read(word, word)).unwrap();
            assert!((0..10).any(|_| stream.join().is_ok()));
            assert_eq!(rma.heap().view(word).unwrap().get(0).unwrap(), 7);
        }
    });
}

#[test]
fn a_reduce_names_the_rank_that_was_lost_with_its_lock() {
    let turn = Barrier::new(3);
    run(STRICT, 3, |job, device| {
        let mut rma: Rma = Rma::new(job, device, &config()).unwrap();
        let word = rma.alloc::<i64>(1).unwrap();
        let channel = Channel::to_each_rank(&mut rma, 0).unwrap().swap_remove(1);
        let reduce = || channel.start(Transfer::write(word, word).reduce(Sum));
        // A barrier leaves its flags in flight.
        (0..3).for_each(|pe| rma.get(&mut [0], word, pe).unwrap());
        turn.wait();
        if rma.rank() == 2 {
            // The first WQE takes the lock.
            device.controls().unwrap().inject(Fault::Cut, 1).unwrap();
            reduce().unwrap_err();
            // A rank that is dropped by a panic says no farewell.
            let die = AssertUnwindSafe(move || {
                let _dropped = (rma, channel);
                resume_unwind(Box::new(()))
            });
            catch_unwind(die).unwrap_err();
            return (0..2).for_each(|_| _ = turn.wait());
        }
        turn.wait();
        let outcome = (rma.rank() == 0).then(|| (reduce(), rma.fetch_add(word, 1, 1)));
        turn.wait();
        if let Some((reduced, added)) = outcome {
            fails(reduced, "PE 2");
            assert_eq!(added.unwrap(), 0);
        }
    });
}

#[test]
fn a_wait_ends_when_its_peer_leaves() {
    run_rma("soft", 2, &config(), |rma: &mut Rma| {
        let channels = Channel::to_each_rank(rma, 1).unwrap();
        if rma.rank() == 0 {
            let mut stream = Stream::new(rma).unwrap();
            stream.wait_remote(&channels[1], 0, Duration::MAX).unwrap();
            fails(stream.join(), "PE 1 has left");
        }
    });
}
