//! The state of this PE.

pub mod contexts;
pub mod teams;

use std::cell::UnsafeCell;
use std::ffi::c_int;

pub use contexts::{Contexts, CtxHandle};
pub use teams::{TeamConfig, TeamHandle, Teams};
use udma::rma::{self, Context, Rma};

use crate::address::Memory;
use crate::call::Call;
use crate::constants::SHMEM_THREAD_MULTIPLE;

pub struct Runtime {
    pub memory: Memory,
    pub teams: Teams,
    pub contexts: Contexts,
    pub thread_level: c_int,
    /// It serves the world's barriers. If calls never overlap, it is the default context too.
    pub rank: UnsafeCell<Rma>,
}

/// The tag alone tells a hot call that it can go ahead without a lock.
#[repr(u8)]
enum State {
    Serial(Runtime),
    Threaded(Runtime),
    /// With the error for any call.
    Absent(&'static str),
}

struct Global(UnsafeCell<State>);

// SAFETY: by the contract no call overlaps the two that replace the state.
unsafe impl Sync for Global {}

static STATE: Global =
    Global(UnsafeCell::new(State::Absent("the library has not been started; call shmem_init")));

#[inline(always)]
fn state() -> &'static State {
    // SAFETY: as for `Sync`; no call keeps the reference.
    unsafe { &*STATE.0.get() }
}

impl Runtime {
    /// The runtime, or the end of the job.
    #[inline]
    pub fn get(call: Call) -> &'static Self {
        match state() {
            State::Serial(runtime) | State::Threaded(runtime) => runtime,
            State::Absent(why) => call.fail(why),
        }
    }

    pub fn current() -> Option<&'static Self> {
        match state() {
            State::Serial(runtime) | State::Threaded(runtime) => Some(runtime),
            State::Absent(_) => None,
        }
    }

    /// The runtime and the default context, if calls never overlap.
    ///
    /// # Safety
    ///
    /// The context must not be in use further up the stack, nor outlive the call.
    #[inline(always)]
    pub unsafe fn serial() -> Option<(&'static Self, &'static mut Context)> {
        let State::Serial(runtime) = state() else { return None };
        // SAFETY: the caller's promise, and the contract for other threads.
        Some((runtime, unsafe { &mut *runtime.rank.get() }))
    }

    /// # Safety
    ///
    /// No other call may be in progress, and this one must hold no reference to a runtime.
    pub unsafe fn install(self) {
        let is_threaded = self.thread_level == SHMEM_THREAD_MULTIPLE;
        let state = if is_threaded { State::Threaded(self) } else { State::Serial(self) };
        // SAFETY: the caller's promise.
        unsafe { *STATE.0.get() = state }
    }

    /// Removes the runtime. Later calls fail with `why`.
    ///
    /// # Safety
    ///
    /// As for [`Self::install`].
    pub unsafe fn take(why: &'static str) -> Option<Self> {
        // SAFETY: the caller's promise.
        match unsafe { STATE.0.get().replace(State::Absent(why)) } {
            State::Serial(runtime) | State::Threaded(runtime) => Some(runtime),
            State::Absent(_) => None,
        }
    }

    /// Runs a collective call of the world, which also completes the default context.
    #[inline(always)]
    pub fn barrier<T>(&self, call: Call, step: impl FnOnce(&mut Rma) -> rma::Result<T>) -> T {
        if let Some(threaded) = &self.contexts.threaded {
            call.check(threaded.default.queues.lock().quiet());
        }
        // SAFETY: by the contract a team's collective calls never overlap, and no step nests.
        call.check(step(unsafe { &mut *self.rank.get() }))
    }
}

impl TeamHandle {
    pub fn get(self, call: Call) -> Option<teams::Team> {
        Runtime::get(call).teams.get(self)
    }
}
