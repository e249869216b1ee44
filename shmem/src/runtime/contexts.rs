//! This PE's contexts.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use udma::rma::{self, Context};

use super::teams::TeamHandle;
use crate::call::Call;
use crate::group::Group;

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct CtxHandle(pub *const Ctx);

pub struct Ctx {
    pub queues: Mutex<Context>,
    /// Whether calls on it may overlap. If not, its lock is never taken.
    pub is_shared: bool,
    pub team: TeamHandle,
    pub group: Group,
}

pub struct Contexts {
    pub created: Mutex<HashMap<CtxHandle, Arc<Ctx>>>,
    pub threaded: Option<Threaded>,
}

/// What `SHMEM_THREAD_MULTIPLE` needs.
pub struct Threaded {
    pub default: Ctx,
    /// Queues for calls that wait, which must not keep other threads from the default context.
    pub spares: Mutex<Vec<Context>>,
}

impl Contexts {
    pub fn new(first: &Context, is_threaded: bool) -> rma::Result<Self> {
        let queues = is_threaded.then(|| first.context()).transpose()?;
        let (team, group) = (TeamHandle::WORLD, Group::contiguous(0, first.size()));
        let threaded = queues.map(|queues| Threaded {
            default: Ctx { queues: queues.into(), is_shared: true, team, group },
            spares: Mutex::default(),
        });
        Ok(Self { created: Mutex::default(), threaded })
    }

    /// Completes and destroys the contexts that `is_doomed` picks by their team.
    pub fn destroy_where(&self, call: Call, is_doomed: impl Fn(TeamHandle) -> bool) {
        for (_, ctx) in self.created.lock().extract_if(|_, ctx| is_doomed(ctx.team)) {
            call.check(ctx.queues.lock().quiet());
        }
    }
}

impl CtxHandle {
    pub const INVALID: Self = Self(ptr::null());
    pub const DEFAULT: Self = Self(ptr::without_provenance(1));
}
