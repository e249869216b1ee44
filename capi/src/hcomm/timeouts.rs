//! Time-outs in seconds, and each OS thread's defaults.

use std::cell::Cell;
use std::time::Duration;

use udma::hcomm::{NOTIFY_TIMEOUT, ROOM_TIMEOUT};

thread_local! {
    static FOR_NOTIFY: Cell<Duration> = const { Cell::new(NOTIFY_TIMEOUT) };
    static FOR_ROOM: Cell<Duration> = const { Cell::new(ROOM_TIMEOUT) };
}

/// 0 is none.
pub(super) fn seconds(timeout: u32) -> Duration {
    if timeout == 0 { Duration::MAX } else { Duration::from_secs(timeout.into()) }
}

pub(super) fn for_notify() -> Duration {
    FOR_NOTIFY.get()
}

/// Out of line, so that no usual path looks up the thread's storage.
#[cold]
#[inline(never)]
pub(super) fn for_room() -> Duration {
    FOR_ROOM.get()
}

#[unsafe(no_mangle)]
extern "C" fn HcommSetNotifyWaitTimeOut(timeout: u32) -> i32 {
    FOR_NOTIFY.set(seconds(timeout));
    0
}

#[unsafe(no_mangle)]
extern "C" fn HcommThreadResAcquireTimeOut(timeout: u32) -> i32 {
    FOR_ROOM.set(seconds(timeout));
    0
}
