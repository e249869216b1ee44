//! Completion queues, and the descriptor on which their owner sleeps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::alerts::{Waker, Watch};
use super::commands::{CqBlob, CreateJfc, CreateJfce, DeleteJfc, Handle, WaitJfce, zeroed};
use super::context::{Context, Undo};
use super::envelope::{Channel, unless};
use super::host::Descriptor;
use crate::doorbell::{ArmDoorbell, Record};
use crate::error::{Doing, Result};
use crate::mapping::Mapping;
use crate::provider::CqParts;
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Id};

/// The distance between two doorbell records.
const RECORD_BYTES: usize = 64;

/// The events of a pair of CQs.
pub(super) struct Events {
    /// Readable for a completion event, for an event of the context, or when woken.
    any: Descriptor,
    waker: Arc<Descriptor>,
    completions: Channel,
}

impl Events {
    pub(super) fn new(context: &Context) -> Result<Self> {
        const ACTION: &str = "create an event descriptor";
        let host = context.host();
        let completions = context.channel.adopt(context.channel.call(CreateJfce {})?.fd)?;
        let waker = Arc::new(host.own(host.kernel.counter().doing(ACTION)?));
        let sources = [completions.fd.as_fd(), context.alerts.fd(), waker.as_fd()];
        Ok(Self { any: host.own(host.kernel.any_of(&sources).doing(ACTION)?), waker, completions })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.any.as_fd()
    }

    pub(super) fn waker(events: Option<&Self>) -> Waker {
        events.map(|events| events.waker.clone())
    }

    /// Takes back any wake-up. Its cause is an alarm, which the caller must look at afterwards.
    pub(super) fn clear_waker(&self) {
        let _empty = nix::unistd::read(self.waker.as_fd(), &mut [0; 8]);
    }

    /// The cookies of up to `most` CQs that have raised an event, within `milliseconds`.
    pub(super) fn take(&self, most: u32, milliseconds: i32) -> Result<Vec<u64>> {
        let taken = self.completions.call(WaitJfce { max_event_cnt: most, time_out: milliseconds });
        Ok(unless(io::ErrorKind::WouldBlock, taken)?.map_or(Vec::new(), |events| {
            events.event_data.into_iter().take(events.event_cnt as usize).collect()
        }))
    }
}

/// Fields are in the order in which they are torn down.
pub(super) struct Cq {
    _delete: Undo,
    ring: Mapping,
    /// Its record, and the rest of that page.
    records: Mapping,
    pub(super) watch: Watch,
    pub(super) id: Id,
    pub(super) handle: Handle,
    has_events: bool,
}

impl Cq {
    /// Creates a CQ. Its record follows that of `sibling`, or starts a new page.
    pub(super) fn create(
        context: &Arc<Context>,
        depth: u32,
        events: Option<&Events>,
        sibling: Option<&Self>,
    ) -> Result<Self> {
        let entries = depth.max(Depth::MIN).next_power_of_two();
        let ring = context.map_ring(entries as usize * BLOCK_BYTES)?;
        let records = match sibling {
            Some(Self { records, .. }) => records.part(RECORD_BYTES, records.len() - RECORD_BYTES),
            None => context.map_records(),
        }?;
        let watch = context.alerts.watch(&Events::waker(events));
        let jfce_fd = events.map_or(-1, |events| events.completions.fd.as_fd().as_raw_fd());
        let blob = CqBlob {
            ring: ring.addr(),
            ring_len: ring.len() as u32,
            record: records.addr(),
            ..zeroed()
        };
        let create = CreateJfc { depth, jfce_fd, cookie: watch.cookie, ..zeroed() };
        let created = context.channel.call_with(create, blob.as_bytes(), &mut [0; 8])?;
        let handle = created.handle;
        Ok(Self {
            _delete: context.undo(DeleteJfc { handle }),
            id: Id::new(created.id)?,
            has_events: events.is_some(),
            ring,
            records,
            watch,
            handle,
        })
    }

    pub(super) fn parts(&self, context: &Context) -> Result<CqParts> {
        let arm = || ArmDoorbell::new(&context.arm_page, context.host().hook());
        Ok(CqParts {
            id: self.id,
            ring: self.ring.clone(),
            first: Counter(0),
            record: Record::new(&self.records, 0, context.features.cq_index_mask, None)?,
            arm: self.has_events.then(arm).transpose()?,
        })
    }
}
