//! Making, joining and destroying what the primitives work on.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use udma::hcomm::{Channel, Communicator, Error, MAX_NOTIFIES, Notify, Stream};

use super::communicator::name;
use super::handles::{CHANNELS, NOTIFIES, THREADS, Thread, with_stream};
use crate::boundary::{answer, call, output, timeout};
use crate::error::{Failed, udma_result};
use crate::rma::udma_rma;

/// Makes a ThreadHandle of hcomm_primitives.h: a stream of this rank, with up to 1024 notifies of
/// its own. As for every HCOMM handle, one that is stale or invented is an error to use.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_thread_create(
    rma: Option<&udma_rma>,
    notifies: usize,
    out: Option<&mut MaybeUninit<u64>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        if notifies > MAX_NOTIFIES {
            return Err(Failed::invalid(format_args!(
                "a thread cannot have {notifies} notifies; ask for at most {MAX_NOTIFIES}"
            )));
        }
        let notifies = (0..notifies).map(|_| Notify::new()).collect();
        THREADS.insert(Thread { stream: Stream::new(rma)?.into(), notifies })
    })
}

/// Blocks until all of a thread's tasks are complete, and returns the first that failed since the
/// last join. The tasks after that one were dropped; the thread now takes new ones.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_thread_join(thread: u64) -> udma_result {
    call(|| with_stream(thread, |stream| Ok(stream.join()?)))
}

/// Joins a thread and ends its handle. A wait whose notify is not set fails with UDMA_ERR_STOPPED.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_thread_destroy(thread: u64) -> udma_result {
    call(|| Ok(THREADS.remove(thread)?.stream.get_mut().cancel()?))
}

/// Makes a ChannelHandle to each rank, this one included, in rank order: `count` must be the size
/// of the job. Each has up to 1024 notifies, which keep 64 bytes of the heap apiece until the job
/// ends. This is collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_hcomm_channels_create(
    rma: Option<&mut udma_rma>,
    notifies: usize,
    channels: *mut u64,
    count: usize,
) -> udma_result {
    call(|| {
        given!(rma);
        // SAFETY: the header's contract.
        let out = unsafe { output("channels", channels.cast::<MaybeUninit<u64>>(), count) }?;
        let (rma, mut handles) = (rma.first()?, Vec::new());
        if count != rma.size() {
            return Err(Failed::invalid(format_args!(
                "`count` is {count}, but the job has {} ranks; give room for a channel to each",
                rma.size()
            )));
        }
        for channel in Channel::to_each_rank(rma, notifies)? {
            let undo = |_: &_| handles.iter().for_each(|&handle| drop(CHANNELS.remove(handle)));
            let handle = CHANNELS.insert(channel).inspect_err(undo)?;
            handles.push(handle);
        }
        for (out, handle) in out.iter_mut().zip(handles) {
            out.write(handle);
        }
        Ok(())
    })
}

/// Completes a channel's Nbi transfers, and ends its handle. Tasks that are queued still run.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_channel_destroy(channel: u64) -> udma_result {
    call(|| Ok(CHANNELS.remove(channel)?.fence()?))
}

/// The address of the peer's copy of the symmetric memory at `local`, which is what the primitives
/// take for the remote side. It is an address in the peer's process.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_remote_address(
    channel: u64,
    local: *const c_void,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    answer(out, || {
        crate::boundary::array("local", local.cast::<u8>(), 1)?;
        let address = CHANNELS.get(channel)?.remote_address(local.cast())?;
        Ok(std::ptr::without_provenance_mut(address as usize))
    })
}

/// Makes a notify id for the HcommAclrtNotify calls, which links threads to any other code.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_notify_create(out: Option<&mut MaybeUninit<u64>>) -> udma_result {
    answer(out, || NOTIFIES.insert(Notify::new()))
}

/// Sets a notify now.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_notify_record(notify: u64) -> udma_result {
    call(|| NOTIFIES.get(notify).map(Notify::record))
}

/// Blocks until a notify is set, and resets it.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_notify_wait(notify: u64, timeout_ns: u64) -> udma_result {
    call(|| Ok(NOTIFIES.get(notify)?.wait(timeout(timeout_ns).unwrap_or(Duration::MAX))?))
}

/// Ends a notify id. Tasks that are queued still use the notify.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hcomm_notify_destroy(notify: u64) -> udma_result {
    call(|| NOTIFIES.remove(notify).map(drop))
}

fn communicators() -> MutexGuard<'static, BTreeMap<String, Communicator>> {
    static REGISTERED: Mutex<BTreeMap<String, Communicator>> = Mutex::new(BTreeMap::new());
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a name known to HcommAcquireComm() in this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_hcomm_comm_create(comm_id: *const c_char) -> udma_result {
    call(|| {
        // SAFETY: the header's contract.
        let name = unsafe { name(comm_id) }?;
        communicators().insert(name.into(), Communicator::register(name)?);
        Ok(())
    })
}

/// Forgets a communicator's name. Its holder can still release it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_hcomm_comm_destroy(comm_id: *const c_char) -> udma_result {
    call(|| {
        // SAFETY: the header's contract.
        let name = unsafe { name(comm_id) }?;
        let unknown = || Error::NoSuchCommunicator { name: name.into() };
        Ok(communicators().remove(name).map(drop).ok_or_else(unknown)?)
    })
}
