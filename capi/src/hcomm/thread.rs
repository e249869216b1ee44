//! The primitives that need no channel.

use std::ffi::c_void;
use std::time::Duration;

use super::handles::{NOTIFIES, THREADS};
use super::primitive::{local, on_thread, reduction};
use super::timeouts::{for_notify, seconds};

#[unsafe(no_mangle)]
unsafe extern "C" fn HcommLocalCopyOnThread(
    thread: u64,
    dst: *mut c_void,
    src: *const c_void,
    len: u64,
) -> i32 {
    on_thread(thread, |stream| {
        // SAFETY: the header's contract.
        let (dst, src) = unsafe { (local("dst", dst, len)?, local("src", src, len)?) };
        Ok(stream.copy(dst, src)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn HcommLocalReduceOnThread(
    thread: u64,
    dst: *mut c_void,
    src: *const c_void,
    count: u64,
    data_type: u32,
    op: u32,
) -> i32 {
    on_thread(thread, |stream| {
        let (data_type, op, len) = reduction(count, data_type, op)?;
        // SAFETY: the header's contract.
        let (dst, src) = unsafe { (local("dst", dst, len)?, local("src", src, len)?) };
        Ok(stream.reduce_as(dst, src, data_type, op)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn HcommThreadNotifyRecordOnThread(thread: u64, dst_thread: u64, index: u32) -> i32 {
    on_thread(thread, |stream| Ok(stream.record(THREADS.get(dst_thread)?.notify(index)?)?))
}

fn wait(thread: u64, index: u32, timeout: Duration) -> i32 {
    on_thread(thread, |stream| Ok(stream.wait(THREADS.get(thread)?.notify(index)?, timeout)?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommThreadNotifyWaitOnThread(thread: u64, index: u32, timeout: u32) -> i32 {
    wait(thread, index, seconds(timeout))
}

#[unsafe(no_mangle)]
extern "C" fn HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread: u64, index: u32) -> i32 {
    wait(thread, index, for_notify())
}

#[unsafe(no_mangle)]
extern "C" fn HcommAclrtNotifyRecordOnThread(thread: u64, notify: u64) -> i32 {
    on_thread(thread, |stream| Ok(stream.record(NOTIFIES.get(notify)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommAclrtNotifyWaitOnThread(thread: u64, notify: u64, timeout: u32) -> i32 {
    on_thread(thread, |stream| Ok(stream.wait(NOTIFIES.get(notify)?, seconds(timeout))?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommFenceOnThread(thread: u64) -> i32 {
    on_thread(thread, |stream| Ok(stream.drain()?))
}
