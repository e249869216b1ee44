//! Sends and receives.

use std::thread;
use std::time::Duration;

use udma::Status::{LocalLength, RemoteAccessAbort, RemoteUnsupportedRequest, Success};
use udma::cq::Arrival;
use udma::sqe::Sge;
use udma::{GroupConfig, Work};

use crate::rig::{End, Kind, LONG, Rig, body, each_memory, each_rig, noise, queue};
use crate::setups::{each_device, each_setup};

#[test]
fn a_message_arrives_with_its_bytes_its_immediate_and_its_sender() {
    each_rig(|mut rig| {
        let (limits, sender) = (rig.near.limits(), rig.near.pair.address());
        for len in [0, 1, 12, 13, 20, 21, 64, 65, 1000, limits.max_message as usize] {
            let (data, imm) = (noise(len, len), u64::MAX - len as u64);
            let mut works = vec![
                (Work::send(rig.near.part(&data), &rig.peer), Arrival::Send),
                (Work::send_imm(rig.near.part(&data), &rig.peer, imm), Arrival::SendImm(imm)),
            ];
            if len <= limits.max_inline.into() {
                works.push((Work::send(&*data, &rig.peer), Arrival::Send));
            }
            for (work, arrival) in works {
                rig.far.offer(imm, len + 1);
                rig.near.ok(work);
                let got = rig.far.message();
                assert_eq!(
                    (got.id, got.status, got.arrival, got.len),
                    (imm, Success, arrival, len)
                );
                assert_eq!((got.sender_eid, got.sender_queue), (sender.eid, sender.id));
                assert!(*got.buffer.unwrap() == [&*data, &[0]].concat());
            }
        }
    });
}

#[test]
#[expect(unsafe_code, reason = "only a raw receive has several SGEs")]
fn a_message_is_gathered_and_scattered() {
    each_rig(|mut rig| {
        for half in [5, 50] {
            let (data, landing) = (noise(half, 200), rig.far.holding(&[0; 200]));
            let part = |offset, len| Sge::new(landing.sge().addr + offset, len);
            let sges = [part(100, 3), part(0, 0), part(0, 100)];
            // SAFETY: the buffer is registered, and left alone until the message has come.
            unsafe { rig.far.pair.post_receive_raw(0, &sges) }.unwrap();
            let halves = [100..100 + half, 0..half];
            rig.near.ok(Work::send((rig.near.holding(&data), &halves[..]), &rig.peer));
            assert_eq!(rig.far.message().ok().unwrap().len, 2 * half);
            let sent = [&data[100..][..half], &data[..half]].concat();
            assert_eq!([&landing[100..103], &landing[..2 * half - 3]].concat(), sent);
        }
    });
}

#[test]
fn a_write_with_an_immediate_uses_up_a_receive_but_not_its_buffer() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 4096);
        for len in [0, 8, 4000] {
            let data = noise(len, len);
            rig.far.offer(3, 4);
            rig.near.ok(Work::put_imm(rig.near.part(&data), remote.at(5), &rig.peer, !7));
            let got = rig.far.message().ok().unwrap();
            assert_eq!((got.id, got.arrival, got.len), (3, Arrival::WriteImm(!7), len));
            assert_eq!((memory.get(5, len), &*got.buffer.unwrap()), (data, &[0; 4][..]));
        }
    });
}

#[test]
fn a_send_that_invalidates_ends_access_to_its_segment() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 16);
        rig.near.ok(Work::put(&[1], remote.at(0)));
        rig.far.offer(0, 8);
        rig.near.ok(Work::send_invalidate(b"done", &rig.peer, &remote));
        let got = rig.far.message().ok().unwrap();
        assert_eq!(
            (got.arrival, body(&got)),
            (Arrival::SendInv(memory.descriptor.key()), &b"done"[..])
        );
        assert_eq!(rig.near.run(Work::put(&[2], remote.at(0))).status, RemoteAccessAbort);
        assert_eq!(memory.word(0), 1);
    });
}

#[test]
fn a_message_too_long_for_its_receive_fails_at_both_ends() {
    each_rig(|mut rig| {
        for len in [9, 500] {
            rig.far.offer(0, len - 1);
            let send = Work::send(rig.near.holding(&vec![1; len]), &rig.peer);
            assert_eq!(rig.near.run(send).status, RemoteUnsupportedRequest);
            let got = rig.far.message();
            assert_eq!((got.status, &*got.buffer.unwrap()), (LocalLength, &*vec![0; len - 1]));
        }
    });
}

#[test]
fn a_send_waits_for_a_late_receive_without_blocking_its_poster() {
    each_rig(|mut rig| {
        let (memory, remote) = rig.expose(Kind::Allocated, 16);
        rig.near.pair.post(Work::send(b"early", &rig.peer)).unwrap();
        rig.near.pair.post(Work::put(&[1], remote.at(0))).unwrap();
        thread::sleep(Duration::from_millis(5));
        assert!(rig.near.pair.poll_one().unwrap().is_none());
        assert_eq!(memory.word(0), 0, "ordered work passed the send");
        rig.far.offer(0, 8);
        (0..2).for_each(|_| drop(rig.near.pair.wait(LONG).unwrap().ok().unwrap()));
        assert_eq!((body(&rig.far.message()), memory.word(0)), (&b"early"[..], 1));
    });
}

#[test]
fn a_sender_finds_a_lone_receive_wherever_the_counters_stand() {
    each_device(|config| {
        for first_index in [1, 64, 1 << 31, u32::MAX - 64, u32::MAX - 62, u32::MAX - 1] {
            let mut config = config.clone();
            config.first_index = first_index;
            let mut rig = Rig::new(&config);
            rig.far.offer(0, 8);
            assert_eq!(rig.near.run(Work::send(b"", &rig.peer)).status, Success, "{first_index}");
        }
    });
}

#[test]
fn several_senders_each_keep_their_order_at_one_receiver() {
    const EACH: usize = 100;
    each_setup(|config| {
        let mut receiver = End::open(config, &queue());
        let address = receiver.pair.address();
        let text = |turn: usize| noise(turn, turn * 7 % 90);
        (0..64).for_each(|_| receiver.offer(0, 90));
        thread::scope(|scope| {
            for sender in 0..3 {
                scope.spawn(move || {
                    let mut end = End::open(config, &queue());
                    let peer = end.device.connect(&address).unwrap();
                    for turn in 0..EACH {
                        end.ok(Work::send_imm(end.part(&text(turn)), &peer, sender));
                    }
                });
            }
            let mut turns = [0; 3];
            for _ in 0..3 * EACH {
                let got = receiver.message().ok().unwrap();
                let Arrival::SendImm(sender) = got.arrival else { panic!("{got:?}") };
                assert_eq!(body(&got), text(turns[sender as usize]));
                turns[sender as usize] += 1;
                receiver.pair.post_receive(0, got.buffer.unwrap()).unwrap();
            }
        });
    });
}

#[test]
fn queues_that_share_cqs_fill_their_rings_and_are_told_apart() {
    each_rig(|rig| {
        let depths = GroupConfig { send_depth: 256, receive_depth: 256, events: true };
        let mut group = rig.near.device.queue_group(&depths).unwrap();
        let ids = [(); 3].map(|()| group.add(&queue()).unwrap());
        let peers =
            ids.map(|id| rig.near.device.connect(&group.pair(id).unwrap().address()).unwrap());
        for _lap in 0..2 {
            for (turn, buffer) in (0..).zip(rig.near.device.buffers(192, 1).unwrap()) {
                let (from, to) = (turn % 3, (turn + 1) % 3);
                group.pair(ids[to]).unwrap().post_receive(turn as u64, buffer).unwrap();
                let byte = [turn as u8];
                group
                    .pair(ids[from])
                    .unwrap()
                    .post(Work::send(&byte, &peers[to]).id(turn as u64))
                    .unwrap();
            }
            let mut sent: Vec<_> =
                (0..192).map(|_| group.wait(LONG).unwrap().ok().unwrap()).collect();
            let mut got: Vec<_> = (0..192).map(|_| group.wait_message(LONG).unwrap()).collect();
            sent.sort_by_key(|done| done.id);
            got.sort_by_key(|message| message.id);
            for (turn, (done, got)) in sent.iter().zip(&got).enumerate() {
                assert_eq!((done.id, done.queue), (turn as u64, ids[turn % 3]));
                assert_eq!((got.queue, got.sender_queue), (ids[(turn + 1) % 3], ids[turn % 3]));
                assert_eq!(body(got), [turn as u8]);
            }
        }
    });
}
