//! This process's membership of its job, and the ways in which it ends.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{process, ptr};

use parking_lot::Mutex;
use udma::job::{Job, JobError};

use crate::call::Call;
use crate::runtime::Runtime;
use crate::setup;

/// Kept apart from the runtime, so that any thread can abort while another is in a barrier.
static JOB: Mutex<Option<Job>> = Mutex::new(None);
static PE: OnceLock<usize> = OnceLock::new();
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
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
    if Runtime::current().is_some() {
        // SAFETY: a forked child has one thread, which is in no call.
        std::mem::forget(unsafe { Runtime::take("a forked child is no PE; call from its parent") });
    }
}

/// Joins the launcher's job, and returns one that borrows its exchange.
pub fn join() -> Result<Job, JobError> {
    let job = Job::from_env()?;
    let (rank, size) = (*PE.get_or_init(|| job.rank()), job.size());
    if size > 1 {
        // PEs share their output, and one may be ended at any time by another.
        // SAFETY: the C library owns the stream and its buffer.
        unsafe {
            libc::fflush(stdout);
            libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
    *JOB.lock() = Some(job);
    Job::with_all_gather(rank, size, |mine, all| {
        all.copy_from_slice(&JOB.lock().as_mut().ok_or("the job has ended")?.all_gather(mine)?);
        Ok(())
    })
}

/// Tells the launcher that this PE has finished properly.
pub fn leave() {
    JOB.lock().take();
}

pub fn pe() -> Option<usize> {
    PE.get().copied()
}

/// Writes out all of C's streams.
pub fn flush() {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends every PE with `status`.
pub fn end_job(status: u8) -> ! {
    IS_ABORTING.store(true, Ordering::Relaxed);
    flush();
    let job = JOB.lock().take();
    job.map_or_else(|| process::exit(status.into()), |job| job.abort(status))
}
