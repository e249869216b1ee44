//! Epoch flags, on each schedule.

mod support;

use std::thread;
use std::time::Duration;

use support::ranks::{self, SCHEDULES, STRICT};
use udma::Status;
use udma::device::soft::Fault;
use udma::rma::{Error, Result, Rma, Signal};
use udma::sync::{Epoch, Flags, Shape, Stamp, Window};

const SHAPE: Shape = Shape { blocks: 3, events: 70 };
const ONE: Epoch = Epoch::FIRST;

fn with_window(size: usize, body: impl Fn(&mut Rma, Window) + Sync) {
    ranks::run_rma_on_each_schedule(size, |rma: &mut Rma| {
        let window = Window::new(rma, SHAPE).unwrap();
        body(rma, window);
    });
}

fn epoch(number: u32) -> Epoch {
    Epoch::new(number).unwrap()
}

fn memory(rma: &Rma, flags: Flags, epoch: Epoch) -> Vec<u64> {
    rma.heap().view(flags.words(epoch).unwrap()).unwrap().to_vec()
}

/// Runs a wait that nothing will satisfy.
fn assert_times_out<T: std::fmt::Debug>(rma: &mut Rma, wait: impl FnOnce(&mut Rma) -> Result<T>) {
    rma.set_timeout(Some(Duration::from_millis(5)));
    let outcome = wait(rma);
    assert!(matches!(outcome, Err(Error::Driver(udma::Error::TimedOut { .. }))), "{outcome:?}");
    rma.set_timeout(ranks::config().timeout);
}

#[test]
fn a_flag_is_reached_by_the_same_epoch_and_at_least_the_value() {
    with_window(2, |rma, window| {
        let (flag, next) = (window.events().at(5).unwrap(), 1 - rma.rank());
        flag.set(rma, epoch(3).stamp(10), next).unwrap();
        rma.barrier().unwrap();
        for rank in 0..2 {
            assert_eq!(flag.get(rma, epoch(3), rank).unwrap(), Some(epoch(3).stamp(10)));
            assert_eq!(flag.get(rma, epoch(4), rank).unwrap(), None);
            for (number, value, is_reached) in
                [(3, 0, true), (3, 10, true), (3, 11, false), (4, 0, false), (5, 0, false)]
            {
                let stamp = epoch(number).stamp(value);
                assert_eq!(flag.check(rma, stamp, rank).unwrap(), is_reached, "{stamp:?}");
            }
            flag.wait(rma, epoch(3).stamp(9), rank).unwrap();
        }
    });
}

#[test]
fn a_run_needs_each_of_its_flags() {
    with_window(2, |rma, window| {
        let (events, stamp, me) = (window.events(), ONE.stamp(1), rma.rank());
        // The gap lies beyond the first bulk read.
        events.run(0, 40).unwrap().set(rma, stamp, me).unwrap();
        events.run(41, 29).unwrap().set(rma, stamp, me).unwrap();
        rma.barrier().unwrap();
        for rank in 0..2 {
            assert!(events.run(0, 40).unwrap().check(rma, stamp, rank).unwrap());
            assert!(events.run(41, 29).unwrap().check(rma, stamp, rank).unwrap());
            assert!(!events.check(rma, stamp, rank).unwrap());
            assert_times_out(rma, |rma| events.wait(rma, stamp, rank));
        }
        rma.barrier().unwrap();
        events.at(40).unwrap().set(rma, stamp, 1 - me).unwrap();
        (0..2).try_for_each(|rank| events.wait(rma, stamp, rank)).unwrap();
    });
}

#[test]
fn all_ranks_are_needed_everywhere() {
    with_window(3, |rma, window| {
        let (outer, stamp, me) = (window.outer(), ONE.stamp(2), rma.rank());
        let front = outer.run(0, 2).unwrap();
        if me == 1 { front } else { outer }.set(rma, stamp, me).unwrap();
        rma.barrier().unwrap();
        assert!(front.check_everywhere(rma, stamp).unwrap());
        assert!(!outer.check_everywhere(rma, stamp).unwrap());
        assert_times_out(rma, |rma| outer.wait_everywhere(rma, stamp));
        rma.barrier().unwrap();
        if me == 0 {
            outer.at(2).unwrap().set_everywhere(rma, stamp).unwrap();
        }
        outer.wait_everywhere(rma, stamp).unwrap();
    });
}

#[test]
fn the_blocks_of_a_rank_meet_at_their_inner_flags() {
    with_window(1, |rma, window| {
        let shares = rma.alloc::<u64>(SHAPE.blocks).unwrap();
        thread::scope(|scope| {
            for block in 0..SHAPE.blocks {
                let mut context = rma.context().unwrap();
                scope.spawn(move || {
                    let stamp = ONE.stamp(1);
                    context.heap().view(shares).unwrap().set(block, 10 << block).unwrap();
                    window.inner().at(block).unwrap().set(&mut context, stamp, 0).unwrap();
                    window.inner().wait(&mut context, stamp, 0).unwrap();
                    assert_eq!(context.heap().view(shares).unwrap().to_vec(), [10, 20, 40]);
                });
            }
        });
    });
}

#[test]
fn a_flag_follows_data_that_went_to_another_rank() {
    with_window(3, |rma, window| {
        let (data, flag) = (rma.alloc::<u32>(8).unwrap(), window.events().at(0).unwrap());
        for round in 1..=20 {
            let stamp = epoch(round).stamp(1);
            if rma.rank() == 0 {
                (0..8).for_each(|at| rma.put(data.at(at).unwrap(), &[round], 1).unwrap());
                flag.set(rma, stamp, 2).unwrap();
            } else if rma.rank() == 1 {
                flag.wait(rma, stamp, 2).unwrap();
                assert_eq!(rma.heap().view(data).unwrap().to_vec(), [round; 8]);
            }
            rma.barrier().unwrap();
        }
    });
}

#[test]
fn no_flag_announces_data_that_failed() {
    ranks::run_rma(STRICT, 2, &ranks::config(), |rma: &mut Rma| {
        let flag = Window::new(rma, SHAPE).unwrap().outer();
        let data = rma.alloc::<u8>(1).unwrap();
        if rma.rank() == 0 {
            // A read drains the barrier's own writes, so that the fault strikes the put.
            rma.get(&mut [0], data, 1).unwrap();
            rma.device().controls().unwrap().inject(Fault::Fail(Status::AckTimeout), 0).unwrap();
            rma.put(data, &[1], 1).unwrap();
            assert!(matches!(flag.set(rma, ONE.stamp(1), 0), Err(Error::Failed(_))));
            assert_eq!(flag.get(rma, ONE, 0).unwrap(), None);
        }
    });
}

#[test]
fn a_put_can_set_a_flag_as_its_signal() {
    with_window(2, |rma, window| {
        let (data, flag) = (rma.alloc::<u8>(3).unwrap(), window.events().at(1).unwrap());
        let (me, stamp) = (rma.rank(), ONE.stamp(3));
        let signal = Signal::set(flag.words(ONE).unwrap(), stamp.to_word());
        rma.put_signal(data, b"abc", signal, 1 - me).unwrap();
        flag.wait(rma, stamp, me).unwrap();
        assert_eq!(rma.heap().view(data).unwrap().to_vec(), b"abc");
    });
}

#[test]
fn chunks_pass_through_one_buffer_whichever_rank_hosts_the_flag() {
    with_window(2, |rma, window| {
        let buffer = rma.alloc::<u32>(500).unwrap();
        for (host, epoch) in [(0, epoch(1)), (1, epoch(2)), (0, epoch(3))] {
            let chunk = window.chunk(host, 1 - host).unwrap();
            for len in [1, 500, 7, 7, 499, 2] {
                let sent = vec![epoch.get() * 1000 + len; len as usize];
                if rma.rank() == 0 {
                    chunk.wait_free(rma, epoch).unwrap();
                    rma.put(buffer, &sent, 1).unwrap();
                    chunk.set_len(rma, epoch, sent.len()).unwrap();
                } else {
                    chunk.set_free(rma, epoch).unwrap();
                    let filled = buffer.part(0, chunk.wait_len(rma, epoch).unwrap()).unwrap();
                    assert_eq!(rma.heap().view(filled).unwrap().to_vec(), sent);
                }
            }
        }
    });
}

#[test]
fn a_chunk_wait_ends_when_its_partner_leaves_though_others_stay() {
    with_window(3, |rma, window| match rma.rank() {
        0 => {
            let outcome = window.chunk(0, 1).unwrap().wait_len(rma, ONE);
            assert!(matches!(outcome, Err(Error::Deserted { .. })), "{outcome:?}");
            window.outer().set(rma, ONE.stamp(1), 2).unwrap();
        }
        2 => window.outer().wait(rma, ONE.stamp(1), 2).unwrap(),
        _ => {}
    });
}

#[test]
fn windows_need_one_shape_with_blocks_and_give_their_memory_back() {
    ranks::run_rma_on_each_schedule(2, |rma: &mut Rma| {
        let first = rma.alloc::<u8>(1).unwrap();
        rma.free(first).unwrap();
        let mut refusal = |blocks, events| Window::new(rma, Shape { blocks, events }).unwrap_err();
        assert!(refusal(0, 1).to_string().contains("the number of blocks is 0"));
        assert!(matches!(refusal(1, usize::MAX), Error::HeapFull { .. }));
        assert!(matches!(refusal(usize::MAX, 1), Error::HeapFull { .. }));
        // As many flags on both ranks, differently divided.
        let (blocks, events) = [(2, 4), (3, 2)][rma.rank()];
        assert!(matches!(Window::new(rma, Shape { blocks, events }), Err(Error::Diverged)));
        Window::new(rma, Shape { blocks: 1, events: 0 }).unwrap().free(rma).unwrap();
        assert_eq!(rma.alloc::<u8>(1).unwrap(), first);
    });
}

#[test]
fn epochs_wrap_and_still_alternate() {
    assert_eq!(epoch(u32::MAX).next(), epoch(2));
    with_window(1, |rma, window| {
        let (flag, mut now) = (window.inner(), epoch(u32::MAX - 2));
        for _ in 0..6 {
            assert!(!flag.check(rma, now.stamp(0), 0).unwrap(), "{now}");
            flag.set(rma, now.stamp(0), 0).unwrap();
            flag.wait(rma, now.stamp(0), 0).unwrap();
            now = now.next();
        }
    });
}

/// What goes wrong in the vendor's flags, and must not here.
mod vendor_faults {
    use super::*;

    #[test]
    fn a_value_with_its_top_bit_set_leaves_the_epoch_alone() {
        with_window(2, |rma, window| {
            let (flag, me) = (window.outer().at(0).unwrap(), rma.rank());
            flag.set(rma, epoch(7).stamp(u32::MAX), 1 - me).unwrap();
            flag.wait(rma, epoch(7).stamp(1), me).unwrap();
            assert_eq!(memory(rma, flag, epoch(7))[0], 0x0000_0007_ffff_ffff);
        });
    }

    #[test]
    fn a_time_out_is_neither_a_length_nor_success() {
        // The vendor's code for success, 112233445566, is also this word.
        let lookalike = Stamp::from_word(112_233_445_566).unwrap();
        assert_eq!(lookalike.epoch, epoch(26));
        with_window(2, |rma, window| {
            let me = rma.rank();
            window.chunks().set(rma, lookalike, me).unwrap();
            rma.barrier().unwrap();
            for chunk in [window.chunk(me, 1 - me), window.chunk(1 - me, me)].map(Result::unwrap) {
                assert_times_out(rma, |rma| chunk.wait_free(rma, epoch(26)));
                assert_times_out(rma, |rma| chunk.wait_len(rma, epoch(28)));
            }
            rma.barrier().unwrap();
        });
    }

    #[test]
    fn the_longest_time_out_does_not_expire_and_the_shortest_still_looks() {
        with_window(2, |rma, window| {
            let chunk = window.chunk(0, 1).unwrap();
            if rma.rank() == 1 {
                thread::sleep(Duration::from_millis(20));
                return chunk.set_len(rma, ONE, 9).unwrap();
            }
            for timeout in [Duration::MAX, Duration::ZERO] {
                rma.set_timeout(Some(timeout));
                assert_eq!(chunk.wait_len(rma, ONE).unwrap(), 9);
            }
            rma.set_timeout(ranks::config().timeout);
        });
    }

    #[test]
    fn a_peer_one_epoch_ahead_strands_nobody_and_one_further_is_an_error() {
        with_window(2, |rma, window| {
            let (flags, me) = (window.outer(), rma.rank());
            flags.set(rma, epoch(1).stamp(5), me).unwrap();
            flags.set(rma, epoch(2).stamp(0), me).unwrap();
            rma.barrier().unwrap();
            flags.wait_everywhere(rma, epoch(1).stamp(5)).unwrap();
            rma.barrier().unwrap();
            flags.set(rma, epoch(3).stamp(9), me).unwrap();
            rma.barrier().unwrap();
            for rank in 0..2 {
                let error = flags.wait(rma, epoch(1).stamp(5), rank).unwrap_err().to_string();
                assert!(error.contains("epoch 1 has been overwritten in epoch 3"), "{error}");
            }
        });
    }

    #[test]
    fn the_areas_do_not_overlap() {
        with_window(1, |rma, window| {
            let areas = [window.events(), window.inner(), window.outer(), window.chunks()];
            let stamped = || (0..8).map(|n| (areas[n / 2], epoch(n as u32 + 1).stamp(1)));
            stamped().for_each(|(area, stamp)| area.set(rma, stamp, 0).unwrap());
            for (area, stamp) in stamped() {
                let expected = [stamp.to_word(), 0, 0, 0].repeat(area.len());
                assert_eq!(memory(rma, area, stamp.epoch), expected);
            }
        });
    }

    #[test]
    fn a_set_writes_eight_bytes() {
        with_window(2, |rma, window| {
            let flags = window.outer();
            rma.heap().view(flags.words(ONE).unwrap()).unwrap().write(&[9; 12]).unwrap();
            rma.barrier().unwrap();
            let next = 1 - rma.rank();
            flags.at(1).unwrap().set(rma, ONE.stamp(2), next).unwrap();
            rma.barrier().unwrap();
            assert_eq!(memory(rma, flags, ONE), [9, 9, 9, 9, 0x1_0000_0002, 9, 9, 9, 9, 9, 9, 9]);
        });
    }

    #[test]
    fn indices_and_ranks_are_checked() {
        with_window(2, |rma, window| {
            assert_eq!(window.event_row(22).unwrap(), window.events().run(66, 3).unwrap());
            for outside in [
                window.events().at(70),
                window.inner().at(3),
                window.outer().run(1, 3),
                window.outer().run(usize::MAX, 2),
                window.event_row(23),
                window.event_row(usize::MAX),
            ] {
                assert!(matches!(outside, Err(Error::OutOfRange { .. })), "{outside:?}");
            }
            assert!(window.chunk(2, 0).is_err() && window.chunk(0, 2).is_err());
            for flags in [window.outer(), window.outer().at(0).unwrap()] {
                let stamp = ONE.stamp(1);
                assert!(matches!(flags.set(rma, stamp, 2), Err(Error::Table(_))));
                assert!(matches!(flags.get(rma, ONE, 2), Err(Error::Table(_))));
                assert!(matches!(flags.check(rma, stamp, 2), Err(Error::Table(_))));
                assert!(matches!(flags.wait(rma, stamp, 2), Err(Error::Table(_))));
            }
        });
    }

    #[test]
    fn zeroed_memory_satisfies_nothing_and_an_empty_chunk_is_refused() {
        assert!(Epoch::new(0).is_err());
        for device in SCHEDULES {
            ranks::run_rma(device, 1, &ranks::config(), |rma: &mut Rma| {
                let window = Window::new(rma, SHAPE).unwrap();
                let chunk = window.chunk(0, 0).unwrap();
                assert!(!window.inner().check(rma, ONE.stamp(0), 0).unwrap());
                assert_times_out(rma, |rma| chunk.wait_free(rma, ONE));
                for len in [0, 1 << 32] {
                    let error = chunk.set_len(rma, ONE, len).unwrap_err().to_string();
                    assert!(error.contains("outside 1 to 4294967295"), "{error}");
                }
                assert_eq!(window.chunks().get(rma, ONE, 0).unwrap(), None);
            });
        }
    }
}
