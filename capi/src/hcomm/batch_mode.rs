//! Batch mode: an OS thread holds the doorbells of every stream that it touches.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use udma::hcomm::Stream;

use super::handles::{THREADS, with_stream};
use super::primitive::primitive;

/// The batches of all OS threads. While there is none, no call looks at its thread's storage.
static OPEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BATCH: RefCell<Option<Batch>> = const { RefCell::new(None) };
}

/// The handles of the streams that are held, until this is dropped.
struct Batch(Vec<u64>);

impl Batch {
    fn new() -> Self {
        OPEN.fetch_add(1, Relaxed);
        Self(Vec::new())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
        // One that was destroyed meanwhile has run its tasks.
        for &thread in self.0.iter().filter(|&&thread| THREADS.has(thread)) {
            let _live = with_stream(thread, |stream| Ok(stream.hold(false)));
        }
    }
}

/// Adds a stream to this OS thread's batch, if there is one.
#[inline(always)]
pub(super) fn enrol(thread: u64, stream: &mut Stream) {
    #[cold]
    #[inline(never)]
    fn if_in_batch(thread: u64, stream: &mut Stream) {
        // A thread whose storage is gone has no batch.
        let _gone = BATCH.try_with(|batch| {
            if let Some(Batch(held)) = &mut *batch.borrow_mut() {
                held.push(thread);
                stream.hold(true);
            }
        });
    }
    if !stream.is_holding() && OPEN.load(Relaxed) > 0 {
        if_in_batch(thread, stream);
    }
}

#[unsafe(no_mangle)]
extern "C" fn HcommBatchModeStart(_tag: *const c_char) -> i32 {
    primitive(|| {
        BATCH.with_borrow_mut(|batch| {
            batch.get_or_insert_with(Batch::new);
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn HcommBatchModeEnd(_tag: *const c_char) -> i32 {
    primitive(|| {
        BATCH.set(None);
        Ok(())
    })
}
