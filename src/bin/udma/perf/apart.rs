//! Keeps the ranks off each other's cores.
//!
//! Left alone, the scheduler may leave two ranks that yield to each other on one core for a whole
//! row, which then measures context switches.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Holds this thread to half of its cores, until it is dropped.
pub struct Apart {
    allowed: CpuSet,
}

impl Apart {
    /// `None` if that half is empty, or the system refuses.
    pub fn new(rank: usize) -> Option<Self> {
        let allowed = sched_getaffinity(THIS_THREAD).ok()?;
        let mut half = CpuSet::new();
        let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        cores.skip(rank).step_by(2).try_for_each(|core| half.set(core)).ok()?;
        sched_setaffinity(THIS_THREAD, &half).ok().map(|()| Self { allowed })
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        // If this fails, the rank still has cores to run on.
        let _ = sched_setaffinity(THIS_THREAD, &self.allowed);
    }
}
