//! Words that both ranks map: a memfd, passed over an abstract socket, so nothing is left behind.

use std::fs::File;
use std::io::{ErrorKind, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::slice;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, bail, ensure};
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg,
};
use nix::unistd::{close, geteuid};

use super::plan::WORD;
use super::ranks::Ranks;

pub struct SharedWords {
    pages: MmapRaw,
    /// It hangs up when the other rank ends.
    socket: UnixStream,
}

impl SharedWords {
    /// `count` zeroed words, or `None` if the ranks are on different hosts.
    pub fn new(ranks: &mut Ranks<'_>, count: usize) -> Result<Option<Self>> {
        let Some(socket) = meet(ranks)? else { return Ok(None) };
        let pages = if ranks.me() == 0 { offer(&socket, count * WORD)? } else { take(&socket)? };
        socket.set_nonblocking(true)?;
        Ok(Some(Self { pages, socket }))
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned and mapped while `self` lives. Only the two ranks have the
        // file, and they neither shrink it nor touch it but through these atomics.
        unsafe { slice::from_raw_parts(self.pages.as_ptr().cast(), self.pages.len() / WORD) }
    }

    pub fn is_still_shared(&self) -> bool {
        (&self.socket).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Connects the ranks. Another host knows nothing of an abstract name, and refuses it.
fn meet(ranks: &mut Ranks<'_>) -> Result<Option<UnixStream>> {
    let address = |key| SocketAddr::from_abstract_name(format!("udma-perf-{}", hex::encode(key)));
    let key = getrandom::u64()?.to_le_bytes();
    let socket = if ranks.me() == 0 {
        let listener = UnixListener::bind_addr(&address(key)?)?;
        ranks.trade(key)?;
        (ranks.trade([0])? == [1]).then(|| listener.accept()).transpose()?.map(|(socket, _)| socket)
    } else {
        let socket = match UnixStream::connect_addr(&address(ranks.trade(key)?)?) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => None,
            result => Some(result?),
        };
        ranks.trade([socket.is_some().into()])?;
        socket
    };
    if let Some(socket) = &socket {
        let user = getsockopt(socket, PeerCredentials)?.uid();
        ensure!(user == geteuid().as_raw(), "user {user} connected; run both ranks as one user");
    }
    Ok(socket)
}

fn offer(socket: &UnixStream, len: usize) -> Result<MmapRaw> {
    let file = File::from(memfd_create("udma-perf", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(len as u64)?;
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd()])];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None)?;
    Ok(MmapOptions::new().map_raw(&file)?)
}

fn take(socket: &UnixStream) -> Result<MmapRaw> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::empty())?;
    let Some(ControlMessageOwned::ScmRights(files)) = message.cmsgs()?.next() else {
        bail!("rank 0 has gone");
    };
    let pages = MmapOptions::new().map_raw(files[0]);
    files.into_iter().try_for_each(close)?;
    Ok(pages?)
}
