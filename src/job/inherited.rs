//! Taking the launcher's socket, which reaches a rank across `exec` as a bare number.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{SockType, getsockopt, sockopt};

/// A private copy of the stream socket that this process inherited as `fd`.
///
/// The number comes from the environment and may be stale, so it is never owned or closed. It is
/// only marked close-on-exec, which hides it from children and makes a second call fail.
pub(super) fn take_socket(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: both commands take any number, touch no memory and leave `fd` as it is.
    let (flags, copy) = unsafe {
        let flags = Errno::result(libc::fcntl(fd, libc::F_GETFD))?;
        (flags, Errno::result(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?)
    };
    // SAFETY: `copy` was opened just above, and nothing else knows of it.
    let copy = unsafe { OwnedFd::from_raw_fd(copy) };
    // What came through `exec` cannot have this flag, and what Rust opens always has it.
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other("this process opened it"));
    }
    if getsockopt(&copy, sockopt::SockType)? != SockType::Stream {
        return Err(io::Error::other("it is not a stream"));
    }
    // SAFETY: it touches no memory, and the descriptor stays open for whoever else uses it.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    Ok(copy)
}
