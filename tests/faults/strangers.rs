//! Junk, wrong tokens and other users at the socket of a device that the test has opened.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, connect, recvmsg,
    sendmsg, socket,
};
use udma::sqe::layout::KeyWord;
use udma::sqe::{Key, Token};
use udma::{Device, Error, Rights, SegmentDescriptor};
use zerocopy::IntoBytes;

use crate::child::{Child, in_child, parents_card};
use crate::process::{alone, become_nobody, descriptors};
use crate::rig::{KINDS, Kind, Memory, Rig, eventually, noise};
use crate::setups::each_device;

/// The bytes of an answer that has no data.
const ANSWER: usize = 24;
/// The kind of question that asks for a segment's file.
const FILE: u64 = 1;
/// That, and those for a channel, a write, a read, a compare and swap, and an add.
const QUESTIONS: [u64; 6] = [FILE, 2, 3, 4, 6, 7];

fn dial(segment: &SegmentDescriptor) -> OwnedFd {
    let line = socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None).unwrap();
    let name = format!("udma-soft-1-{}", segment.device);
    connect(line.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes()).unwrap()).unwrap();
    line
}

/// A question about a segment's first word, with `wrong` bits in its token.
fn question(kind: u64, segment: &SegmentDescriptor, wrong: u32) -> Vec<u8> {
    let key = Key { id: segment.id, token: Token(segment.token.unwrap().0 ^ wrong) };
    let rest = [segment.addr, 8, kind];
    [&[0; 32], KeyWord::from(key).as_bytes(), rest.as_bytes()].concat()
}

/// Sends `bytes` with a descriptor. Returns the answer's length, and whether it has a descriptor.
fn ask(segment: &SegmentDescriptor, bytes: &[u8]) -> (usize, bool) {
    let (line, mut answer) = (dial(segment), [0; 256]);
    let (fd, flags) = (line.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
    let passed = [ControlMessage::ScmRights(&[2])];
    sendmsg::<()>(fd, &[IoSlice::new(bytes)], &passed, flags, None)
        .and_then(|_| {
            // With no room for descriptors, the kernel closes them and says that it did.
            let mut parts = [IoSliceMut::new(&mut answer)];
            let got = recvmsg::<()>(fd, &mut parts, None, MsgFlags::empty())?;
            Ok((got.bytes, got.flags.contains(MsgFlags::MSG_CTRUNC)))
        })
        .unwrap_or((0, false))
}

#[test]
fn junk_and_wrong_tokens_get_nothing_and_stall_no_one() {
    alone(|config| {
        let mut rig = Rig::new(config);
        for kind in KINDS {
            let (memory, remote) = rig.expose(kind, 16);
            let segment = &memory.descriptor;
            rig.near.pair.put(&[7], remote.at(0)).unwrap();
            assert_eq!(ask(segment, &question(FILE, segment, 0)), (ANSWER, true));
            let open = descriptors();

            let silent: Vec<_> = (0..50).map(|_| dial(segment)).collect();
            for len in [0, 1, 63, 64, 65, 4096, 100_000] {
                assert_eq!(ask(segment, &noise(len, len)), (0, false));
            }
            for kind in QUESTIONS {
                let bytes = [question(kind, segment, 1), vec![0xff; 8]].concat();
                assert_eq!(ask(segment, &bytes), (ANSWER, false));
            }
            let (_other, late) = rig.expose(kind, 16);
            rig.near.pair.put(&[1], late.at(0)).unwrap();
            assert_eq!(rig.near.pair.fetch_add(remote.at(0), 0_u64).unwrap(), 7);
            drop(silent);
            eventually(|| descriptors() <= open + 1);
        }
    });
}

#[test]
#[ignore = "needs root, to become another user"]
fn another_user_gets_nothing_even_with_the_token() {
    in_child(|config| {
        become_nobody();
        let card = parents_card();
        assert_err!(
            Device::soft(config.clone()).unwrap().connect(&card.0),
            Error::Unreachable { .. }
        );
        let _crowd: Vec<_> = (0..300).map(|_| dial(&card.1)).collect();
        for kind in QUESTIONS {
            let bytes = [question(kind, &card.1, 0), vec![0xff; 8]].concat();
            assert_eq!(ask(&card.1, &bytes), (0, false));
        }
    });
    each_device(|config| {
        let mut rig = Rig::new(config);
        let memory = Memory::new(&rig.far.device, Kind::InPlace, 16, Rights::All);
        Child::start(config, Some(rig.far.card(&memory))).join();
        let remote = rig.peer.import(&memory.descriptor).unwrap();
        assert_eq!(rig.near.pair.fetch_add(remote.at(0), 1_u64).unwrap(), 0);
    });
}
