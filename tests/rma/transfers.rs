//! Put, get and reduce in each of their forms.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use half::{bf16, f16};
use udma::qp_table::Routing;
use udma::rma::{Compare, Local, Reducible, Rma, Signal, Strides};
use udma::sqe::Operator;

use crate::fixtures::{TINY, filled, mine, neighbours, noise, small_rings, with_options};
use crate::support::ranks::{config, run_rma, run_rma_on_each_schedule};

on_both_tables!(
    each_form_moves_exactly_its_bytes,
    strided_and_indexed_blocks_land_in_their_places,
    a_striped_transfer_is_whole,
    each_type_reduces_from_all_ranks_at_once,
    a_reducing_get_combines_with_borrowed_memory,
    a_full_ring_makes_progress,
    a_batch_rings_at_its_end_even_after_a_panic,
    a_batch_may_end_in_a_request_of_any_length,
    a_batch_gives_back_each_buffer_only_when_it_is_full,
    copies_to_this_rank_need_no_device_and_may_overlap,
    threads_work_through_their_own_contexts,
);

fn each_form_moves_exactly_its_bytes<R: Routing>() {
    fn check<R: Routing>(rma: &mut Rma<R>, len: usize) {
        let ((next, previous), me) = (neighbours(rma), rma.rank());
        let (values, stride) = (noise(me, len), len + 3);
        let (source, inbox) = (filled(rma, &values), filled(rma, &vec![0xee_u8; 5 * stride]));
        let slot = |nth: usize| inbox.part(nth * stride + 1, len).unwrap();
        rma.put(slot(0), &values, next).unwrap();
        rma.put_nbi(slot(1), source, next).unwrap();
        // SAFETY: `values` outlives the barrier's quiet.
        rma.put_nbi(slot(2), unsafe { Local::borrowed(&raw const *values) }, next).unwrap();
        rma.get_nbi(slot(3), source, previous).unwrap();
        let (mut got, mut borrowed) = (vec![0; len], vec![0; len]);
        rma.get(&mut got, source, previous).unwrap();
        // SAFETY: nothing touches `borrowed` until the barrier's quiet.
        rma.get_nbi(unsafe { Local::borrowed(&raw mut *borrowed) }, source, previous).unwrap();
        let theirs = noise(previous, len);
        if len > 0 {
            let mut buffer = rma.device().buffer(len).unwrap();
            buffer.copy_from_slice(&values);
            let pending = rma.put_buffer(slot(4), buffer, next).unwrap();
            let buffer = rma.reclaim(pending).unwrap();
            let pending = rma.get_buffer(buffer, source, previous).unwrap();
            while !rma.is_done(&pending).unwrap() {
                thread::yield_now();
            }
            assert!(*rma.reclaim(pending).unwrap() == *theirs, "{len} bytes");
        }
        rma.barrier().unwrap();
        let expected = [&[0xee][..], &theirs, &[0xee; 2]].concat().repeat(5);
        assert!(mine(rma, inbox) == expected && got == theirs && borrowed == theirs, "{len} bytes");
    }
    with_options::<R>(&[""], 2, &config(), |rma| {
        for len in [0, 1, 8, 208, 209, 65_537, 300_001] {
            check(rma, len);
        }
    });
    // The last is more pieces than the ring holds.
    with_options::<R>(&[TINY, "max-transfer=100"], 2, &small_rings(), |rma| {
        for len in [0, 100, 101, 7_001] {
            check(rma, len);
        }
    });
}

/// The last WQE of a batch is changed in the ring to ask for a CQE, which must spare its payload.
fn a_batch_may_end_in_a_request_of_any_length<R: Routing>() {
    const LONGEST: usize = 210;
    with_options::<R>(&[""], 2, &small_rings(), |rma| {
        let (next, previous) = neighbours(rma);
        let inbox = filled(rma, &vec![0xee_u8; (LONGEST + 1) * LONGEST]);
        let (zeroes, head) = ([0; LONGEST], rma.alloc::<u8>(LONGEST).unwrap());
        for len in 0..=LONGEST {
            rma.batch(|rma| {
                rma.put(head, &noise(previous, LONGEST - len), next)?;
                rma.put(inbox.part(len * LONGEST, len)?, &zeroes[..len], next)
            })
            .unwrap();
        }
        rma.barrier().unwrap();
        for (len, row) in mine(rma, inbox).chunks(LONGEST).enumerate() {
            assert_eq!(row, [vec![0; len], vec![0xee; LONGEST - len]].concat());
        }
    });
}

fn strided_and_indexed_blocks_land_in_their_places<R: Routing>() {
    with_options::<R>(&["", TINY], 2, &small_rings(), |rma| {
        for (block, pe) in [(1, 1 - rma.rank()), (60, 1 - rma.rank()), (60, rma.rank())] {
            let values: Vec<u32> = (1..=70 * (block as u32 + 1)).collect();
            let strides = Strides { count: 70, block, remote: block + 2, local: block + 1 };
            let indices: Vec<usize> = (0..70).map(|nth| nth * 37 % 101).collect();
            let (mut strided, mut indexed) = (vec![0; 70 * (block + 2)], vec![0; 101 * block]);
            let mut gapped = vec![0; values.len()];
            for (nth, column) in (0..70).flat_map(|nth| (0..block).map(move |column| (nth, column)))
            {
                let near = nth * (block + 1) + column;
                (strided[nth * (block + 2) + column], gapped[near]) = (values[near], values[near]);
                indexed[indices[nth] * block + column] = values[nth * block + column];
            }

            let [first, second] = [&strided, &indexed].map(|all| rma.alloc(all.len()).unwrap());
            rma.put_strided(first, &values, strides, pe).unwrap();
            rma.put_indexed(second, &values[..70 * block], &indices, pe).unwrap();
            rma.barrier().unwrap();
            assert_eq!((mine(rma, first), mine(rma, second)), (strided, indexed));

            let (mut blocks, mut rows) = (vec![0; values.len()], vec![0; 70 * block]);
            rma.get_strided(&mut blocks, first, strides, pe).unwrap();
            rma.get_indexed(&mut rows, second, &indices, pe).unwrap();
            assert_eq!((blocks, &rows[..]), (gapped, &values[..70 * block]));
        }
    });
}

fn a_striped_transfer_is_whole<R: Routing>() {
    with_options::<R>(&[""], 4, &small_rings(), |rma| {
        let ((next, previous), me, len) = (neighbours(rma), rma.rank(), 200_003);
        let source = filled(rma, &noise(me, len));
        let [pushed, pulled] = [(); 2].map(|()| rma.alloc::<u8>(len).unwrap());
        let routes = rma.routes(next);
        rma.put_striped_nbi(pushed, source, &routes).unwrap();
        rma.get_striped_nbi(pulled, source, &routes).unwrap();
        rma.barrier().unwrap();
        assert!(mine(rma, pushed) == noise(previous, len) && mine(rma, pulled) == noise(next, len));
    });
}

fn each_type_reduces_from_all_ranks_at_once<R: Routing>() {
    type Combine = fn(i8, i8) -> i8;

    /// The numbers are small and whole, so that every type sums them exactly in any order.
    fn check<R: Routing, T: Reducible + PartialEq>(rma: &mut Rma<R>, of: fn(i8) -> T, least: i8) {
        let number =
            |rank: usize, at: usize| least + i8::try_from((at * 7 + rank * 11) % 23).unwrap();
        let values: Vec<T> = (0..131).map(|at| of(number(rma.rank(), at))).collect();
        let all = filled(rma, &[of(9); 3 * 131]);
        let mut expected = Vec::new();
        let operators: [(_, Combine); 3] =
            [(Operator::Add, |a, b| a + b), (Operator::Max, i8::max), (Operator::Min, i8::min)];
        for (nth, (operator, combine)) in operators.into_iter().enumerate() {
            rma.reduce(all.slice(nth * 131..).unwrap(), &values, operator, 0).unwrap();
            expected
                .extend((0..131).map(|at| of((0..3).map(|pe| number(pe, at)).fold(9, combine))));
        }
        rma.barrier().unwrap();
        assert!(rma.rank() != 0 || mine(rma, all) == expected, "{}", std::any::type_name::<T>());
    }
    with_options::<R>(&["", TINY], 3, &config(), |rma| {
        check(rma, i8::from, -9);
        check(rma, i16::from, -9);
        check(rma, i32::from, -9);
        check(rma, i8::cast_unsigned, 0);
        check(rma, |number| u16::from(number.cast_unsigned()), 0);
        check(rma, |number| u32::from(number.cast_unsigned()), 0);
        check(rma, f32::from, -9);
        check(rma, f16::from, -9);
        check(rma, bf16::from, -9);
    });
}

fn a_reducing_get_combines_with_borrowed_memory<R: Routing>() {
    with_options::<R>(&["", "registered-only"], 2, &config(), |rma| {
        let (far, near) = (filled(rma, &[5_i32; 99]), filled(rma, &[30_i32; 99]));
        let (mut borrowed, pe) = ([20_i32; 99], 1 - rma.rank());
        rma.get_reduce_nbi(near, far, Operator::Add, pe).unwrap();
        // SAFETY: nothing touches the array until the quiet.
        let local = unsafe { Local::borrowed(&raw mut borrowed[..]) };
        rma.get_reduce_nbi(local, far, Operator::Add, pe).unwrap();
        rma.quiet().unwrap();
        assert_eq!((mine(rma, near), borrowed), (vec![35; 99], [25; 99]));
    });
}

fn a_full_ring_makes_progress<R: Routing>() {
    with_options::<R>(&[""], 2, &small_rings(), |rma| {
        let (inbox, pe) = (rma.alloc::<[u64; 20]>(600).unwrap(), 1 - rma.rank());
        let put = |rma: &mut udma::rma::Context<R>, at: usize| {
            rma.put(inbox.at(at).unwrap(), &[[at as u64; 20]], pe).unwrap();
        };
        (0..300).for_each(|at| put(rma, at));
        rma.batch(|rma| (300..600).for_each(|at| put(rma, at)));
        rma.barrier().unwrap();
        assert!(mine(rma, inbox).into_iter().eq((0..600).map(|at| [at; 20])));
    });
}

fn a_batch_rings_at_its_end_even_after_a_panic<R: Routing>() {
    // On this schedule a doorbell runs its WQEs at once, so the peer's memory shows when it rang.
    run_rma::<R, _>("soft", 2, &config(), |rma| {
        let (words, pe) = (rma.alloc::<u64>(3).unwrap(), 1 - rma.rank());
        let mut observer = rma.context().unwrap();
        let mut seen = move || {
            let mut seen = [0; 3];
            observer.get(&mut seen, words, pe).map(|()| seen).unwrap()
        };
        rma.batch(|rma| {
            rma.batch(|rma| rma.put(words, &[1], pe)).unwrap();
            assert_eq!(seen(), [0, 0, 0]);
        });
        assert_eq!(seen(), [1, 0, 0]);

        let panicked = catch_unwind(AssertUnwindSafe(|| {
            rma.batch(|rma| {
                rma.put(words.at(1).unwrap(), &[2], pe).unwrap();
                resume_unwind(Box::new(()))
            })
        }));
        assert!(panicked.is_err());
        rma.put(words.at(2).unwrap(), &[3], pe).unwrap();
        assert_eq!(seen(), [1, 2, 3]);
    });
}

fn a_batch_gives_back_each_buffer_only_when_it_is_full<R: Routing>() {
    const LEN: usize = 256;
    const MOST: usize = 100;
    with_options::<R>(&["registered-only", TINY], 2, &small_rings(), |rma| {
        let (next, _) = neighbours(rma);
        let source = filled(rma, &noise(rma.rank(), MOST * LEN));
        let (expected, mut rng) = (noise(next, MOST * LEN), fastrand::Rng::with_seed(1));
        // Some rounds are longer than the ring, and every other one claims within its batch.
        for round in 0..12 {
            rma.hold(true);
            let mut pending: Vec<_> = (0..rng.usize(1..=MOST))
                .map(|nth| {
                    let buffer = rma.device().buffer(LEN).unwrap();
                    let part = source.part(nth * LEN, LEN).unwrap();
                    (nth, rma.get_buffer(buffer, part, next).unwrap())
                })
                .collect();
            rma.hold(round % 2 == 0);
            rng.shuffle(&mut pending);
            for (nth, pending) in pending {
                while round % 3 == 0 && !rma.is_done(&pending).unwrap() {
                    thread::yield_now();
                }
                assert_eq!(*rma.reclaim(pending).unwrap(), expected[nth * LEN..][..LEN]);
            }
        }
    });
}

fn copies_to_this_rank_need_no_device_and_may_overlap<R: Routing>() {
    // Any WQE would be the one that fails.
    run_rma::<R, _>("soft:strict,seed=1,fail=local_access@0", 1, &config(), |rma| {
        let mut model = noise(0, 5000);
        let (array, flag) = (filled(rma, &model), rma.alloc::<u32>(1).unwrap());
        for (to, from, len) in [(1, 0, 7), (100, 3, 4000), (0, 9, 4000)] {
            let (far, near) = (array.part(to, len).unwrap(), array.part(from, len).unwrap());
            rma.put_signal_nbi(far, near, Signal::add(flag, 1), 0).unwrap();
            rma.quiet().unwrap();
            model.copy_within(from..from + len, to);
        }
        assert!(rma.test(flag, Compare::Eq, 3).unwrap() && mine(rma, array) == model);
    });
}

fn threads_work_through_their_own_contexts<R: Routing>() {
    const THREADS: usize = 3;
    run_rma_on_each_schedule::<R>(2, |rma| {
        let (inbox, pe) = (rma.alloc::<u8>(THREADS * 999).unwrap(), 1 - rma.rank());
        let (flags, total) = (rma.alloc::<u64>(THREADS).unwrap(), rma.alloc::<u64>(1).unwrap());
        thread::scope(|scope| {
            for nth in 0..THREADS {
                let mut context = rma.context().unwrap();
                scope.spawn(move || {
                    let (slot, flag) =
                        (inbox.part(nth * 999, 999).unwrap(), flags.at(nth).unwrap());
                    context.put_signal(slot, &noise(nth, 999), Signal::set(flag, 1), pe).unwrap();
                    context.wait_until(flag, Compare::Eq, 1).unwrap();
                    assert_eq!(mine(&context, slot), noise(nth, 999));
                    // Dropping the context completes these.
                    (0..100)
                        .for_each(|_| context.update(total, udma::rma::Amo::Increment, 0).unwrap());
                });
            }
        });
        rma.sync().unwrap();
        assert_eq!(rma.fetch_add(total, 0, 0).unwrap(), 2 * 100 * THREADS as u64);
    });
}
