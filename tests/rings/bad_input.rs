//! Each mistake is its own error, writes nothing, and leaves the queue working.

use std::num::NonZeroU8;
use std::ops::Range;

use udma::Error::{self, Request as Bad};
use udma::Status::Success;
use udma::sqe::RequestError::{
    BadDepth, CannotReduce, FieldTooWide, InlineTooLong, Misaligned, NoInlineForm, NoLayout,
    PartialElement, TooLong, TooManySges, Unsupported,
};
use udma::sqe::{Element, Id, Limits, Op, Operator, Payload, Reduce, Request, Sge, Token};
use udma::{GroupConfig, QueueAddress, QueueConfig, Rights, SegmentDescriptor, Work};

use crate::support::plain::Settings;
use crate::{DEPTH, REMOTE_LEN, Rig, config};

const SUM: Reduce = Reduce { element: Element::F32, operator: Operator::Add };

/// Asserts that a call is refused so, that the ring is as it was, and that a NOP still works.
macro_rules! refused {
    ($rig:ident, $call:expr, $($pattern:tt)+) => {
        let before = ($rig.blocks(0, DEPTH), $rig.doorbell());
        assert_err!($call, $($pattern)+);
        assert_eq!(($rig.blocks(0, DEPTH), $rig.doorbell()), before);
        nop_works(&mut $rig);
    };
}

fn nop_works(rig: &mut Rig) {
    let end = rig.doorbell() + 1;
    rig.pair.post(Work::nop().id(7)).unwrap();
    rig.complete(end, Success);
    assert_eq!((rig.ends(), rig.doorbell()), (vec![(7, Success)], end));
}

fn first_byte(times: usize) -> &'static [Range<usize>] {
    &[const { 0..1 }; 14][..times]
}

#[test]
fn a_full_queue_hands_the_buffer_back() {
    let mut rig = Rig::new();
    (1..DEPTH).for_each(|_| rig.pair.post(Work::nop()).unwrap());
    let add = Work::fetch_add(rig.device.buffer(8).unwrap(), rig.remote.at(0), 1_u64);
    let refusal = rig.pair.post(add).unwrap_err();
    assert!(matches!(refusal.error, Error::QueueFull { needed: 2, free: 1, depth: DEPTH }));
    rig.complete(1, Success);
    assert_eq!(rig.ends().len(), 1);
    rig.pair.post(Work::fetch_add(refusal.returned.unwrap(), rig.remote.at(0), 1_u64)).unwrap();
    assert_eq!((rig.doorbell(), rig.pair.free_blocks()), (DEPTH + 1, 0));
}

#[test]
fn requests_that_the_format_cannot_carry() {
    let mut rig = Rig::new();
    let (device, remote) = (rig.device.clone(), rig.remote);
    let (buffer, at) = (|| device.buffer(64).unwrap(), remote.at(0));

    let work = Work::put((buffer(), first_byte(14)), at);
    refused!(rig, rig.pair.post(work), Bad(TooManySges { count: 14, max: 13, .. }));
    let work = Work::get((buffer(), first_byte(7)), at);
    refused!(rig, rig.pair.post(work), Bad(TooManySges { count: 7, max: 6, .. }));
    let work = Work::send(&[0; 209], &rig.peer);
    refused!(rig, rig.pair.post(work), Bad(InlineTooLong { len: 209, max: 208, .. }));
    refused!(rig, rig.pair.post(Work::get(&[0; 8], at)), Bad(NoInlineForm { .. }));

    let result = [Sge::new(8, 4)];
    let raw = |op| Request::new(op, remote.target(), Payload::Sges(&result));
    let wide = raw(Op::Faa { addr: 0, add: 1 << 32 });
    refused!(rig, rig.post_raw(0, wide), Bad(FieldTooWide { bits: 32, .. }));
    refused!(rig, rig.post_raw(0, raw(Op::Swap { addr: 0 })), Bad(NoLayout { .. }));

    let work = Work::fetch_add(buffer(), remote.at(4), 1_u64);
    refused!(rig, rig.pair.post(work), Bad(Misaligned { align: 8, .. }));
    let swap = |rig: &mut Rig| rig.pair.compare_swap(remote.at(8), 0, 1_u128);
    refused!(rig, swap(&mut rig), Bad(Misaligned { align: 16, .. }));
    let work = Work::put_signal(b"", at, remote.at(4), 1);
    refused!(rig, rig.pair.post(work), Bad(Misaligned { align: 8, .. }));
    refused!(rig, rig.pair.reduce(&[0; 4], remote.at(2), SUM), Bad(Misaligned { align: 4, .. }));
    let ragged = vec![0; 200_001];
    refused!(rig, rig.pair.reduce(&ragged, at, SUM), Bad(PartialElement { len: 200_001, .. }));
    let work = Work::send(&[0; 4], &rig.peer).reduce(SUM);
    refused!(rig, rig.pair.post(work), Bad(CannotReduce { .. }));
}

#[test]
fn ranges_outside_their_segment_or_buffer() {
    let mut rig = Rig::new();
    let (device, remote) = (rig.device.clone(), rig.remote);
    let buffer = || device.buffer(4).unwrap();
    for outside in [REMOTE_LEN - 3, REMOTE_LEN, usize::MAX].map(|offset| remote.at(offset)) {
        for work in [
            Work::put(&[0; 4], outside),
            Work::get(buffer(), outside),
            Work::fetch_add(buffer(), outside, 1_u32),
            Work::put_signal(b"", remote.at(0), outside, 1),
            Work::put_add(b"", remote.at(0), outside, 1),
        ] {
            refused!(rig, rig.pair.post(work), Error::OutOfRange { what: "segment", .. });
        }
        refused!(rig, rig.pair.put(&[0; 4], outside), Error::OutOfRange { .. });
        refused!(rig, rig.pair.get(&mut [0; 4], outside), Error::OutOfRange { .. });
        refused!(rig, rig.pair.fetch_add(outside, 1_u32), Error::OutOfRange { .. });
    }
    for work in [
        Work::put((buffer(), 1..5), remote.at(0)),
        Work::put((buffer(), Range { start: 2, end: 1 }), remote.at(0)),
        Work::put((buffer(), Range { start: usize::MAX, end: 1 }), remote.at(0)),
        Work::fetch_add(buffer(), remote.at(0), 1_u64),
    ] {
        refused!(rig, rig.pair.post(work), Error::OutOfRange { what: "buffer", .. });
    }
}

#[test]
fn requests_beyond_the_device() {
    let limits = Limits {
        max_transfer: 48,
        max_message: 32,
        max_inline: 8,
        max_sges: NonZeroU8::new(2).unwrap(),
        reduce: false,
        cas: false,
        cas16: false,
        faa: false,
        atomic_add: false,
    };
    let mut rig = Rig::with(Settings { limits, ..Settings::default() }, &config());
    let (device, remote, peer) = (rig.device.clone(), rig.remote, rig.peer.clone());
    let (buffer, at) = (|| device.buffer(49).unwrap(), remote.at(0));

    refused!(rig, rig.pair.post(Work::get(buffer(), at)), Bad(TooLong { max: 48, .. }));
    refused!(rig, rig.pair.post(Work::send(buffer(), &peer)), Bad(TooLong { max: 32, .. }));
    refused!(rig, rig.pair.send(&[0; 33], &peer), Bad(TooLong { max: 32, .. }));
    refused!(rig, rig.pair.post(Work::put(&[0; 9], at)), Bad(InlineTooLong { max: 8, .. }));
    let work = Work::put((buffer(), first_byte(3)), at);
    refused!(rig, rig.pair.post(work), Bad(TooManySges { max: 2, .. }));
    for work in [
        Work::put(&[0; 4], at).reduce(SUM),
        Work::compare_swap(buffer(), at, 0, 1_u64),
        Work::fetch_add(buffer(), at, 1_u64),
        Work::put_add(b"", at, at, 1),
    ] {
        refused!(rig, rig.pair.post(work), Bad(Unsupported { .. }));
    }
    refused!(rig, rig.pair.reduce(&[0; 4096], at, SUM), Bad(Unsupported { feature: "reduce" }));

    let limits = Limits { cas16: false, ..Limits::FORMAT };
    let mut rig = Rig::with(Settings { limits, ..Settings::default() }, &config());
    refused!(rig, rig.pair.compare_swap(at, 0, 1_u128), Bad(Unsupported { .. }));
    rig.pair.post(Work::compare_swap(buffer(), at, 0, 1_u64)).unwrap();
}

#[test]
fn bad_depths_and_sizes() {
    let Rig { device, .. } = Rig::new();
    for depth in [1, 32, 100, 1 << 17, 1 << 31, u32::MAX] {
        for queue in [
            QueueConfig { send_depth: depth, ..config() },
            QueueConfig { receive_depth: depth, ..config() },
        ] {
            assert_err!(device.queue_pair(&queue), Bad(BadDepth { max: 32768, .. }));
        }
        let group = GroupConfig { send_depth: depth, ..GroupConfig::default() };
        assert_err!(device.queue_group(&group), Bad(BadDepth { max: 65536, .. }));
    }
    let empty = QueueConfig { send_depth: 0, ..config() };
    assert_err!(device.queue_pair(&empty), Bad(BadDepth { depth: 0, .. }));
    let mut deaf = device.queue_pair(&QueueConfig { receive_depth: 0, ..config() }).unwrap();
    assert_err!(deaf.post_receive(0, device.buffer(8).unwrap()), Error::NoReceiveRing { .. });

    assert_err!(device.allocate(0, Rights::All), Error::BadSetting { value: 0, .. });
    assert_err!(device.allocate(usize::MAX, Rights::All), Error::BadSetting { .. });
    assert_err!(device.register(Vec::<u8>::new(), Rights::All), Error::BadSetting { .. });
    assert_err!(device.buffer(0), Error::BadSetting { value: 0, .. });
    assert_err!(device.buffers(usize::MAX, 8), Error::BadSetting { .. });
}

#[test]
fn a_group_refuses_a_queue_that_could_overrun_its_cqs() {
    let Rig { device, .. } = Rig::new();
    let depths = GroupConfig { send_depth: 256, receive_depth: 128, events: false };
    let mut group = device.queue_group(&depths).unwrap();
    let deaf = QueueConfig { receive_depth: 0, ..config() };
    group.add(&config()).unwrap();
    assert_err!(group.add(&config()), Error::GroupFull { needed: 65, free: 63, depth: 128, .. });
    (0..2).for_each(|_| _ = group.add(&deaf).unwrap());
    assert_err!(group.add(&deaf), Error::GroupFull { needed: 65, free: 61, depth: 256, .. });
    assert_err!(group.pair(Id::MAX), Error::NoSuchQueue { .. });
}

#[test]
fn descriptors_survive_as_bytes_and_damaged_ones_are_refused() {
    let rig = Rig::new();
    let segment = rig.device.allocate(100, Rights::ReadWrite).unwrap().descriptor();
    for token in [None, Some(Token(0)), Some(Token(u32::MAX))] {
        let queue = QueueAddress { token, ..rig.pair.address() };
        let segment = SegmentDescriptor { token, ..segment };
        assert_eq!(QueueAddress::from_bytes(&queue.to_bytes()).unwrap(), queue);
        assert_eq!(SegmentDescriptor::from_bytes(&segment.to_bytes()).unwrap(), segment);
    }
    let bytes = segment.to_bytes();
    for damaged in [&[][..], &bytes[1..], &[bytes, bytes].concat(), &rig.pair.address().to_bytes()]
    {
        assert_err!(SegmentDescriptor::from_bytes(damaged), Error::BadDescriptor { .. });
    }
    let foreign = SegmentDescriptor { device: udma::provider::DeviceId(2), ..segment };
    for wrong in [foreign, SegmentDescriptor { len: u64::MAX, ..segment }] {
        assert_err!(rig.peer.import(&wrong), Error::BadDescriptor { .. });
    }
}
