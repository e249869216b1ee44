//! Signals, and the waits and tests that see them.
#![allow(unsafe_code)]

use std::time::Duration;

use udma::Protection;
use udma::qp_table::Routing;
use udma::rma::{AtomicValue, Compare, Config, Rma, Signal};

use crate::fixtures::{TINY, assert_says, filled, mine, noise, small_rings, with_options};
use crate::support::ranks::{config, run_rma, run_rma_on_each_schedule};

on_both_tables!(
    a_signal_follows_its_last_byte,
    waits_and_tests_compare_one_any_or_all,
    a_wait_times_out_and_sleeps_meanwhile,
);

/// The ranks take turns, and each reads the data in place as soon as it sees the signal.
fn exchange<R: Routing, T>(rma: &mut Rma<R>, lengths: &[usize])
where
    T: AtomicValue + PartialOrd + From<u32>,
{
    let (pe, longest) = (1 - rma.rank(), lengths.iter().copied().max().unwrap());
    let (inbox, source) = (rma.alloc::<u8>(longest).unwrap(), rma.alloc::<u8>(longest).unwrap());
    let word = rma.alloc::<T>(1).unwrap();
    let mut count = 0;
    for &len in lengths {
        for (adds, blocks) in [(false, false), (true, false), (false, true), (true, true)] {
            count += 3;
            let (values, expected) = (noise(count as usize, len), T::from(count));
            let signal =
                if adds { Signal::add(word, 3.into()) } else { Signal::set(word, expected) };
            for sends in [rma.rank() == 0, rma.rank() == 1] {
                if !sends {
                    rma.wait_until(word, Compare::Eq, expected).unwrap();
                    let view = rma.heap().view(inbox.part(0, len).unwrap()).unwrap();
                    // SAFETY: the peer sends again only after this rank's answer.
                    assert!(unsafe { view.as_slice() } == values, "{len} bytes, {adds}, {blocks}");
                } else if blocks {
                    rma.put_signal(inbox, &values, signal, pe).unwrap();
                } else {
                    rma.heap().view(source).unwrap().write(&values).unwrap();
                    rma.put_signal_nbi(inbox, source.part(0, len).unwrap(), signal, pe).unwrap();
                }
            }
            rma.quiet().unwrap();
        }
    }
}

fn a_signal_follows_its_last_byte<R: Routing>() {
    // A short token lets a write carry its add, but only for under 256 KiB.
    let short = Config { protection: Protection::Short, ..small_rings() };
    with_options::<R>(&[""], 2, &short, |rma| exchange::<R, u64>(rma, &[0, 8, 200, 300_000]));
    for (options, config) in [("", config()), ("no-faa,no-reduce", config()), (TINY, short)] {
        with_options::<R>(&[options], 2, &config, |rma| {
            exchange::<R, u64>(rma, &[0, 5, 1000]);
            exchange::<R, u32>(rma, &[0, 5, 1000]);
        });
    }
    // Every inline length, in a ring so small that many straddle its end.
    let inline: Vec<_> = (1..=210).collect();
    run_rma::<R, _>("soft", 2, &small_rings(), |rma| exchange::<R, u64>(rma, &inline));
    // Without atomics, a 32-bit add is a reduce.
    with_options::<R>(&["no-atomics"], 2, &config(), |rma| exchange::<R, u32>(rma, &[0, 1000]));
}

fn waits_and_tests_compare_one_any_or_all<R: Routing>() {
    run_rma_on_each_schedule::<R>(2, |rma| {
        use Compare::{Eq, Ge, Gt, Le, Lt, Ne};
        let words = filled(rma, &[-1_i32, 0, 1]);
        for (compare, holds) in [
            (Eq, [false, true, false]),
            (Ne, [true, false, true]),
            (Gt, [false, false, true]),
            (Ge, [false, true, true]),
            (Lt, [true, false, false]),
            (Le, [true, true, false]),
        ] {
            let each = [0, 1, 2].map(|at| rma.test(words.at(at).unwrap(), compare, 0).unwrap());
            let first = holds.iter().position(|&holds| holds);
            assert_eq!((each, rma.test_any(words, compare, 0).unwrap()), (holds, first));
            assert!(!rma.test_all(words, compare, 0).unwrap());
        }
        assert!(rma.test_all(words, Ge, -1).unwrap());
        assert_eq!(rma.test_any(words, Gt, 1).unwrap(), None);
        rma.barrier().unwrap();

        // A wait rings for its batch, or these would wait for each other for ever.
        let pe = 1 - rma.rank();
        rma.batch(|rma| {
            rma.put(words.at(1).unwrap(), &[7], pe).unwrap();
            assert_eq!(rma.wait_any(words, Gt, 1).unwrap(), 1);
        });
        rma.barrier().unwrap();
        rma.put_indexed(words, &[8, 9], &[2, 0], pe).unwrap();
        rma.wait_all(words, Ge, 7).unwrap();
        assert_eq!((mine(rma, words), rma.wait_until(words, Ne, 0).unwrap()), (vec![9, 7, 8], 9));
    });
}

fn a_wait_times_out_and_sleeps_meanwhile<R: Routing>() {
    use nix::sys::resource::{UsageWho, getrusage};
    run_rma::<R, _>("soft", 2, &config(), |rma| {
        let word = rma.alloc::<u64>(1).unwrap();
        let naps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
        let (mut context, before) = (rma.context().unwrap(), naps());
        context.set_timeout(Some(Duration::from_millis(300)));
        assert_says(context.wait_until(word, Compare::Eq, 1), "another rank after 300ms");
        assert!(naps() > before);
    });
}
