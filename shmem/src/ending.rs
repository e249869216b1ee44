//! This process's membership of its job, and the ways in which it ends.

use std::error::Error;
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use udma::job::Job;

use crate::output;

/// Kept apart from the runtime, so that any thread can abort while another is in a barrier.
static JOB: Mutex<Option<Job>> = Mutex::new(None);
static PE: OnceLock<usize> = OnceLock::new();
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// Joins the launcher's job, and returns one that borrows its exchange.
pub fn join() -> Result<Job, Box<dyn Error>> {
    let job = Job::from_env()?;
    let (rank, size) = (*PE.get_or_init(|| job.rank()), job.size());
    if size > 1 {
        output::protect()?;
    }
    *JOB.lock() = Some(job);
    Ok(Job::with_all_gather(rank, size, |mine, all| {
        all.copy_from_slice(&JOB.lock().as_mut().ok_or("the job has ended")?.all_gather(mine)?);
        Ok(())
    })?)
}

/// Tells the launcher that this PE has finished properly.
pub fn leave() {
    JOB.lock().take();
}

pub fn pe() -> Option<usize> {
    PE.get().copied()
}

pub fn is_aborting() -> bool {
    IS_ABORTING.load(Ordering::Relaxed)
}

/// Ends every PE with `status`.
pub fn end_job(status: u8) -> ! {
    IS_ABORTING.store(true, Ordering::Relaxed);
    output::flush();
    let job = JOB.lock().take();
    job.map_or_else(|| process::exit(status.into()), |job| job.abort(status))
}
