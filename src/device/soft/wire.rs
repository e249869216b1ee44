//! What devices ask of each other, over a Unix socket that only the same user may use.
//!
//! A line carries one question at a time, so it never fills up, and its server keeps no state.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc::{SCM_RIGHTS, SOL_SOCKET};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, sockopt,
};
use nix::unistd::geteuid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::action::Action;
use crate::cq::Status;
use crate::provider::DeviceId;
use crate::sqe::layout::KeyWord;
use crate::sqe::{Eid, Element, Key, Operator, Reduce};

/// The most data in one question or answer.
pub(super) const MAX_DATA: usize = 64 << 10;

/// The most descriptors that Linux passes at once, so that none sent to us goes unclosed.
const MAX_DESCRIPTORS: usize = 253;

/// The most callers of other users that are turned away before the device sees to its other work.
const MAX_STRANGERS: usize = 64;

/// The one control message that a line can get. It is read here because `nix` yields nothing from
/// one that was cut short, which would leave the descriptors that did arrive open for ever.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Passed {
    len: usize,
    kind: [i32; 2],
    fds: [RawFd; MAX_DESCRIPTORS.next_multiple_of(2)],
}

/// A question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ask {
    /// The file of a segment.
    Segment(Key),
    /// The inbox of a queue, a new channel to it, and its event descriptor if it has one.
    Channel(Key),
    /// A port is to go down or come up.
    Port { eid: Eid, up: bool },
    /// An access to memory that is registered in place. A source follows as data.
    Access { key: Key, addr: u64, len: u32, action: Action },
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RawAsk {
    operands: [u128; 2],
    key: KeyWord,
    addr: u64,
    len: u64,
    kind: u64,
}

impl From<Ask> for RawAsk {
    fn from(ask: Ask) -> Self {
        let (kind, key, addr, len, operands) = match ask {
            Ask::Segment(key) => (1, key, 0, 0, [0; 2]),
            Ask::Channel(key) => (2, key, 0, 0, [0; 2]),
            Ask::Port { eid, up } => (8, Key::default(), 0, 0, [eid.0, up.into()]),
            Ask::Access { key, addr, len, action } => {
                let (kind, operands) = match action {
                    Action::Write => (3, [0; 2]),
                    Action::Read => (4, [0; 2]),
                    Action::Reduce(how) => (5, [how.element as u128, how.operator as u128]),
                    Action::CompareSwap { compare, swap } => (6, [compare, swap]),
                    Action::FetchAdd(add) => (7, [add.into(), 0]),
                };
                (kind, key, addr, len, operands)
            }
        };
        Self { operands, key: key.into(), addr, len: len.into(), kind }
    }
}

impl RawAsk {
    pub(super) fn parse(&self) -> Option<Ask> {
        let (key, [first, second]) = (self.key.into(), self.operands);
        let action = match self.kind {
            1 => return Some(Ask::Segment(key)),
            2 => return Some(Ask::Channel(key)),
            8 => return Some(Ask::Port { eid: Eid(first), up: second != 0 }),
            3 => Action::Write,
            4 => Action::Read,
            5 => Action::Reduce(Reduce {
                element: Element::from_repr(first.try_into().ok()?)?,
                operator: Operator::from_repr(second.try_into().ok()?)?,
            }),
            6 => Action::CompareSwap { compare: first, swap: second },
            7 => Action::FetchAdd(first.try_into().ok()?),
            _ => return None,
        };
        (self.len <= MAX_DATA as u64).then_some(Ask::Access {
            key,
            addr: self.addr,
            len: self.len as u32,
            action,
        })
    }
}

/// An answer. The result of an access follows as data.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Answer {
    /// The address of a segment.
    pub(super) addr: u64,
    /// The length of a segment, or the depth of an inbox.
    pub(super) len: u64,
    /// The number of a channel.
    pub(super) channel: u32,
    /// The rights to a segment.
    pub(super) rights: u8,
    /// Whether any token opens a segment.
    pub(super) open: u8,
    status: [u8; 2],
}

impl Answer {
    pub(super) fn failure(status: Status) -> Self {
        Self { status: status.codes().into(), ..Self::default() }
    }

    pub(super) fn check(self) -> Result<Self, Status> {
        match Status::from_codes(self.status[0], self.status[1]) {
            Status::Success => Ok(self),
            Status::Invalid { .. } => Err(Status::RemoteUnsupportedRequest),
            status => Err(status),
        }
    }
}

/// A question or answer as it arrived.
pub(super) struct Parcel<T> {
    pub(super) head: T,
    /// The bytes of data.
    pub(super) len: usize,
    pub(super) fds: Vec<OwnedFd>,
}

/// One end of a connection. It never blocks.
#[derive(Debug)]
pub(super) struct Line(OwnedFd);

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// A socket, and a device's abstract name, which leaves nothing in the file system.
fn socket_for(device: DeviceId) -> nix::Result<(OwnedFd, UnixAddr)> {
    let socket = socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None)?;
    Ok((socket, UnixAddr::new_abstract(format!("udma-soft-1-{device}").as_bytes())?))
}

impl Line {
    /// Connects without waiting for the peer to run.
    pub(super) fn connect(device: DeviceId) -> io::Result<Self> {
        let (socket, address) = socket_for(device)?;
        socket::connect(socket.as_raw_fd(), &address)?;
        Self::of_our_user(socket)
    }

    fn of_our_user(socket: OwnedFd) -> io::Result<Self> {
        match socket::getsockopt(&socket, sockopt::PeerCredentials)?.uid() == geteuid().as_raw() {
            true => Ok(Self(socket)),
            false => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"))
            }
        }
    }

    /// A descriptor that becomes readable when the other end's process exits, if the kernel has one.
    /// The line alone would not tell, while a forked child holds a copy of the other end.
    pub(super) fn process(&self) -> Option<OwnedFd> {
        let pid = socket::getsockopt(&self.0, sockopt::PeerCredentials).ok()?.pid();
        // SAFETY: `pidfd_open` takes no pointers.
        let fd =
            Errno::result(unsafe { nix::libc::syscall(nix::libc::SYS_pidfd_open, pid, 0) }).ok()?;
        // SAFETY: the descriptor is new, so it is ours alone.
        Some(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
    }

    pub(super) fn send(
        &self,
        head: &(impl IntoBytes + Immutable),
        data: &[u8],
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = (!fds.is_empty()).then_some(ControlMessage::ScmRights(&fds));
        let parts = [IoSlice::new(head.as_bytes()), IoSlice::new(data)];
        socket::sendmsg::<()>(
            self.0.as_raw_fd(),
            &parts,
            rights.as_slice(),
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    /// The next parcel, if one is there. A hang-up, or a parcel of the wrong size, is an error.
    pub(super) fn receive<T: FromBytes + IntoBytes>(
        &self,
        data: &mut [u8],
    ) -> io::Result<Option<Parcel<T>>> {
        let mut head = T::new_zeroed();
        let mut parts = [IoSliceMut::new(head.as_mut_bytes()), IoSliceMut::new(data)];
        let mut passed = Passed::new_zeroed();
        let (control, flags) = (Some(passed.as_mut_bytes()), MsgFlags::MSG_CMSG_CLOEXEC);
        let (bytes, flags) =
            match socket::recvmsg::<()>(self.0.as_raw_fd(), &mut parts, control, flags) {
                Err(Errno::EAGAIN) => return Ok(None),
                other => other.map(|message| (message.bytes, message.flags))?,
            };
        let count = passed.len.saturating_sub(offset_of!(Passed, fds)) / size_of::<RawFd>();
        let raw = passed.fds.iter().take(count).filter(|_| passed.kind == [SOL_SOCKET, SCM_RIGHTS]);
        // SAFETY: the kernel has just made these descriptors for us.
        let fds = raw.map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
        // With room for every descriptor, they are cut short only at the limit on open files.
        if flags.contains(MsgFlags::MSG_CTRUNC) {
            return Err(Errno::EMFILE.into());
        }
        match bytes.checked_sub(size_of::<T>()) {
            Some(len) if !flags.contains(MsgFlags::MSG_TRUNC) => {
                Ok(Some(Parcel { head, len, fds }))
            }
            _ => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The socket at which a device is found.
pub(super) struct Listener(OwnedFd);

impl Listener {
    pub(super) fn bind(device: DeviceId) -> io::Result<Self> {
        let (socket, address) = socket_for(device)?;
        socket::bind(socket.as_raw_fd(), &address)?;
        socket::listen(&socket, Backlog::MAXCONN)?;
        Ok(Self(socket))
    }

    /// The next caller of our own user, if one is waiting. Others are hung up on. After an error,
    /// callers may still be waiting.
    pub(super) fn accept(&self) -> io::Result<Option<Line>> {
        for _ in 0..MAX_STRANGERS {
            let fd = match socket::accept4(&self.0, FLAGS) {
                Err(Errno::EAGAIN) => return Ok(None),
                other => other?,
            };
            if let Ok(line) = Line::of_our_user(fd) {
                return Ok(Some(line));
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
