//! The fork that puts a keeper between the launcher and a rank.

use std::io::PipeWriter;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::{ForkResult, Pid, dup2_stdin, fork, getpid, getppid};

use super::keeper;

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
