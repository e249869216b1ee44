//! For tests that change, fork or count what belongs to a whole process.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Gid, Uid, fork, setgid, setuid};
use udma::device::soft::Config;

use crate::child::{Child, in_child};
use crate::setups::each_device;

/// Runs `test` in a process of its own for each device.
pub fn alone(test: impl FnOnce(&Config)) {
    in_child(test);
    each_device(|config| Child::start(config, None).join());
}

/// Runs `part` on a forked child's copy of `state`, and returns the parent's once the child has
/// succeeded. Only for a test that is [`alone`].
#[expect(unsafe_code, reason = "forking")]
pub fn forked<T>(state: T, part: impl FnOnce(T)) -> T {
    // SAFETY: the only other threads are the harness's, which waits, and the devices'.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            let outcome = catch_unwind(AssertUnwindSafe(|| part(state)));
            // SAFETY: this ends the child without returning into its parent's test.
            unsafe { nix::libc::_exit(outcome.is_err().into()) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            state
        }
    }
}

pub fn become_nobody() {
    const NOBODY: u32 = 65534;
    setgid(Gid::from_raw(NOBODY)).and(setuid(Uid::from_raw(NOBODY))).expect("this needs root");
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}
