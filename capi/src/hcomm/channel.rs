//! The primitives on a channel.

use std::ffi::c_void;
use std::time::Duration;

use super::handles::CHANNELS;
use super::primitive::{Arguments, Way, on_thread, primitive};
use super::timeouts::{for_notify, seconds};

/// Where the vendor's host path ignores the thread, its callers may have none to give.
const NO_THREAD: u64 = 0;

/// The arguments come from a closure so that each primitive has a copy, in which its constants fold.
#[inline(always)]
fn in_order(thread: u64, channel: u64, arguments: impl Fn() -> Arguments) -> i32 {
    on_thread(
        thread,
        #[inline(always)]
        |stream| {
            let channel = CHANNELS.get(channel)?;
            Ok(stream.transfer(channel, arguments().parse(channel)?)?)
        },
    )
}

fn nbi(thread: u64, channel: u64, arguments: impl Fn() -> Arguments) -> i32 {
    let parse =
        || CHANNELS.get(channel).and_then(|channel| Ok((channel, arguments().parse(channel)?)));
    match thread {
        NO_THREAD => {
            primitive(|| parse().and_then(|(channel, transfer)| Ok(channel.start(transfer)?)))
        }
        _ => on_thread(thread, |stream| {
            parse().and_then(|(channel, transfer)| Ok(stream.start(channel, transfer)?))
        }),
    }
}

/// Each line is a primitive: its name, any thread and further parameters, and how it is sent.
macro_rules! transfers {
    ($($name:ident($($thread:ident)?; $($extra:ident),*) = $send:ident($on:expr, $way:ident $(.$with:ident($($part:ident),+))*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($thread: u64,)?
            channel: u64,
            dst: *mut c_void,
            src: *const c_void,
            len: u64,
            $($extra: u32),*
        ) -> i32 {
            // SAFETY: the header's contract.
            let plain = || unsafe { Arguments::new(Way::$way, dst, src, len) };
            $send($on, channel, || plain() $(.$with($($part),+))*)
        }
    )*};
}

transfers! {
    HcommWriteOnThread(thread;) = in_order(thread, Write);
    HcommWriteReduceOnThread(thread; kind, op) = in_order(thread, Write.reduce(kind, op));
    HcommWriteWithNotifyOnThread(thread; index) = in_order(thread, Write.notify(index));
    HcommWriteReduceWithNotifyOnThread(thread; kind, op, index) =
        in_order(thread, Write.reduce(kind, op).notify(index));
    HcommReadOnThread(thread;) = in_order(thread, Read);
    HcommReadReduceOnThread(thread; kind, op) = in_order(thread, Read.reduce(kind, op));

    HcommWriteNbiOnThread(thread;) = nbi(thread, Write);
    HcommWriteWithNotifyNbiOnThread(thread; index) = nbi(thread, Write.notify(index));
    HcommReadNbiOnThread(thread;) = nbi(thread, Read);
    HcommWriteNbi(;) = nbi(NO_THREAD, Write);
    HcommWriteWithNotifyNbi(; index) = nbi(NO_THREAD, Write.notify(index));
    HcommReadNbi(;) = nbi(NO_THREAD, Read);
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelNotifyRecordOnThread(thread: u64, channel: u64, index: u32) -> i32 {
    on_thread(thread, |stream| Ok(stream.record_remote(CHANNELS.get(channel)?, index as usize)?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelNotifyRecord(channel: u64, index: u32) -> i32 {
    primitive(|| Ok(CHANNELS.get(channel)?.record(index as usize)?))
}

fn wait(thread: u64, channel: u64, index: u32, timeout: Duration) -> i32 {
    on_thread(thread, |stream| {
        Ok(stream.wait_remote(CHANNELS.get(channel)?, index as usize, timeout)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelNotifyWaitOnThread(
    thread: u64,
    channel: u64,
    index: u32,
    timeout: u32,
) -> i32 {
    wait(thread, channel, index, seconds(timeout))
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelNotifyWaitOnThreadWithDefaultTimeout(
    thread: u64,
    channel: u64,
    index: u32,
) -> i32 {
    wait(thread, channel, index, for_notify())
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelNotifyWait(channel: u64, index: u32, timeout: u32) -> i32 {
    primitive(|| Ok(CHANNELS.get(channel)?.wait(index as usize, seconds(timeout))?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelFenceOnThread(thread: u64, channel: u64) -> i32 {
    match thread {
        NO_THREAD => HcommChannelFence(channel),
        _ => on_thread(thread, |stream| Ok(stream.fence(CHANNELS.get(channel)?)?)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelFence(channel: u64) -> i32 {
    primitive(|| Ok(CHANNELS.get(channel)?.fence()?))
}

#[unsafe(no_mangle)]
extern "C" fn HcommChannelDrainOnThread(thread: u64, channel: u64) -> i32 {
    on_thread(thread, |stream| {
        stream.fence(CHANNELS.get(channel)?)?;
        Ok(stream.drain()?)
    })
}
