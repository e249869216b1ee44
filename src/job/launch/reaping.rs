//! The calls about ended children that nix has no safe form of.

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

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

/// Reaps one child that has ended, if any has, and gives its raw status.
///
/// nix's `waitpid` loses the status of a child that a real-time signal killed.
pub(super) fn reap_child() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for the one write.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) })?;
    Ok((pid != 0).then_some((Pid::from_raw(pid), status)))
}
