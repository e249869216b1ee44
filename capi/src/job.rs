//! Jobs: under a launcher, or over the caller's own all-gather.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use udma::job::Job;

use crate::boundary::{answer, array, call, end, input};
use crate::error::{Failed, Result, udma_result};

/// This process's place among the ranks of a job.
pub struct udma_job(pub(crate) Job);

/// Acts as MPI_Allgather on bytes: fills `all` with every rank's `len` bytes of `mine`, in rank
/// order, and returns 0, or else any other number. It runs on the thread of the call that needs it,
/// and must return: no exception or longjmp may leave it.
pub type udma_all_gather_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        mine: *const c_void,
        len: usize,
        all: *mut c_void,
    ) -> c_int,
>;

/// Joins the job that a PMI-1 launcher started, or makes a job of one rank if none did. A process
/// can join its launcher's job once.
#[unsafe(no_mangle)]
pub extern "C" fn udma_job_from_env(out: Option<&mut MaybeUninit<Box<udma_job>>>) -> udma_result {
    answer(out, || Ok(Box::new(udma_job(Job::from_env()?))))
}

/// Makes a job of this process alone, whatever the environment says.
#[unsafe(no_mangle)]
pub extern "C" fn udma_job_solo(out: Option<&mut MaybeUninit<Box<udma_job>>>) -> udma_result {
    answer(out, || Ok(Box::new(udma_job(Job::solo()))))
}

/// Makes a job whose ranks already have a way to talk, such as MPI. `user` may be null, and is
/// passed to `all_gather` for as long as the job lasts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_job_with_all_gather(
    rank: usize,
    size: usize,
    all_gather: udma_all_gather_fn,
    user: *mut c_void,
    out: Option<&mut MaybeUninit<Box<udma_job>>>,
) -> udma_result {
    answer(out, || {
        given!(all_gather);
        // As a number it can follow the job to another thread.
        let user = user.expose_provenance();
        let job = Job::with_all_gather(rank, size, move |mine, all| {
            let user = std::ptr::with_exposed_provenance_mut(user);
            // SAFETY: the job sizes `all` for every rank's `mine`, as the callback expects.
            match unsafe {
                all_gather(user, mine.as_ptr().cast(), mine.len(), all.as_mut_ptr().cast())
            } {
                0 => Ok(()),
                code => Err(format!("it returned {code}").into()),
            }
        })?;
        Ok(Box::new(udma_job(job)))
    })
}

/// This process's number, and how many ranks the job has.
#[unsafe(no_mangle)]
pub extern "C" fn udma_job_rank(
    job: Option<&udma_job>,
    rank: Option<&mut MaybeUninit<usize>>,
    size: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    call(|| {
        given!(job, rank, size);
        rank.write(job.0.rank());
        size.write(job.0.size());
        Ok(())
    })
}

/// Waits for every rank to call this, and fills `all` with their `len` bytes each, in rank order.
/// `mine` may lie within `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_job_all_gather(
    job: Option<&mut udma_job>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
) -> udma_result {
    call(|| {
        given!(job);
        // SAFETY: the header's contract.
        unsafe { all_gather(&mut job.0, mine, len, all) }
    })
}

/// # Safety
///
/// `mine` must hold `len` bytes, and `all` have room for as many from every rank.
pub(crate) unsafe fn all_gather(
    job: &mut Job,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
) -> Result {
    let mut all = array("all", all.cast::<u8>(), len.saturating_mul(job.size()))?;
    // SAFETY: the caller's promise.
    let records = job.all_gather(unsafe { input("mine", mine.cast(), len) }?)?;
    // SAFETY: the caller's promise, and `mine` is no longer borrowed.
    unsafe { all.as_mut() }.copy_from_slice(&records);
    Ok(())
}

/// Asks the launcher to end every rank with `status`, 0 to 255, and exits with it. With no launcher
/// only this process exits. It returns only to refuse its arguments.
#[unsafe(no_mangle)]
pub extern "C" fn udma_job_abort(job: Option<&udma_job>, status: c_int) -> udma_result {
    call(|| {
        given!(job);
        abort(&job.0, status)
    })
}

pub(crate) fn abort(job: &Job, status: c_int) -> Result {
    job.abort(status.try_into().map_err(|_| {
        Failed::invalid(format_args!("{status} is not an exit status; use 0 to 255"))
    })?)
}

/// Ends a job's handle, and tells the launcher that this rank finished properly.
#[unsafe(no_mangle)]
pub extern "C" fn udma_job_close(job: Option<Box<udma_job>>) -> udma_result {
    end(job)
}
