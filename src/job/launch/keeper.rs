//! The process between the launcher and a rank, which ends the rank and all that it started.
//!
//! A process group would do that job only while the launcher lives, and would cut the ranks off
//! from the terminal and its keys. A keeper instead adopts every orphan below it, outlives a killed
//! launcher, and leaves the ranks in the launcher's group.
//!
//! This code runs in a fork of a process that may have had threads, with all signals blocked.
//! **It must not allocate, lock or panic.**

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::fcntl::{OFlag, open};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, alarm, read, write};

use super::reaping;

/// What tells a keeper that the job is over.
pub(super) const END: Signal = Signal::SIGTERM;
/// How long a process gets to end by itself.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Writes the wait status of `rank` to `report`, and returns once no process is left below.
pub(super) fn keep(rank: Pid, report: BorrowedFd<'_>) {
    // Killing the launcher by name must spare those that clean up after it.
    let _ = prctl::set_name(c"rank-keeper");
    let awaited = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGALRM, END]);
    let mut ending = false;
    // After Ctrl-C or a success, processes are likely to be tidying up, so they get no SIGTERM.
    let mut leaving_unasked = false;
    let mut weapon = None;

    while let Ok(signal) = awaited.wait() {
        match signal {
            Signal::SIGINT => leaving_unasked = true,
            END if !ending => {
                ending = true;
                weapon = (!leaving_unasked).then_some(Signal::SIGTERM);
                alarm::set(GRACE.as_secs() as u32);
            }
            Signal::SIGALRM if ending => weapon = Some(Signal::SIGKILL),
            _ => {}
        }
        loop {
            match reaping::reap_child() {
                Ok(Some((pid, status))) if pid == rank => {
                    leaving_unasked |= status == 0;
                    // It fails only if the launcher has gone.
                    let _ = write(report, &status.to_ne_bytes());
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
        // Each death hands us the children of the dead, and wakes us for another sweep.
        if let Some(weapon) = weapon
            && !signal_children(rank, weapon)
            && weapon == Signal::SIGKILL
        {
            return;
        }
    }
}

/// Whether any child could be signalled. Without `/proc`, only the rank is known.
fn signal_children(rank: Pid, signal: Signal) -> bool {
    let mut reached = signal_child(rank, signal);
    let Ok(list) = open(c"/proc/thread-self/children", OFlag::O_RDONLY, Mode::empty()) else {
        return reached;
    };
    let (mut buffer, mut pid) = ([0; 512], 0_i32);
    while let Ok(len @ 1..) = read(&list, &mut buffer) {
        for &byte in buffer.iter().take(len) {
            if byte.is_ascii_digit() {
                pid = pid.saturating_mul(10).saturating_add((byte - b'0').into());
            } else {
                let child = Pid::from_raw(std::mem::take(&mut pid));
                reached |= child != rank && signal_child(child, signal);
            }
        }
    }
    reached
}

/// Signals `pid` only if it is an unreaped child of ours, whose number no other process can have.
fn signal_child(pid: Pid, signal: Signal) -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(pid), peek).is_ok() && kill(pid, signal).is_ok()
}
