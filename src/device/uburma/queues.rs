//! The two halves of a queue pair in the kernel: a receive queue, and the jetty that sends.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::alerts::{Waker, Watch};
use super::capabilities::blocks_per_request;
use super::commands::{
    CreateJetty, CreateJfr, DeleteJetty, DeleteJfr, Handle, ModifyJetty, ModifyJfr,
    ORDER_BY_INITIATOR, QueueBlob, RELIABLE_MESSAGE, STATE, zeroed,
};
use super::context::{Context, Undo};
use super::cq::Cq;
use crate::doorbell::{
    DirectWindow, RQ_INDEX_MASK, Record, SEND_DOORBELL_OFFSET, SendDoorbell, barrier,
};
use crate::error::{Error, Result};
use crate::mapping::Mapping;
use crate::provider::{ReceiveParts, SendParts};
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Id, Sge, Token};

/// The vendor's usual codes for the pause after a missing receive, and for the transport's patience.
const MIN_RNR_TIMER: u8 = 12;
const ERROR_TIMEOUT: u8 = 17;
/// The jetty takes its receives from a queue that was created beforehand.
const SHARED_JFR: u32 = 1;
const ORDINARY_JETTY: u32 = 3;

/// The states of a queue, which the kernel lets it pass through only in this order, and round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Reset,
    Ready,
    Error,
}

impl State {
    /// Takes each step to `target` with `change`. After a failure, a second call goes on from there.
    fn walk(&mut self, target: Self, change: impl Fn(Self) -> Result<()>) -> Result<()> {
        while *self != target {
            let next = match self {
                Self::Reset => Self::Ready,
                Self::Ready => Self::Error,
                Self::Error => Self::Reset,
            };
            change(next)?;
            *self = next;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(super) struct ReceiveShape {
    pub(super) depth: u32,
    /// A power of two.
    pub(super) sges: u8,
    pub(super) token: Option<Token>,
}

/// Fields are in the order in which they are torn down.
pub(super) struct ReceiveQueue {
    pub(super) delete: Undo,
    long_receives: Mapping,
    record: Mapping,
    slots: Mapping,
    indices: Mapping,
    pub(super) watch: Watch,
    id: u32,
    handle: Handle,
    token: u32,
    state: State,
}

impl ReceiveQueue {
    pub(super) fn create(
        context: &Arc<Context>,
        ReceiveShape { depth, sges, token }: ReceiveShape,
        cq: &Cq,
        waker: &Waker,
    ) -> Result<Self> {
        let entries = depth.max(Depth::MIN).next_power_of_two() as usize;
        let indices = context.map_ring(entries * size_of::<u32>())?;
        let slots = context.map_ring(entries * usize::from(sges) * size_of::<Sge>())?;
        let record = context.map_records()?;
        let long_receives = context.map_private(context.host().kernel.page_size())?;
        let watch = context.alerts.watch(waker);
        let blob = QueueBlob {
            ring: slots.addr(),
            ring_len: slots.len() as u32,
            record: record.addr(),
            indices: indices.addr(),
            indices_len: indices.len() as u32,
            cookie: watch.cookie,
            long_receives: long_receives.addr(),
            ..zeroed()
        };
        let (flag, token) =
            (ORDER_BY_INITIATOR << 5 | u32::from(token.is_some()), token.unwrap_or_default().0);
        let create = CreateJfr {
            depth,
            flag,
            trans_mode: RELIABLE_MESSAGE,
            max_sge: sges,
            min_rnr_timer: MIN_RNR_TIMER,
            jfc_id: cq.id.get(),
            jfc_handle: cq.handle,
            token,
            cookie: watch.cookie,
            ..zeroed()
        };
        let created = context.channel.call_with(create, blob.as_bytes(), &mut [0; 8])?;
        let (id, handle, state) = (created.id, created.handle, State::Ready);
        let delete = context.undo(DeleteJfr { handle });
        Ok(Self { delete, long_receives, record, slots, indices, watch, id, handle, token, state })
    }

    pub(super) fn parts(&self) -> Result<ReceiveParts> {
        // Makes the kernel wait longer for data in flight when it deletes the queue. Saying so now
        // keeps a test of each receive's length off the data path.
        self.long_receives.bytes().write(0, &[1])?;
        Ok(ReceiveParts {
            slots: self.slots.clone(),
            indices: self.indices.clone(),
            first: Counter(0),
            record: Record::new(&self.record, 0, RQ_INDEX_MASK, None)?,
        })
    }

    pub(super) fn enter(&mut self, context: &Context, target: State) -> Result<()> {
        self.state.walk(target, |state| {
            if state == State::Ready {
                // The device starts again from 0, and would take the old receives for new ones.
                self.record.bytes().atomic::<AtomicU32>(0)?.store(0, Relaxed);
                barrier::publish();
            }
            let (handle, state) = (self.handle, state as u32);
            context.channel.call(ModifyJfr { handle, mask: STATE, state, ..zeroed() }).map(drop)
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct SendShape {
    /// The blocks in the ring.
    pub(super) depth: Depth,
    pub(super) sges: u8,
    pub(super) inline: u8,
    pub(super) priority: u8,
    pub(super) rnr_retries: u8,
    pub(super) suspend_on_error: bool,
}

/// Fields are in the order in which they are torn down.
pub(super) struct SendQueue {
    pub(super) delete: Undo,
    registers: Mapping,
    ring: Mapping,
    pub(super) watch: Watch,
    pub(super) id: Id,
    pub(super) handle: Handle,
    state: State,
}

impl SendQueue {
    pub(super) fn create(
        context: &Arc<Context>,
        shape: SendShape,
        [send_cq, receive_cq]: [&Cq; 2],
        receives: &ReceiveQueue,
        waker: &Waker,
    ) -> Result<Self> {
        let len = Context::ring_len(shape.depth.get() as usize * BLOCK_BYTES);
        let own_ring = context.send_window.is_none().then(|| context.map_ring(len)).transpose()?;
        let watch = context.alerts.watch(waker);
        let blocks = blocks_per_request(shape.sges, shape.inline);
        let blob = QueueBlob {
            ring: own_ring.as_ref().map_or(0, Mapping::addr),
            ring_len: len as u32,
            blocks_per_request: blocks,
            cookie: watch.cookie,
            jetty_type: ORDINARY_JETTY,
            ..zeroed()
        };
        let create = CreateJetty {
            jetty_flag: SHARED_JFR,
            // The kernel counts requests, and rounds their blocks up to a power of two.
            jfs_depth: shape.depth.get() / blocks.next_power_of_two(),
            jfs_flag: ORDER_BY_INITIATOR << 3 | u32::from(shape.suspend_on_error) << 1,
            trans_mode: RELIABLE_MESSAGE,
            priority: shape.priority,
            max_send_sge: shape.sges,
            max_send_rsge: 1,
            max_inline_data: shape.inline.into(),
            rnr_retry: shape.rnr_retries,
            err_timeout: ERROR_TIMEOUT,
            send_jfc_id: send_cq.id.get(),
            send_jfc_handle: send_cq.handle,
            recv_jfc_id: receive_cq.id.get(),
            recv_jfc_handle: receive_cq.handle,
            token: receives.token,
            jfr_id: receives.id,
            jfr_handle: receives.handle,
            cookie: watch.cookie,
            ..zeroed()
        };
        let mut placed_at = 0_u64;
        let created =
            context.channel.call_with(create, blob.as_bytes(), placed_at.as_mut_bytes())?;
        let handle = created.handle;
        let delete = context.undo(DeleteJetty { handle });
        let ring = own_ring.clone().map_or_else(|| placed_ring(context, placed_at, len), Ok)?;
        let id = Id::new(created.id)?;
        let registers = context.map_registers(id)?;
        Ok(Self { delete, registers, ring, watch, id, handle, state: State::Ready })
    }

    pub(super) fn parts(&self, context: &Context) -> Result<SendParts> {
        let hook = || context.host().hook();
        let direct = |burst| DirectWindow::new(&self.registers, burst, hook());
        Ok(SendParts {
            ring: self.ring.clone(),
            first: Counter(0),
            doorbell: SendDoorbell::new(&self.registers, SEND_DOORBELL_OFFSET, hook())?,
            direct: context.features.direct_wqe.map(direct).transpose()?,
        })
    }

    pub(super) fn enter(&mut self, context: &Context, target: State) -> Result<()> {
        self.state.walk(target, |state| {
            // A jetty has one more state, "suspended", numbered before "error".
            let (handle, state) = (self.handle, state as u32 + u32::from(state == State::Error));
            context.channel.call(ModifyJetty { handle, mask: STATE, state, ..zeroed() }).map(drop)
        })
    }
}

/// The send ring that the kernel has placed in its window.
fn placed_ring(context: &Context, addr: u64, len: usize) -> Result<Mapping> {
    let window = context.send_window.as_deref();
    window
        .and_then(|window| window.part(addr.checked_sub(window.addr())? as usize, len).ok())
        .ok_or(Error::DeviceFailed { problem: "it has placed a send ring outside its window" })
}
