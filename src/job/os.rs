//! All of this layer's `unsafe`: a descriptor taken across `exec`, and a rank forked off its keeper.

use std::io::{self, PipeWriter};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::unistd::{ForkResult, Pid, dup2_stdin, fork, getpid, getppid};

use super::launch::keeper;

/// A private copy of the stream socket that this process inherited as `fd`.
///
/// The number comes from the environment and may be stale, so it is never owned or closed. It is
/// only marked close-on-exec, which hides it from children and makes a second call fail.
pub(super) fn take_inherited_socket(fd: RawFd) -> io::Result<OwnedFd> {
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

/// Whether the kernel reaps this process's children unasked. The standard library would then panic
/// on a program that cannot start, and a keeper's number could pass to another process unseen.
pub(super) fn ignores_children() -> bool {
    // SAFETY: zeros are a valid action, and with no new one the call only fills it in.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &raw mut action);
        action
    };
    action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0
}

/// Makes the child of `command` a keeper, whose own child runs the program and inherits `socket`.
///
/// The keeper writes to `report`, and is told to end when the thread that spawned it does.
pub(super) fn run_under_keeper(command: &mut Command, socket: OwnedFd, report: PipeWriter) {
    let launcher = getpid();
    let split = move || {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        follow_parent(launcher, keeper::END)?;
        prctl::set_child_subreaper(true)?;
        // SAFETY: the default action runs no code. It replaces any handler of the launcher's.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let keeper = getpid();
        // SAFETY: this process has one thread, and both sides keep to the promise below.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            become_keeper(child, &report);
        }
        follow_parent(keeper, Signal::SIGKILL)?;
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `split` and `keeper::keep` only make system calls: they do not allocate, lock or
    // panic, so they need nothing that another thread held when this process forked.
    unsafe { command.pre_exec(split) };
}

/// Arranges to get `signal` when `parent` ends, and fails if it already has.
fn follow_parent(parent: Pid, signal: Signal) -> nix::Result<()> {
    prctl::set_pdeathsig(signal)?;
    if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH) }
}

/// A keeper never calls `exec`, so it closes by hand what it must not hold open for the launcher.
fn become_keeper(rank: Pid, report: &PipeWriter) -> ! {
    let moved = dup2_stdin(report);
    // SAFETY: this function never returns, so no owner of a closed descriptor runs again, and
    // descriptor 0 stays open until `_exit`.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            // Linux before 5.9.
            for fd in 1..getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft) {
                libc::close(fd as RawFd);
            }
        }
        if moved.is_ok() {
            keeper::keep(rank, BorrowedFd::borrow_raw(0));
        }
        libc::_exit(1)
    }
}

/// Reaps one child that has ended, if any has, and gives its raw status.
///
/// nix's `waitpid` loses the status of a child that a real-time signal killed.
pub(super) fn reap_child() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for the one write.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) })?;
    Ok((pid != 0).then_some((Pid::from_raw(pid), status)))
}
