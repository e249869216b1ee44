//! What a post leaves in the ring and in the doorbells.

use std::mem;

use udma::Status::{RemoteAccessAbort, Success};
use udma::sqe::Counter;
use udma::{Error, QueueConfig, Work};

use crate::support::plain::{DIRT, Settings};
use crate::support::vectors::wqes;
use crate::{DEPTH, Rig, STARTS, asks_for_cqe, config, field, starting_at};

#[test]
fn every_vector_lands_in_a_dirty_ring_and_touches_nothing_else() {
    for vector in wqes() {
        let (name, pi, depth) = (&vector.name, vector.position.pi, vector.position.depth.get());
        let mut rig = Rig::with(starting_at(pi.0), &QueueConfig { send_depth: depth, ..config() });
        rig.post_raw(1, vector.request()).unwrap();
        assert_eq!(rig.blocks(pi.0, vector.doorbell - pi), vector.bytes, "{name}");
        assert_eq!(rig.doorbell(), vector.doorbell.0, "{name}");

        let ring = rig.plain.hardware().queues[0].guarded_ring.bytes();
        let changed = ring.chunks(64).filter(|&block| block != [DIRT; 64]).count();
        assert_eq!(changed, vector.bytes.len() / 64, "{name}");

        rig.complete(vector.doorbell.0, Success);
        let expected = vector.request().flags.cqe.then_some((1, Success));
        assert_eq!(rig.ends(), expected.as_slice(), "{name}");
        assert_eq!(rig.pair.free_blocks(), depth, "{name}");
    }
}

#[test]
fn owner_bit_doorbell_and_record_follow_the_counters_round_each_wrap() {
    for first in STARTS {
        let mut rig = Rig::with(starting_at(first), &config());
        let mut pi = first;
        for id in 0..300 {
            // Three blocks, so that WQEs straddle the ring's end in each way.
            rig.pair.post(Work::put(&[id as u8; 100], rig.remote.at(0)).id(id.into())).unwrap();
            let wqe = rig.blocks(pi, 3);
            assert_eq!(wqe[3] >> 7 == 1, pi & DEPTH == 0);
            assert_eq!(wqe[48..148], [id as u8; 100]);
            pi = pi.wrapping_add(3);
            assert_eq!(rig.doorbell(), pi);

            rig.complete(pi, Success);
            assert_eq!(rig.ends(), [(id.into(), Success)]);
            let record: u32 = rig.plain.hardware().cqs[0].page.read(0);
            assert_eq!(record, first.wrapping_add(id + 1) % (1 << 22));
        }
    }
}

#[test]
fn inline_data_of_any_length_is_whole_and_padded_wherever_the_ring_ends() {
    let data: Vec<u8> = (1..=208).collect();
    for first in DEPTH - 4..DEPTH {
        for len in 1..=data.len() {
            let mut rig = Rig::with(starting_at(first), &config());
            rig.pair.post(Work::put(&data[..len], rig.remote.at(0))).unwrap();
            let mut expected = data[..len].to_vec();
            expected.resize((48 + len).next_multiple_of(64) - 48, 0);
            assert_eq!(rig.blocks(first, rig.doorbell() - first)[48..], expected, "at {first}");
            assert!(rig.plain.hardware().queues[0].guards_are_intact());
        }
    }
}

#[test]
fn a_batch_rings_once_at_its_end_and_keeps_what_came_before_a_refusal() {
    let mut rig = Rig::new();
    let mut batch = rig.pair.batch();
    batch.post(Work::nop().id(1)).unwrap();
    batch.post(Work::put(&[0; 209], rig.remote.at(0))).unwrap_err();
    batch.post(Work::put(&[0; 17], rig.remote.at(0)).id(2)).unwrap();
    assert_eq!(rig.plain.hardware().queues[0].doorbell(), 0);
    batch.ring();
    assert_eq!(rig.doorbell(), 3);

    rig.plain.hardware().queues[0].page.write(0x80, 77_u32);
    rig.pair.batch().ring();
    assert_eq!(rig.doorbell(), 77, "an empty batch rang");
    rig.complete(3, Success);
    assert_eq!(rig.ends(), [(1, Success), (2, Success)]);
}

/// A rig on which a batch of eight buffers was forgotten.
fn after_a_forgotten_batch() -> Rig {
    let mut rig = Rig::new();
    let mut batch = rig.pair.batch();
    for buffer in rig.device.buffers(8, 8).unwrap() {
        batch.post(Work::get(buffer, rig.remote.at(0))).unwrap();
    }
    mem::forget(batch);
    assert_eq!((rig.doorbell(), rig.pair.free_blocks()), (0, DEPTH));
    rig
}

#[test]
fn a_forgotten_batch_posts_nothing_and_leaves_no_buffer_to_later_requests() {
    for recovers in [false, true] {
        let mut rig = after_a_forgotten_batch();
        if recovers {
            rig.plain.hardware().end_flush(0);
            rig.pair.recover().unwrap();
        }
        rig.pair.batch().ring();
        rig.pair.post(Work::nop().id(1).unsignalled()).unwrap();
        rig.pair.post(Work::nop().id(2)).unwrap();
        assert_eq!(rig.doorbell(), 2);
        rig.complete(1, Success);
        rig.complete(2, Success);
        let ends: Vec<_> = rig.polled().iter().map(|end| (end.id, end.buffer.is_some())).collect();
        assert_eq!(ends, [(2, false)]);
    }
}

#[test]
fn a_cqe_for_a_forgotten_batch_is_a_stray() {
    for limit in [1, 16] {
        let mut rig = after_a_forgotten_batch();
        rig.complete(1, Success);
        assert_err!(rig.pair.poll(limit, drop), Error::StrayCompletion { .. });
        assert_eq!(rig.pair.free_blocks(), DEPTH);
    }
}

#[test]
fn a_forgotten_batch_hides_no_later_failure() {
    let mut rig = after_a_forgotten_batch();
    rig.complete(1, Success);
    rig.complete(2, RemoteAccessAbort);
    assert_err!(rig.pair.put(&vec![0; 100_000], rig.remote.at(0)), Error::Failed { .. });
}

#[test]
fn only_a_lone_block_in_an_empty_ring_goes_through_the_direct_window() {
    let first = 0x1_fffe;
    let mut rig = Rig::with(Settings { direct_wqe: true, ..starting_at(first) }, &config());
    let mut usual = Rig::with(starting_at(first), &config());
    let window = |rig: &Rig| rig.plain.hardware().queues[0].page.read::<[u8; 64]>(0);

    rig.pair.post(Work::put(b"direct", rig.remote.at(0))).unwrap();
    usual.pair.post(Work::put(b"direct", usual.remote.at(0))).unwrap();
    let pushed = window(&rig);
    assert_eq!(field(&pushed, 0, 2), 0xffff, "bb_idx is the low half of the new index");
    assert_eq!(pushed[2..], usual.blocks(first, 1)[2..]);
    assert_eq!(rig.blocks(first, 1), pushed);
    assert_eq!(rig.doorbell(), 0);

    let mut pi = first + 1;
    let mut expect_doorbell = |rig: &mut Rig, blocks| {
        assert_eq!(field(&rig.blocks(pi, 1), 0, 2), 0);
        pi += blocks;
        assert_eq!((rig.doorbell(), window(rig)), (pi, pushed));
        rig.complete(pi, Success);
        rig.polled();
    };
    rig.pair.post(Work::nop()).unwrap();
    expect_doorbell(&mut rig, 1);
    rig.pair.post(Work::put(&[0; 17], rig.remote.at(0))).unwrap();
    expect_doorbell(&mut rig, 2);
    let mut batch = rig.pair.batch();
    (0..2).for_each(|_| batch.post(Work::nop()).unwrap());
    batch.ring();
    expect_doorbell(&mut rig, 2);

    rig.pair.post(Work::nop()).unwrap();
    assert_eq!(field(&window(&rig), 0, 2), 5);
}

#[test]
fn unsignalled_requests_never_wedge_the_queue_and_stay_silent() {
    for (len, blocks) in [(16, 1), (80, 2), (144, 3), (208, 4)] {
        let mut rig = Rig::with(starting_at(u32::MAX - 99), &config());
        let (mut done, mut cqes) = (Counter(u32::MAX - 99), 0);
        for _ in 0..20 {
            let (bytes, at) = (vec![0; len], rig.remote.at(0));
            while rig.pair.post(Work::put(&*bytes, at).unsignalled()).is_ok() {}
            assert_ne!(done.0, rig.doorbell(), "nothing more could be posted");
            while done.0 != rig.doorbell() {
                if asks_for_cqe(&rig.blocks(done.0, 1)) {
                    rig.complete((done + blocks).0, Success);
                    cqes += 1;
                }
                done += blocks;
            }
            assert_eq!(rig.ends(), []);
        }
        assert!(cqes <= 40, "{cqes} CQEs were forced in 20 ringfuls");
    }
}
