//! The barrier, the heap, further segments, and leaving.

use std::alloc::Layout;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use udma::qp_table::Routing;
use udma::rma::{Amo, Compare, Config, Error, Rma, Sym};

use crate::fixtures::{assert_says, mine, neighbours, noise, with_options};
use crate::support::ranks::{
    SCHEDULES, config, run, run_on_each_schedule, run_rma, run_rma_on_each_schedule,
};

on_both_tables!(
    a_barrier_of_writes_holds_every_rank_and_completes_its_puts,
    allocations_are_zeroed_apart_and_reusable,
    added_segments_serve_as_the_heap_does,
    a_wait_ends_when_its_peers_have_left,
    a_deserted_rank_waits_for_no_further_barrier,
);

fn a_barrier_of_writes_holds_every_rank_and_completes_its_puts<R: Routing>() {
    for (size, options) in [(1, ""), (2, "max-inline=0"), (3, "no-reduce"), (5, "no-reduce")] {
        for schedule in SCHEDULES {
            let arrivals = AtomicUsize::new(0);
            run_rma::<R, _>(&format!("{schedule},no-atomics,{options}"), size, &config(), |rma| {
                let (words, me) = (rma.alloc::<usize>(2 * size).unwrap(), rma.rank());
                for round in 1..=12 {
                    let words = words.part(round % 2 * size, size).unwrap();
                    (0..size).for_each(|pe| rma.put(words.at(me).unwrap(), &[round], pe).unwrap());
                    arrivals.fetch_add(1, SeqCst);
                    rma.barrier().unwrap();
                    assert!(arrivals.load(SeqCst) >= round * size);
                    assert_eq!(mine(rma, words), vec![round; size]);
                }
            });
        }
    }
}

fn allocations_are_zeroed_apart_and_reusable<R: Routing>() {
    const HEAP: usize = 256 << 10;
    with_options::<R>(&[""], 2, &Config { heap_len: HEAP, ..config() }, |rma| {
        let (mut rng, pe) = (fastrand::Rng::with_seed(1), 1 - rma.rank());
        let mut live: Vec<(Sym<u8>, usize)> = Vec::new();
        for seed in 0..40 {
            let layout = Layout::from_size_align(rng.usize(..9000), 1 << rng.u32(..=12)).unwrap();
            let array = rma.alloc_bytes(layout, true).unwrap();
            let view = rma.heap().view(array).unwrap();
            assert!(view.as_ptr().addr().is_multiple_of(layout.align()));
            assert!(view.to_vec() == vec![0; layout.size()]);
            rma.barrier().unwrap();
            rma.put(array, &noise(seed, array.len()), pe).unwrap();
            live.push((array, seed));
            if live.len() > 8 {
                rma.free(live.swap_remove(rng.usize(..8)).0).unwrap();
            }
        }
        rma.barrier().unwrap();
        for (array, seed) in live {
            assert!(mine(rma, array) == noise(seed, array.len()));
            rma.free(array).unwrap();
        }
        assert_says(rma.alloc::<u8>(HEAP + 1), "no room for 262145 bytes");
        let whole = rma.alloc::<u8>(HEAP).unwrap();
        assert!(mine(rma, whole) == vec![0; HEAP]);
    });
}

fn added_segments_serve_as_the_heap_does<R: Routing>() {
    run_rma_on_each_schedule::<R>(3, |rma| {
        let ((next, previous), me) = (neighbours(rma), rma.rank());
        let mut earlier = rma.context().unwrap();
        let [data, words] = [5001, 8].map(|len| rma.add_segment(len).unwrap());
        let (word, copy) = (words.cast::<u64>().unwrap(), rma.alloc::<u8>(5001).unwrap());
        earlier.put_signal(data, &noise(me, 5001), udma::rma::Signal::set(word, 1), next).unwrap();
        rma.wait_until(word, Compare::Ge, 1).unwrap();
        rma.sync().unwrap();
        rma.put_nbi(copy, data, previous).unwrap();
        rma.update(word, Amo::Add(4), previous).unwrap();
        rma.barrier().unwrap();
        assert!(mine(rma, copy) == noise(me, 5001) && mine(rma, word) == [5]);
        assert_says(rma.add_segment(100 + me), "rank 1 has a segment of length 101");
        assert_says(rma.add_segment(me), if me == 0 { "length is 0" } else { "rank 0 could not" });
    });
}

fn a_wait_ends_when_its_peers_have_left<R: Routing>() {
    run_on_each_schedule(3, |job, device| {
        let mut rma = Rma::<R>::new(job, device, &config()).unwrap();
        let word = rma.alloc::<u64>(1).unwrap();
        match rma.rank() {
            0 => {
                assert_says(rma.wait_for_pe(2, |_| Ok(None::<()>)), "PE 2 has left");
                rma.put(word, &[1], 1).unwrap();
                assert_says(rma.wait_until(word, Compare::Eq, 2), "all other ranks have left");
                assert_eq!(mine(&rma, word), [1]);
            }
            1 => {
                rma.wait_until(word, Compare::Eq, 1).unwrap();
                rma.put(word, &[1], 0).unwrap();
            }
            _ => {}
        }
        rma.finish().unwrap();
    });
}

fn a_deserted_rank_waits_for_no_further_barrier<R: Routing>() {
    let done = Barrier::new(2);
    run("soft", 2, |job, device| {
        let config = Config { timeout: Some(std::time::Duration::from_secs(20)), ..config() };
        let mut rma = Rma::<R>::new(job, device, &config).unwrap();
        // This keeps the heap of a rank that has left, so that it does not look dead.
        let _context = rma.context().unwrap();
        let [first, second] = match rma.rank() {
            0 => [rma.barrier(), rma.barrier()],
            _ => [rma.finish(), Err(Error::OutOfStep)],
        };
        done.wait();
        assert_says(first, "left the job");
        assert_says(second, "out of step");
    });
}
