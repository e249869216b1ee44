//! What the device refuses: each with the hardware's status, and with no memory touched.

use std::time::{Duration, Instant};

use udma::Status::{LocalAccess, RemoteAccessAbort, RnrRetryExceeded, Success, UnsupportedOpcode};
use udma::sqe::{Element, Id, Operator, Reduce, Request, Sge, Token};
use udma::{
    Access, Device, Error, Protection, QueueAddress, RemoteSegment, Rights, SegmentDescriptor, Work,
};

use crate::rig::{Kind, LONG, Memory, Rig, body, each_memory, each_rig, queue};
use crate::setups::each_device;

const OLD: [u8; 32] = [0x11; 32];
const LOCAL: [u8; 16] = [0x22; 16];

fn expose(rig: &Rig, kind: Kind, rights: Rights) -> (Memory, RemoteSegment) {
    let access = Access { rights, protection: Protection::Chosen(Token(5)) };
    let (memory, remote) = rig.expose_with(kind, 32, access);
    memory.write(0, &OLD).unwrap();
    (memory, remote)
}

/// Tries each use of the bytes at `offset` of `remote` that needs more than the rights `granted`.
/// None may change them, the local buffer, or a good segment that the request also names.
fn assert_refused(rig: &mut Rig, remote: &RemoteSegment, offset: usize, granted: Rights) {
    let (bystander, good) = expose(rig, Kind::Allocated, Rights::All);
    let (at, good, local) = (remote.at(offset), good.at(0), || rig.near.holding(&LOCAL));
    let sum = Reduce { element: Element::U8, operator: Operator::Add };
    let word = remote.at(offset.next_multiple_of(16));
    let works = [
        (Rights::Read, Work::get(local(), at)),
        (Rights::Read, Work::get(local(), at).reduce(sum)),
        (Rights::ReadWrite, Work::put(local(), at)),
        (Rights::ReadWrite, Work::put(&LOCAL, at).unsignalled()),
        (Rights::ReadWrite, Work::put(local(), at).reduce(sum)),
        (Rights::ReadWrite, Work::put_imm(local(), at, &rig.peer, 1)),
        (Rights::ReadWrite, Work::put_signal(local(), at, good, 1)),
        (Rights::ReadWrite, Work::put_signal(local(), good, word, 1)),
        (Rights::ReadWrite, Work::put_add(local(), at, good, 1)),
        (Rights::All, Work::put_add(local(), good, word, 1)),
        (Rights::All, Work::fetch_add(local(), word, 1_u64)),
        (Rights::All, Work::compare_swap(local(), word, 0x1111_1111, 0_u32)),
    ];
    rig.far.offer(0, 8);
    for (_, work) in works.into_iter().filter(|(needs, _)| *needs > granted) {
        let done = rig.near.run(work);
        assert_eq!(done.status, RemoteAccessAbort, "{}", done.opcode);
        assert!(done.buffer.is_none_or(|buffer| *buffer == LOCAL));
    }
    assert_eq!(bystander.to_vec(), OLD);
    assert!(rig.far.pair.poll_message().unwrap().is_none());
    assert_eq!(
        rig.near.ok(Work::get(rig.near.holding(&[0; 32]), good)),
        OLD,
        "the queue still works"
    );
}

#[test]
fn a_wrong_token_id_or_range() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = expose(&rig, kind, Rights::All);
        // The right way is used first, so that nothing remembered of it may let a wrong one in.
        rig.near.ok(Work::put(&OLD, remote.at(0)));
        let right = memory.descriptor;
        for (wrong, offset) in [
            (SegmentDescriptor { token: Some(Token(4)), ..right }, 0),
            (SegmentDescriptor { token: None, ..right }, 0),
            (SegmentDescriptor { id: Id::MAX, ..right }, 0),
            (SegmentDescriptor { len: 64, ..right }, 17),
            (SegmentDescriptor { addr: right.addr - 16, ..right }, 0),
            (SegmentDescriptor { addr: u64::MAX - 31, len: 31, ..right }, 0),
        ] {
            let remote = rig.peer.import(&wrong).unwrap();
            assert_refused(&mut rig, &remote, offset, Rights::Local);
            assert_eq!(memory.to_vec(), OLD);
        }
    });
}

#[test]
fn a_missing_right() {
    each_memory(|mut rig, kind| {
        for rights in [Rights::Local, Rights::Read, Rights::ReadWrite] {
            let (memory, _) = expose(&rig, kind, rights);
            let boast = SegmentDescriptor { rights: Rights::All, ..memory.descriptor };
            let remote = rig.peer.import(&boast).unwrap();
            assert_refused(&mut rig, &remote, 0, rights);
            assert_eq!(memory.to_vec(), OLD);
            assert_eq!(rig.near.pair.get(&mut [0], remote.at(0)).is_ok(), rights >= Rights::Read);
            assert_eq!(rig.near.pair.put(&[0], remote.at(0)).is_ok(), rights >= Rights::ReadWrite);
        }
    });
}

#[test]
fn a_released_segment() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = expose(&rig, kind, Rights::All);
        rig.near.ok(Work::put(&OLD, remote.at(0)));
        drop(memory);
        // It may well have the same address, and it has the same token.
        let (successor, _) = expose(&rig, kind, Rights::All);
        assert_refused(&mut rig, &remote, 0, Rights::Local);
        assert_eq!(successor.to_vec(), OLD);
    });
}

#[test]
fn an_open_segment_needs_no_token() {
    each_memory(|mut rig, kind| {
        let open = Access { rights: Rights::All, protection: Protection::Open };
        let (memory, remote) = rig.expose_with(kind, 16, open);
        rig.near.ok(Work::put_add(&[1], remote.at(0), remote.at(8), 2));
        assert_eq!((memory.descriptor.token, memory.word(0), memory.word(8)), (None, 1, 2));
        // Any token opens it, and one does not hide the next.
        for token in [7, 8, 7] {
            let descriptor = SegmentDescriptor { token: Some(Token(token)), ..memory.descriptor };
            let other = rig.peer.import(&descriptor).unwrap();
            rig.near.ok(Work::put_signal(&[3], other.at(0), remote.at(8), token.into()));
            assert_eq!((memory.word(0), memory.word(8)), (3, token.into()));
        }
    });
}

#[test]
fn a_wrong_or_destroyed_queue() {
    each_rig(|mut rig| {
        let (memory, remote) = expose(&rig, Kind::Allocated, Rights::All);
        let (right, mut gone) =
            (rig.far.pair.address(), rig.far.device.queue_pair(&queue()).unwrap());
        gone.post_receive(0, rig.far.holding(&LOCAL)).unwrap();
        rig.near.ok(Work::send(b"", &rig.near.device.connect(&gone.address()).unwrap()));
        let wrong = [
            QueueAddress { token: None, ..right },
            QueueAddress { id: Id::MAX, ..right },
            gone.address(),
        ];
        drop(gone);
        rig.far.offer(0, 16);
        for peer in wrong.map(|address| rig.near.device.connect(&address).unwrap()) {
            for work in [Work::send(&LOCAL, &peer), Work::put_imm(&LOCAL, remote.at(0), &peer, 1)] {
                assert_eq!(rig.near.run(work).status, RemoteAccessAbort);
            }
        }
        assert!(rig.far.pair.poll_message().unwrap().is_none() && memory.to_vec() == OLD);
    });
}

#[test]
fn reduce_equal_is_an_unsupported_opcode() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = expose(&rig, kind, Rights::All);
        let equal = Reduce { element: Element::U32, operator: Operator::Equal };
        for make in [Work::put, Work::get] {
            let done = rig.near.run(make(rig.near.holding(&LOCAL), remote.at(0)).reduce(equal));
            assert_eq!((done.status, &*done.buffer.unwrap()), (UnsupportedOpcode, &LOCAL[..]));
        }
        assert_eq!(memory.to_vec(), OLD);
    });
}

#[test]
#[expect(unsafe_code, reason = "only a raw post names unregistered memory")]
fn unregistered_local_memory_where_the_device_needs_registration() {
    each_rig(|mut rig| {
        let (_memory, remote) = expose(&rig, Kind::Allocated, Rights::All);
        let mut local = [0; 32];
        let sges = [Sge::of(&raw mut local[..]).unwrap()];
        let read = Request::read(remote.target(), remote.addr(), &sges);
        // SAFETY: the array is left alone until the read ends, and this device checks registration.
        unsafe { rig.near.pair.post_raw(0, read) }.unwrap();
        let status = rig.near.pair.wait(LONG).unwrap().status;
        let takes_any = rig.near.device.info().takes_any_memory;
        assert_eq!(
            (status, local),
            if takes_any { (Success, OLD) } else { (LocalAccess, [0; 32]) }
        );
    });
}

#[test]
fn a_receive_still_missing_after_a_second() {
    each_device(|config| {
        let mut rig = Rig::new(config);
        let (memory, remote) = expose(&rig, Kind::Allocated, Rights::All);
        let start = Instant::now();
        for _ in 0..15 {
            rig.near.pair.post(Work::send(b"lost", &rig.peer).unsignalled()).unwrap();
            rig.near.pair.post(Work::put_imm(&LOCAL, remote.at(0), &rig.peer, 1)).unwrap();
        }
        (0..30)
            .for_each(|_| assert_eq!(rig.near.pair.wait(LONG).unwrap().status, RnrRetryExceeded));
        assert!((Duration::from_secs(1)..LONG).contains(&start.elapsed()), "not a second each");
        assert_eq!(memory.to_vec(), OLD);

        rig.far.offer(0, 8);
        rig.near.ok(Work::send(b"found", &rig.peer));
        assert_eq!(body(&rig.far.message()), b"found");
    });
}

#[test]
fn one_request_cannot_name_two_peers() {
    each_rig(|mut rig| {
        let (_memory, remote) = expose(&rig, Kind::Allocated, Rights::All);
        let own = Memory::new(&rig.near.device, Kind::Allocated, 16, Rights::All);
        let (us, ours) = rig.near.card(&own).reach(&rig.near.device);
        for work in [
            Work::put_signal(b"", remote.at(0), ours.at(0), 1),
            Work::put_imm(b"", remote.at(0), &us, 1),
            Work::send_invalidate(b"", &rig.peer, &ours),
        ] {
            assert_err!(rig.near.pair.post(work), Error::TwoPeers { .. });
        }
    });
}

#[test]
fn an_unknown_device_name() {
    assert_err!(Device::open("soft:asink"), Error::BadDevice { .. });
    assert_eq!(Device::open(" Soft:Async\r\n").unwrap().info().name, "soft:async");
}
