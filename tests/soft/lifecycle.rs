//! Stopping, flushing, recovering and dropping.

use std::any::Any;
use std::iter::from_fn;
use std::time::Duration;

use udma::Status::{Flushed, RemoteAccessAbort, Success};
use udma::queue::State;
use udma::{Error, GroupConfig, QueueConfig, Rights, Work};

use crate::rig::{KINDS, Kind, LONG, Rig, body, each_memory, each_rig, eventually, noise, queue};
use crate::setups::{each_device, each_setup};

#[test]
fn a_flush_in_mid_stream_ends_each_request_once_and_truthfully() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 64);
        for round in 1..=4_u8 {
            for (id, mut buffer) in (0..).zip(rig.near.device.buffers(60, 1).unwrap()) {
                buffer[0] = round;
                let put = Work::put(buffer, remote.at(id)).id(id as u64);
                rig.near.pair.post(if id % 3 == 0 { put } else { put.unsignalled() }).unwrap();
            }
            rig.near.pair.recover().unwrap();
            let ends: Vec<_> = from_fn(|| rig.near.pair.poll_one().unwrap()).collect();
            assert!(ends.iter().map(|end| end.id).eq(0..60));
            for (end, byte) in ends.iter().zip(memory.to_vec()) {
                assert!(end.buffer.is_some());
                assert!(end.status == Flushed || (end.status, byte) == (Success, round), "{end:?}");
            }
        }
        rig.near.pair.put(b"again", remote.at(0)).unwrap();
    });
}

#[test]
fn a_failure_on_a_queue_that_stops_flushes_all_behind_it() {
    each_setup(|config| {
        let mut rig = Rig::with(config, &QueueConfig { stop_on_error: true, ..queue() });
        let (memory, remote) = rig.expose_with(Kind::Allocated, 16, Rights::ReadWrite);
        rig.near.offer(9, 8);
        let mut batch = rig.near.pair.batch();
        let add = Work::fetch_add(rig.near.device.buffer(8).unwrap(), remote.at(0), 1_u64);
        let late = || Work::put(&[2], remote.at(8));
        for (id, work) in (0..).zip([
            Work::put(&[1], remote.at(0)),
            add.unsignalled(),
            late().unsignalled(),
            late(),
        ]) {
            batch.post(work.id(id)).unwrap();
        }
        batch.ring();
        let ends =
            [(); 4].map(|()| rig.near.pair.wait(LONG).unwrap()).map(|end| (end.id, end.status));
        assert_eq!(ends, [(0, Success), (1, RemoteAccessAbort), (2, Flushed), (3, Flushed)]);
        assert_eq!((rig.near.message().status, memory.word(0), memory.word(8)), (Flushed, 1, 0));
        assert_err!(rig.near.pair.post(late()), Error::QueueStopped { .. });
        assert_err!(rig.near.pair.get(&mut [0], remote.at(0)), Error::QueueStopped { .. });

        rig.near.pair.recover().unwrap();
        rig.near.ok(late());
        assert_eq!(memory.word(8), 2);
    });
}

#[test]
fn a_recovered_receiver_keeps_what_had_come_and_its_address() {
    each_rig(|mut rig| {
        for round in 0..3 {
            (0..30).for_each(|id| rig.far.offer(id, 100));
            rig.near.pair.send(&noise(round, 100), &rig.peer).unwrap();
            rig.far.pair.recover().unwrap();
            let ends: Vec<_> = from_fn(|| rig.far.pair.poll_message().unwrap()).collect();
            assert!(ends.iter().map(|end| end.id).eq(0..30));
            assert_eq!((ends[0].status, body(&ends[0])), (Success, &*noise(round, 100)));
            assert!(ends[1..].iter().all(|end| end.status == Flushed && end.buffer.is_some()));
        }
    });
}

#[test]
fn a_blocking_call_that_times_out_never_takes_effect_later() {
    each_setup(|config| {
        let mut rig = Rig::new(config);
        let hasty = QueueConfig { timeout: Duration::from_millis(5), ..queue() };
        let mut pair = rig.near.device.queue_pair(&hasty).unwrap();
        assert_err!(pair.send(&[1; 500], &rig.peer), Error::TimedOut { .. });
        assert_ne!(pair.state(), State::Ready);
        rig.far.offer(0, 500);
        while let Err(Error::TimedOut { .. }) = pair.recover() {}
        rig.near.ok(Work::send(b"second", &rig.peer));
        assert_eq!(body(&rig.far.message()), b"second");
    });
}

#[test]
fn a_stalled_queue_holds_up_no_other_and_can_be_removed() {
    each_rig(|rig| {
        let (_memory, remote) = rig.expose(Kind::InPlace, 16);
        let mut group = rig.near.device.queue_group(&GroupConfig::default()).unwrap();
        let [stalled, busy] = [(); 2].map(|()| group.add(&queue()).unwrap());
        group.pair(stalled).unwrap().post(Work::send(b"", &rig.peer).id(1)).unwrap();
        assert_eq!(group.pair(busy).unwrap().fetch_add(remote.at(0), 1_u64).unwrap(), 0);
        group.remove(stalled).unwrap();
        let end = group.poll_one().unwrap().unwrap();
        assert_eq!((end.id, end.queue, end.status), (1, stalled, Flushed));
        assert_err!(group.pair(stalled), Error::NoSuchQueue { .. });
        let new = group.add(&queue()).unwrap();
        assert_eq!(group.pair(new).unwrap().fetch_add(remote.at(0), 1_u64).unwrap(), 1);
    });
}

#[test]
fn a_vector_comes_back_from_its_segment_and_is_then_left_alone() {
    each_rig(|mut rig| {
        let segment = rig.far.device.register(vec![1_u64, 2], Rights::All).unwrap();
        let remote = rig.peer.import(&segment.descriptor()).unwrap();
        rig.near.pair.fetch_add(remote.at(8), 5_u64).unwrap();
        let values = segment.release().unwrap();
        assert_err!(rig.near.pair.put(&[9], remote.at(0)), Error::Failed { .. });
        assert_eq!(values, [1, 7]);
    });
}

#[test]
fn handles_outlive_their_devices() {
    each_memory(|rig, kind| {
        let (memory, remote) = rig.expose(kind, 16);
        let buffer = rig.near.holding(b"outlives");
        let Rig { near, far, peer } = rig;
        let mut pair = near.pair;
        drop((near.device, far, peer));
        pair.post(Work::put(buffer, remote.at(0))).unwrap();
        let buffer = pair.wait(LONG).unwrap().ok().unwrap().buffer.unwrap();
        drop(pair);
        assert_eq!((&*buffer, &*memory.get(0, 8)), (&b"outlives"[..], &b"outlives"[..]));
    });
}

/// What this looks for is a crash, a hang, or a device that is still there.
#[test]
fn any_drop_order_with_work_in_flight_closes_both_devices() {
    each_device(|config| {
        let observer = udma::Device::soft(config.clone()).unwrap();
        for seed in 0..40 {
            let mut rig = Rig::new(config);
            let (memory, remote) = rig.expose(KINDS[seed % 2], 1 << 18);
            let mut buffers = rig.near.device.buffers(9, 1 << 18).unwrap();
            rig.far.offer(0, 8);
            for buffer in buffers.drain(1..) {
                rig.near.pair.post(Work::get(buffer, remote.at(0))).unwrap();
                rig.near.pair.post(Work::send(b"", &rig.peer)).unwrap();
            }
            let Rig { near, far, peer } = rig;
            let addresses = [near.pair.address(), far.pair.address()];
            let mut parts: Vec<Box<dyn Any>> = vec![
                Box::new(near.device),
                Box::new(near.pair),
                Box::new(far.device),
                Box::new(far.pair),
                Box::new(peer),
                Box::new(memory),
                Box::new(buffers),
            ];
            for choice in noise(seed, parts.len()) {
                parts.remove(usize::from(choice) % parts.len());
            }
            for address in addresses {
                eventually(|| observer.connect(&address).is_err());
            }
        }
    });
}
