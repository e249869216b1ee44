//! Starting and finishing.

use std::error::Error;
use std::ffi::c_int;
use std::mem;

use udma::Device;
use udma::rma::{Config, Rma};

use crate::address::Memory;
use crate::call::Call;
use crate::constants::{SHMEM_THREAD_MULTIPLE, SHMEM_THREAD_SINGLE};
use crate::runtime::{Contexts, CtxHandle, Runtime, Teams};
use crate::{context, ending, settings, statics};

pub fn init(call: Call, thread_level: c_int) {
    if Runtime::current().is_none() {
        let runtime = start(call, thread_level).unwrap_or_else(|error| call.fail(error));
        // SAFETY: by the contract this is the first call.
        unsafe { runtime.install() }
    }
}

pub unsafe fn init_thread(call: Call, requested: c_int, provided: *mut c_int) -> c_int {
    if !(SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE).contains(&requested) {
        call.fail(format_args!("{requested} is no thread level; give a SHMEM_THREAD_ constant"));
    }
    init(call, requested);
    // SAFETY: the contract.
    unsafe { call.give(provided, Runtime::get(call).thread_level) };
    0
}

fn start(call: Call, thread_level: c_int) -> Result<Runtime, Box<dyn Error>> {
    if ending::pe().is_some() {
        return Err("a process can be a PE only once; finalize after the last call".into());
    }
    udma::log_from_env();
    let (job, heap_len, device) = (ending::join()?, settings::heap_len()?, Device::open_default()?);
    if job.rank() == 0 {
        settings::announce(heap_len, &device.info().name);
    }
    let config = Config { heap_len: heap_len + Teams::SCRATCH_BYTES, ..Config::default() };
    let mut rank: Rma = Rma::new(job, &device, &config)?;
    let variables = statics::writable_pages()
        .into_iter()
        // SAFETY: the executable's data is private and stays mapped. The manual asks that no
        // thread write it during this call, and `finalize` never releases it.
        .map(|pages| unsafe { rank.adopt(pages) })
        .collect::<Result<Vec<_>, _>>()?;
    let memory = Memory::new(rank.heap(), &variables)?;
    let teams = Teams::new(&mut rank)?;
    let contexts = Contexts::new(&rank, thread_level == SHMEM_THREAD_MULTIPLE)?;
    call.debug(format_args!("{} PEs on {}, with {memory}", rank.size(), device.info().name));
    Ok(Runtime { memory, teams, contexts, thread_level, rank: rank.into() })
}

pub fn finalize(call: Call) {
    let Some(runtime) = Runtime::current() else { return };
    runtime.contexts.destroy_where(call, |_| true);
    context::quiet(call, CtxHandle::DEFAULT);
    // SAFETY: by the contract this is the last call, and `runtime` is not used again.
    let taken = unsafe { Runtime::take("the library has been finalized; do that last") };
    let Some(Runtime { rank, .. }) = taken else { return };
    let rank = rank.into_inner();
    let heap = call.check(rank.heap().view(rank.heap().whole())).as_ptr();
    // Making the variables private again would lose what other threads write meanwhile, so a
    // context keeps them as they are. It keeps the heap mapped too, but not its pages.
    let keeper = call.check(rank.context());
    call.check(rank.finish());
    mem::forget(keeper);
    // SAFETY: the heap is whole pages that no PE uses any more. A failure only leaves them there.
    unsafe { libc::madvise(heap.cast(), heap.len(), libc::MADV_REMOVE) };
    ending::leave();
}

pub unsafe fn name(call: Call, name: *mut u8) {
    // SAFETY: by the contract there is room for `SHMEM_MAX_NAME_LEN` bytes.
    unsafe { call.give_all(name, format!("{}\0", settings::VENDOR).as_bytes()) }
}
