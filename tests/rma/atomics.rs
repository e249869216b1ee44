//! Atomics: each operation against its arithmetic, and many of them at once.

use std::fmt::Debug;

use udma::qp_table::Routing;
use udma::rma::{Amo, AtomicValue, Context, Rma, Signal};
use udma::sqe::Operator;

use crate::fixtures::{TINY, assert_says, filled, mine, small_rings, with_options};
use crate::support::ranks::config;

on_both_tables!(
    each_operation_does_its_arithmetic,
    contended_operations_each_have_their_own_result,
    results_of_a_batch_are_claimed_without_a_quiet,
    a_device_without_atomics_refuses_before_moving_data,
);

const OPTIONS: [&str; 3] = ["", "no-faa,no-reduce", TINY];

/// Runs each case in each form, here and on the peer, between neighbours that must not change.
fn check<R: Routing, T>(rma: &mut Rma<R>, old: T, cases: &[(Amo<T>, T)])
where
    T: AtomicValue + PartialEq + Debug,
{
    let all = filled(rma, &vec![old; 2 * 6 * cases.len()]);
    for (half, pe) in [rma.rank(), 1 - rma.rank()].into_iter().enumerate() {
        let mut pending = Vec::new();
        for (nth, &(amo, _)) in cases.iter().enumerate() {
            let word = |form: usize| all.at((half * cases.len() + nth) * 6 + 2 * form).unwrap();
            rma.update(word(0), amo, pe).unwrap();
            pending.push(rma.fetch_nbi(word(1), amo, pe).unwrap());
            assert_eq!(rma.fetch(word(2), amo, pe).unwrap(), old, "{amo:?}");
        }
        for pending in pending {
            assert_eq!(rma.claim(pending).unwrap(), old);
        }
    }
    rma.barrier().unwrap();
    let expected: Vec<_> = cases.iter().flat_map(|&(_, new)| [new, old].repeat(3)).collect();
    assert_eq!(mine(rma, all), expected.repeat(2));
}

fn each_operation_does_its_arithmetic<R: Routing>() {
    macro_rules! integers {
        ($rma:ident, $($type:ty),*) => {$({
            let (old, value) = (<$type>::MAX - 0x0f, <$type>::MAX / 3);
            check($rma, old, &[
                (Amo::Fetch, old),
                (Amo::Set(value), value),
                (Amo::CompareSwap { expected: old, value }, value),
                (Amo::CompareSwap { expected: old - 1, value }, old),
                (Amo::Add(value), old.wrapping_add(value)),
                (Amo::Increment, old + 1),
                (Amo::And(value), old & value),
                (Amo::Or(value), old | value),
                (Amo::Xor(value), old ^ value),
            ]);
        })*};
    }
    with_options::<R>(&OPTIONS, 2, &config(), |rma| {
        integers!(rma, u32, i32, u64, i64);
        check(rma, 1.5_f32, &[(Amo::Add(-4.0), -2.5), (Amo::Increment, 2.5), (Amo::Set(7.0), 7.0)]);
        check(rma, 1.5_f64, &[(Amo::Add(-4.0), -2.5), (Amo::Increment, 2.5), (Amo::Fetch, 1.5)]);
    });
}

fn contended_operations_each_have_their_own_result<R: Routing>() {
    for (options, each) in [("", 600), ("no-faa,no-reduce", 20)] {
        with_options::<R>(&[options], 3, &small_rings(), |rma| {
            let (counter, bits) = (rma.alloc::<u32>(1).unwrap(), rma.alloc::<u64>(1).unwrap());
            let (sum, drawn) = (rma.alloc::<f32>(1).unwrap(), rma.alloc::<u32>(3 * each).unwrap());
            let pending: Vec<_> =
                (0..each).map(|_| rma.fetch_nbi(counter, Amo::Increment, 0).unwrap()).collect();
            for nth in 0..8_u8 {
                let bit = 1 << (8 * rma.rank() + usize::from(nth));
                rma.update(bits, Amo::Xor(bit), 0).unwrap();
                rma.update(sum, Amo::Add(f32::from(nth)), 0).unwrap();
            }
            let olds: Vec<_> =
                pending.into_iter().rev().map(|old| rma.claim(old).unwrap()).collect();
            let slot = drawn.slice(rma.rank() * each..).unwrap();
            rma.put(slot, &olds, 0).unwrap();
            rma.barrier().unwrap();
            if rma.rank() == 0 {
                let mut drawn = mine(rma, drawn);
                drawn.sort_unstable();
                assert!(drawn.into_iter().eq(0..3 * each as u32));
                assert_eq!((mine(rma, bits), mine(rma, sum)), (vec![0xff_ffff], vec![84.0]));
            }
        });
    }
}

/// Only the last request of a batch has a completion, and none at all while the batch is open.
fn results_of_a_batch_are_claimed_without_a_quiet<R: Routing>() {
    with_options::<R>(&[""], 2, &small_rings(), |rma| {
        let pe = 1 - rma.rank();
        for count in (1..70).step_by(3) {
            let olds: Vec<u64> = (0..count).map(|nth| 100 * count + nth).collect();
            let words = filled(rma, &olds);
            let start = |rma: &mut Context<R>, nth| {
                rma.fetch_nbi(words.at(nth).unwrap(), Amo::Add(7), pe).unwrap()
            };
            let pending: Vec<_> =
                rma.batch(|rma| (0..olds.len()).map(|nth| start(rma, nth)).collect());
            while !rma.is_done(&pending[0]).unwrap() {}
            assert!(pending.into_iter().map(|old| rma.claim(old).unwrap()).eq(olds.clone()));

            rma.batch(|rma| {
                let claimed = start(rma, 0);
                assert_eq!(rma.claim(claimed).unwrap(), olds[0] + 7);
                let tested = start(rma, 0);
                while !rma.is_done(&tested).unwrap() {}
                assert_eq!(rma.claim(tested).unwrap(), olds[0] + 14);
            });
        }
    });
}

fn a_device_without_atomics_refuses_before_moving_data<R: Routing>() {
    with_options::<R>(&["no-atomics,no-reduce"], 2, &config(), |rma| {
        let (words, pe) = (rma.alloc::<u64>(3).unwrap(), 1 - rma.rank());
        let signal = Signal::add(words.at(1).unwrap(), 1);
        assert_says(rma.fetch_add(words, 1, pe), "cas");
        assert_says(rma.update(words, Amo::Or(1), pe), "cas");
        assert_says(rma.put_signal(words, &[1], signal, pe), "atomics");
        assert_says(rma.reduce(words.cast().unwrap(), &[1_u32], Operator::Add, pe), "reduce");
        // These are a write and a read.
        rma.update(words.at(2).unwrap(), Amo::Set(9), pe).unwrap();
        rma.fence().unwrap();
        assert_eq!(rma.fetch(words.at(2).unwrap(), Amo::Fetch, pe).unwrap(), 9);
        rma.barrier().unwrap();
        assert_eq!(mine(rma, words), [0, 0, 9]);
    });
}
