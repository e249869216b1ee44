//! Which queues a call uses and whether it must lock them, and the calls on contexts themselves.

use std::ffi::{c_int, c_long};
use std::sync::Arc;

use udma::rma::{self, Context};

use crate::address::Memory;
use crate::call::{Call, rare};
use crate::constants::{SHMEM_CTX_NOSTORE, SHMEM_CTX_PRIVATE, SHMEM_CTX_SERIALIZED};
use crate::runtime::contexts::{Ctx, Threaded};
use crate::runtime::{CtxHandle, Runtime, TeamHandle};

/// [`CtxHandle::on`], with a second copy of the operation for [`CtxHandle::serial`]. A closure would
/// have to be in memory for both.
macro_rules! hot {
    ($ctx:ident, $call:ident, $pe:expr, |$queues:ident, $memory:pat_param, $at:pat_param| $operation:expr) => {
        // SAFETY: operations never nest.
        match unsafe { $ctx.serial($pe) } {
            Some(($queues, $memory, $at)) => $call.check($operation),
            None => $ctx.on($call, $pe, move |$queues, $memory, $at| $operation),
        }
    };
}
pub(crate) use hot;

impl CtxHandle {
    /// The queues, the memory and the PE, where there is nothing to look up or lock: for the default
    /// context of a program whose calls never overlap.
    ///
    /// # Safety
    ///
    /// The result must not outlive the call, in which no other may be in use.
    #[inline(always)]
    pub unsafe fn serial(
        self,
        pe: c_int,
    ) -> Option<(&'static mut Context, &'static Memory, usize)> {
        if self == Self::DEFAULT
            && let Ok(pe) = usize::try_from(pe)
            // SAFETY: the caller's promise.
            && let Some((runtime, queues)) = unsafe { Runtime::serial() }
        {
            return Some((queues, &runtime.memory, pe));
        }
        rare();
        None
    }

    /// Runs `operation` on this context's queues, with the world's number for `pe`.
    #[inline(never)]
    pub fn on<T>(
        self,
        call: Call,
        pe: c_int,
        operation: impl FnOnce(&mut Context, &Memory, usize) -> rma::Result<T>,
    ) -> T {
        let runtime = Runtime::get(call);
        let ctx = match self {
            Self::INVALID => call.fail("the context is SHMEM_CTX_INVALID; create one first"),
            Self::DEFAULT => runtime.contexts.threaded.as_ref().map(|threaded| &threaded.default),
            // SAFETY: by the contract the context has not been destroyed.
            _ => Some(unsafe { &*self.0 }),
        };
        let group = ctx.map_or(&runtime.teams.world.group, |ctx| &ctx.group);
        let pe = group.pe(group.named(call, pe));
        let _guard = ctx.filter(|ctx| ctx.is_shared).map(|ctx| ctx.queues.lock());
        // SAFETY: the lock is held, or by the contract no other call uses the context.
        let queues = unsafe {
            match ctx {
                Some(ctx) => &mut *ctx.queues.data_ptr(),
                None => &mut **runtime.rank.get(),
            }
        };
        call.check(operation(queues, &runtime.memory, pe))
    }
}

/// Runs something that may wait for other PEs, on queues that no other thread needs meanwhile.
pub fn waiting<T>(call: Call, wait: impl FnOnce(&mut Context) -> rma::Result<T>) -> T {
    let runtime = Runtime::get(call);
    let mut spare = runtime.contexts.threaded.as_ref().map(|Threaded { default, spares }| {
        let kept = spares.lock().pop();
        (kept.unwrap_or_else(|| call.check(default.queues.lock().context())), spares)
    });
    let queues = match &mut spare {
        Some((queues, _)) => queues,
        // SAFETY: calls never overlap at this thread level, and waits never nest.
        None => unsafe { &mut **runtime.rank.get() },
    };
    let outcome = call.check(wait(queues));
    if let Some((queues, spares)) = spare {
        spares.lock().push(queues);
    }
    outcome
}

#[expect(clippy::arc_with_non_send_sync, reason = "a team's handle is only compared")]
pub unsafe fn create(call: Call, team: TeamHandle, options: c_long, out: *mut CtxHandle) -> c_int {
    const UNSHARED: c_long = SHMEM_CTX_PRIVATE | SHMEM_CTX_SERIALIZED;
    if options & !(UNSHARED | SHMEM_CTX_NOSTORE) != 0 {
        call.fail(format_args!("the options are {options:#x}; combine SHMEM_CTX_ constants"));
    }
    let contexts = &Runtime::get(call).contexts;
    let is_shared = contexts.threaded.is_some() && options & UNSHARED == 0;
    let handle = team.get(call).and_then(|members| {
        let queues = CtxHandle::DEFAULT.on(call, 0, |default, _, _| Ok(default.context()));
        let queues = queues.map_err(|error| call.debug(error)).ok()?.into();
        let ctx = Arc::new(Ctx { queues, is_shared, team, group: members.group });
        let handle = CtxHandle(Arc::as_ptr(&ctx));
        contexts.created.lock().insert(handle, ctx);
        Some(handle)
    });
    // SAFETY: the contract.
    unsafe { call.give(out, handle.unwrap_or(CtxHandle::INVALID)) };
    handle.is_none().into()
}

pub fn destroy(call: Call, handle: CtxHandle) {
    if handle != CtxHandle::INVALID {
        let removed = Runtime::get(call).contexts.created.lock().remove(&handle);
        let Some(ctx) = removed else { call.fail("no such context; destroy a created one, once") };
        call.check(ctx.queues.lock().quiet());
    }
}

pub unsafe fn team(call: Call, handle: CtxHandle, out: *mut TeamHandle) -> c_int {
    let team = match handle {
        CtxHandle::INVALID => TeamHandle::INVALID,
        CtxHandle::DEFAULT => TeamHandle::WORLD,
        // SAFETY: by the contract the context has not been destroyed.
        _ => unsafe { (*handle.0).team },
    };
    // SAFETY: the contract.
    unsafe { call.give(out, team) };
    (team == TeamHandle::INVALID).into()
}

#[inline]
pub fn fence(call: Call, ctx: CtxHandle) {
    if ctx != CtxHandle::INVALID {
        hot!(ctx, call, 0, |queues, _, _| queues.fence());
    }
}

#[inline(always)]
pub fn quiet(call: Call, ctx: CtxHandle) {
    if ctx != CtxHandle::INVALID {
        hot!(ctx, call, 0, |queues, _, _| queues.quiet());
    }
}
