//! Matching CQEs to requests, however odd they are; and arming.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use udma::Status::{RemoteAccessAbort, Success};
use udma::cq::{Arrival, Entry, Side};
use udma::sqe::{Counter, Id, Opcode};
use udma::{Error, Status, Wake, Work};

use crate::support::plain::{Plain, Settings};
use crate::{DEPTH, Rig, asks_for_cqe, config, group_of_two, starting_at};

fn with_nops(count: u64) -> Rig {
    let mut rig = Rig::new();
    (1..=count).for_each(|id| rig.pair.post(Work::nop().id(id)).unwrap());
    rig
}

#[test]
fn a_completion_carries_the_id_queue_opcode_status_and_buffer_of_its_request() {
    let mut rig = Rig::new();
    for (end, status) in (1..).zip(Status::DEFINED.into_iter().filter(|&s| s != Status::AckTimeout))
    {
        let buffer = rig.device.buffer(8).unwrap();
        let (id, start) = (u64::MAX - u64::from(end), buffer.as_ptr());
        rig.pair.post(Work::get(buffer, rig.remote.at(0)).id(id)).unwrap();
        assert!(rig.pair.poll_one().unwrap().is_none());
        rig.complete(end, status);
        let done = rig.pair.poll_one().unwrap().unwrap();
        assert_eq!((done.id, done.queue), (id, rig.pair.address().id));
        assert_eq!((done.opcode, done.status), (Opcode::Read, status));
        assert_eq!(done.buffer.unwrap().as_ptr(), start);
    }
}

#[test]
fn a_poll_keeps_to_its_limit() {
    for ends in [&[1, 2, 3, 4, 5][..], &[5]] {
        let mut rig = with_nops(5);
        for &end in ends {
            rig.complete(end, Success);
        }
        let mut ids = Vec::new();
        let counts = [0, 2, usize::MAX, 1].map(|limit| rig.pair.poll(limit, |c| ids.push(c.id)));
        assert_eq!((counts.map(Result::unwrap), ids), ([0, 2, 3, 0], vec![1, 2, 3, 4, 5]));
    }
}

#[test]
fn any_block_of_a_wqe_names_it() {
    for (block, alias) in (1..=4).flat_map(|block| [(block, 0), (block, DEPTH), (block, 0xff00)]) {
        let mut rig = Rig::with(starting_at(62), &config());
        rig.pair.post(Work::put(&[0; 208], rig.remote.at(0)).id(1)).unwrap();
        rig.pair.post(Work::nop().id(2)).unwrap();
        rig.complete(62 + block + alias, Success);
        assert_eq!((rig.ends(), rig.pair.free_blocks()), (vec![(1, Success)], DEPTH - 1));
    }
}

#[test]
fn an_unsignalled_request_is_heard_of_when_it_fails_or_holds_a_buffer() {
    let mut rig = Rig::new();
    let (buffer, at) = (rig.device.buffer(8).unwrap(), rig.remote.at(0));
    let works = [Work::nop(), Work::put(buffer, at), Work::nop(), Work::nop(), Work::nop()];
    for (id, work) in (1..).zip(works) {
        rig.pair.post(work.id(id).unsignalled()).unwrap();
    }
    rig.pair.post(Work::nop().id(6)).unwrap();
    rig.complete(4, RemoteAccessAbort);
    rig.complete(6, Success);
    assert_eq!(rig.ends(), [(2, Success), (4, RemoteAccessAbort), (6, Success)]);
}

#[test]
fn waiting_gets_back_an_unsignalled_buffer_that_filled_the_ring() {
    let mut rig = Rig::new();
    (1..DEPTH).for_each(|_| rig.pair.post(Work::nop().unsignalled()).unwrap());
    let last = Work::put(rig.device.buffer(8).unwrap(), rig.remote.at(0));
    rig.pair.post(last.id(1).unsignalled()).unwrap();

    let plain = rig.plain.clone();
    // A slow device: the wait starts while there is no room for a closing NOP.
    let device = thread::spawn(move || {
        let mut done = Counter(0);
        for _ in 0..500 {
            thread::sleep(Duration::from_millis(20));
            let mut hardware = plain.hardware();
            while done.0 != hardware.queues[0].doorbell() {
                done += 1;
                if asks_for_cqe(&hardware.queues[0].blocks(done - 1, 1)) {
                    hardware.complete(0, done, Success);
                }
            }
            if done.0 > DEPTH {
                return;
            }
        }
    });
    assert_eq!(rig.pair.wait(Duration::from_secs(5)).unwrap().id, 1);
    device.join().unwrap();
}

#[test]
fn a_stray_cqe_is_an_error_that_costs_no_request() {
    let good = |end| with_nops(0).plain.hardware().queues[0].completion(Counter(end), Success);
    let receive = Side::Receive { arrival: Arrival::Send, inline: None };
    let invalid = Status::Invalid { code: 9, subcode: 9 };
    for stray in [
        good(1),
        good(3),
        good(DEPTH),
        Entry { local_id: Id::new(8).unwrap(), ..good(2) },
        Entry { side: receive, ..good(2) },
        Entry { side: Side::FlushDone { user_data: 0 }, status: invalid, ..good(2) },
    ] {
        let mut rig = with_nops(2);
        for entry in [good(1), stray, good(2)] {
            rig.plain.hardware().cqs[0].push(entry.encode());
        }
        assert_eq!(rig.pair.poll(16, |done| assert_eq!(done.id, 1)).unwrap(), 1, "{stray:?}");
        assert_err!(rig.pair.poll_one(), Error::StrayCompletion { .. });
        assert_eq!(rig.ends(), [(2, Success)], "{stray:?}");
        assert_eq!(rig.pair.free_blocks(), DEPTH);
    }
}

#[test]
fn queues_whose_ids_share_their_low_16_bits_are_told_apart() {
    let (device, plain) = Plain::open(Settings { id_step: 1 << 16, ..Settings::default() });
    let (mut group, ids) = group_of_two(&device);
    let order = [0, 1, 1, 0, 0, 0, 1, 1, 1, 0];
    let mut ends = [Counter(0); 2];
    for (id, queue) in (0..).zip(order) {
        group.pair(ids[queue]).unwrap().post(Work::nop().id(id)).unwrap();
        ends[queue] += 1;
        plain.hardware().complete(queue, ends[queue], Success);
    }
    let mut seen = Vec::new();
    while group.poll(16, |done| seen.push((done.id, done.queue))).unwrap() != 0 {}
    assert_eq!(seen, (0..).zip(order.map(|queue| ids[queue])).collect::<Vec<_>>());
}

#[test]
fn a_panic_in_the_poll_closure_loses_and_repeats_nothing() {
    for ends in [&[1, 2, 3, 4][..], &[4]] {
        let mut rig = with_nops(4);
        for &end in ends {
            rig.complete(end, Success);
        }
        let poll = || rig.pair.poll(16, |done| assert_ne!(done.id, 2, "on purpose"));
        catch_unwind(AssertUnwindSafe(poll)).unwrap_err();
        assert_eq!(rig.ends(), [(3, Success), (4, Success)]);
        assert_eq!(rig.pair.free_blocks(), DEPTH);
    }
}

#[test]
fn the_arm_doorbell_has_the_index_the_sequence_and_the_cq() {
    let mut rig = Rig::with(starting_at(0x1c0_0001), &config());
    let arms = |rig: &Rig| [0, 1].map(|cq| rig.plain.hardware().cqs[cq].page.read::<u64>(0x40));
    let arm = |ci: u64, solicited: u64, sequence: u64, cq: u64| {
        ci | solicited << 24 | sequence << 25 | 1 << 27 | cq << 32
    };
    assert!(rig.pair.arm(Wake::Completion).unwrap());
    assert_eq!(arms(&rig), [arm(1, 0, 1, 1), 0]);
    assert!(rig.pair.arm(Wake::Solicited).unwrap());
    assert_eq!(arms(&rig), [arm(1, 0, 1, 1), arm(1, 1, 1, 2)]);

    for (ci, sequence) in (2..).zip([2, 3, 0, 1]) {
        rig.pair.post(Work::nop()).unwrap();
        rig.complete(rig.doorbell(), Success);
        assert!(!rig.pair.arm(Wake::Any).unwrap(), "a completion is ready");
        rig.polled();
        rig.plain.hardware().events = [true, false];
        assert!(rig.pair.arm(Wake::Any).unwrap());
        assert_eq!(arms(&rig), [arm(ci, 0, sequence, 1), arm(1, 0, 1, 2)]);
    }
}
