//! The calls that take any slice.

use udma::Status::RemoteAccessAbort;
use udma::sqe::{Element, Operator, Reduce};
use udma::{Error, Rights, SegmentDescriptor, Work};
use zerocopy::IntoBytes;

use crate::rig::{body, each_memory, each_rig, noise};

/// Round the limits of inline data, of a small device's transfer, and of one and two bounce buffers.
const LENGTHS: [usize; 12] = [0, 1, 33, 208, 209, 4992, 5000, 5001, 65536, 65537, 131_072, 200_003];

#[test]
fn puts_and_gets_take_any_length_and_alignment() {
    let data = noise(1, 200_100);
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 200_100);
        for (turn, len) in LENGTHS.into_iter().enumerate() {
            let (source, pair) = (&data[turn..][..len], &mut rig.near.pair);
            match turn % 2 {
                0 => pair.put(source, remote.at(9)).unwrap(),
                _ => pair.put_signal(source, remote.at(9), remote.at(0), len as u64).unwrap(),
            }
            assert!(memory.get(8, len + 2) == [&[0], source, &[0]].concat(), "put of {len}");
            assert_eq!(memory.word(0) == len as u64, turn % 2 == 1 || len == 0);
            let mut back = vec![7; len + 2];
            pair.get(&mut back[1..=len], remote.at(9)).unwrap();
            assert!(back == [&[7], source, &[7]].concat(), "get of {len}");
        }
    });
}

#[test]
fn a_long_reduce_adds_each_element_once_from_any_address() {
    let operand: Vec<u32> = (0..17_000).collect();
    let twice: Vec<u32> = operand.iter().map(|value| 2 * value).collect();
    let shifted = [&[0], operand.as_bytes()].concat();
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 68_004);
        let sum = Reduce { element: Element::U32, operator: Operator::Add };
        rig.near.pair.reduce(operand.as_bytes(), remote.at(4), sum).unwrap();
        rig.near.pair.reduce(&shifted[1..], remote.at(4), sum).unwrap();
        assert!(memory.get(4, 68_000) == twice.as_bytes());
    });
}

#[test]
fn sends_take_any_length_up_to_the_limit() {
    each_rig(|mut rig| {
        let most = rig.near.limits().max_message as usize;
        for len in [0, 20, 21, 208, 209, most] {
            rig.far.offer(0, most);
            rig.near.pair.send(&noise(len, len), &rig.peer).unwrap();
            assert!(body(&rig.far.message()) == noise(len, len));
        }
        assert_err!(rig.near.pair.send(&vec![0; most + 1], &rig.peer), Error::Request(_));
    });
}

#[test]
fn they_follow_earlier_work_on_a_full_ring_and_leave_its_completions() {
    each_memory(|mut rig, kind| {
        let (_memory, remote) = rig.expose(kind, 16);
        let pair = &mut rig.near.pair;
        for id in 1..=64_u64 {
            pair.post(Work::put(&id.to_le_bytes(), remote.at(0)).id(id)).unwrap();
        }
        assert_eq!(pair.fetch_add(remote.at(0), 1_u64).unwrap(), 64);
        assert_eq!(pair.compare_swap(remote.at(0), 65, 0_u32).unwrap(), 65);
        let ids = std::iter::from_fn(|| pair.poll_one().unwrap()).map(|done| done.id);
        assert!(ids.eq(1..=64));
    });
}

#[test]
fn a_put_that_fails_midway_does_not_signal_and_spoils_no_later_call() {
    let data = noise(1, 200_000);
    each_memory(|mut rig, kind| {
        let (memory, _) = rig.expose_with(kind, 100_000, Rights::All);
        let remote = rig.peer.import(&SegmentDescriptor { len: 1 << 20, ..memory.descriptor });
        let (remote, pair) = (remote.unwrap(), &mut rig.near.pair);
        let put = pair.put_signal(&data, remote.at(8), remote.at(0), 1);
        assert_err!(put, Error::Failed { status: RemoteAccessAbort, .. });
        assert_err!(pair.put(&data, remote.at(8)), Error::Failed { status: RemoteAccessAbort, .. });
        assert_eq!(memory.word(0), 0);
        pair.put(&data[..100_000], remote.at(0)).unwrap();
        assert!(memory.to_vec() == data[..100_000] && pair.poll_one().unwrap().is_none());
    });
}

#[test]
fn drain_covers_unsignalled_work() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 64);
        for count in [1, 64] {
            for byte in 0..count {
                let put = [count as u8];
                rig.near
                    .pair
                    .post(Work::put(&put, remote.at(byte)).relaxed().unsignalled())
                    .unwrap();
            }
            rig.near.pair.drain().unwrap();
            assert_eq!(memory.get(0, count), vec![count as u8; count]);
            assert_eq!(rig.near.pair.free_blocks(), 64);
            assert!(rig.near.pair.poll_one().unwrap().is_none());
        }
    });
}
