//! This process's membership of its job, and the ways in which it ends.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{process, ptr};

use parking_lot::Mutex;
use udma::job::Job;

use crate::call::Call;
use crate::runtime::Runtime;
use crate::{output, setup};

/// Kept apart from the runtime, so that any thread can abort while another is in a barrier.
static JOB: Mutex<Option<Job>> = Mutex::new(None);
static PE: OnceLock<usize> = OnceLock::new();
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Registering at load makes the handler run after all of the program's, which may still
/// communicate.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe {
            on_exit(at_exit, ptr::null_mut());
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
    register
};

/// A PE that fails must not wait for the others: its status ends the job.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && !IS_ABORTING.load(Ordering::Relaxed) {
        setup::finalize(Call::new(c"exit"));
    }
}

extern "C" fn in_child() {
    output::unprotect();
    if Runtime::current().is_some() {
        // SAFETY: a forked child has one thread, which is in no call.
        std::mem::forget(unsafe { Runtime::take("a forked child is no PE; call from its parent") });
    }
}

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

/// Ends every PE with `status`.
pub fn end_job(status: u8) -> ! {
    IS_ABORTING.store(true, Ordering::Relaxed);
    output::flush();
    let job = JOB.lock().take();
    job.map_or_else(|| process::exit(status.into()), |job| job.abort(status))
}
