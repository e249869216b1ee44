//! Queue pairs that share their completion rings, and so have one owner.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::handover::Foreign;
use super::receive::ReceiveQueue;
use super::send::SendQueue;
use super::vigil::Vigil;
use super::{Completion, CompletionRing, GroupConfig, Message, QueueConfig, QueuePair};
use crate::error::{Error, Result};
use crate::memory::Segment;
use crate::provider::{self, GroupSpec, JettySpec, Provider, QueueAddress};
use crate::sqe::{Depth, Id};

/// A send CQ, a receive CQ, and the queue pairs that complete on them.
///
/// Each queue reserves room for all the CQEs that it could cause, so the rings never overrun.
/// Dropping the group stops the device before any buffer is freed.
pub struct QueueGroup {
    /// In order of id. Declared first, to be destroyed before their CQs.
    pub(super) queues: Vec<Queue>,
    /// The queue of the last send CQE, which the next is likely to share.
    pub(super) current: usize,
    /// The same, or out of range while its CQEs must not go straight to the caller.
    pub(super) running: usize,
    pub(super) send_cq: CompletionRing,
    pub(super) receive_cq: CompletionRing,
    /// What has left the rings but not yet reached the caller.
    pub(super) completions: VecDeque<Completion>,
    pub(super) messages: VecDeque<Message>,
    pub(super) vigil: Vigil,
    pub(super) control: Box<dyn provider::Group>,
    pub(super) provider: Arc<dyn Provider>,
}

/// One queue pair of a group.
pub(super) struct Queue {
    pub(super) send: SendQueue,
    pub(super) receive: Option<ReceiveQueue>,
    pub(super) address: QueueAddress,
    pub(super) config: QueueConfig,
    /// A copy of [`DeviceInfo::takes_any_memory`](provider::DeviceInfo::takes_any_memory).
    pub(super) takes_any_memory: bool,
    /// Whether another queue of the group has had the same low 16 bits of id, which are all that a
    /// run of CQEs is matched on.
    pub(super) has_namesake: bool,
    /// Whether the queue has stopped taking requests, but the device has yet to be stopped.
    pub(super) must_tell_device: bool,
    /// Registered memory for blocking calls, made on first use.
    pub(super) bounce: Option<Arc<Segment>>,
    /// The owner of other memory that its requests name, which is leaked as its buffers are.
    pub(super) lender: Option<Arc<dyn Send + Sync>>,
    /// Present if the queue was taken over from another driver.
    pub(super) foreign: Option<Foreign>,
    pub(super) jetty: Box<dyn provider::Jetty>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.jetty.destroy() {
            self.send.ring.notes().iter_mut().for_each(|note| std::mem::forget(note.buffer.take()));
            self.receive.iter_mut().for_each(ReceiveQueue::leak);
            std::mem::forget((self.bounce.take(), self.lender.take()));
            tracing::error!(queue = %self.send.id, %error, "the device may still run; leaking its buffers");
        }
    }
}

/// The CQEs that a ring of this depth can cause: one for each entry, and one for a flush.
fn cqes(depth: u32) -> u32 {
    if depth == 0 { 0 } else { depth + 1 }
}

impl QueueGroup {
    pub(crate) fn new(provider: &Arc<dyn Provider>, config: &GroupConfig) -> Result<Self> {
        let max = provider.info().max_cq_depth;
        let send_depth = Depth::new("send CQ", config.send_depth, max)?;
        let receive_depth = Depth::new("receive CQ", config.receive_depth, max)?;
        let parts = provider.create_group(GroupSpec {
            send_depth,
            receive_depth,
            events: config.events,
        })?;
        Ok(Self {
            queues: Vec::new(),
            current: 0,
            running: usize::MAX,
            send_cq: CompletionRing::new(parts.send, send_depth)?,
            receive_cq: CompletionRing::new(parts.receive, receive_depth)?,
            completions: VecDeque::new(),
            messages: VecDeque::new(),
            vigil: Vigil::new(),
            control: parts.control,
            provider: provider.clone(),
        })
    }

    /// A group of just one queue, with CQs of the size that it needs.
    pub(crate) fn single(
        provider: &Arc<dyn Provider>,
        config: &QueueConfig,
        events: bool,
    ) -> Result<QueuePair> {
        let (send, receive) = config.depths(provider.info())?;
        let receive_depth = receive.map_or(Depth::MIN, |depth| 2 * depth.get());
        let mut group = Self::new(
            provider,
            &GroupConfig { send_depth: 2 * send.get(), receive_depth, events },
        )?;
        group.add(config)?;
        Ok(QueuePair::new(group, 0))
    }

    /// Creates a queue pair in the group, and returns the id that its completions carry.
    pub fn add(&mut self, config: &QueueConfig) -> Result<Id> {
        config.depths(self.provider.info())?;
        self.reserve("send CQ", &self.send_cq, config, |config| config.send_depth)?;
        self.reserve("receive CQ", &self.receive_cq, config, |config| config.receive_depth)?;
        self.add_unreserved(config)
    }

    /// [`Self::add`] for a caller that sees to the room in the CQs.
    pub(super) fn add_unreserved(&mut self, config: &QueueConfig) -> Result<Id> {
        let (send_depth, receive_depth) = config.depths(self.provider.info())?;
        let token = config.protection.token()?;
        let spec =
            JettySpec { send_depth, receive_depth, token, suspend_on_error: config.stop_on_error };
        let provider::JettyParts { id, send, receive, mut control } =
            self.control.create_jetty(spec)?;
        let info = self.provider.info();
        let rings = SendQueue::new(id, send, send_depth, info.limits).and_then(|send| {
            let sges = info.max_receive_sges.get().into();
            let receive = receive
                .zip(receive_depth)
                .map(|(parts, depth)| ReceiveQueue::new(id, parts, depth, sges));
            Ok((send, receive.transpose()?))
        });
        let (send, receive) = rings.inspect_err(|_| drop(control.destroy()))?;
        tracing::debug!(queue = %id, config.send_depth, config.receive_depth, "queue created");
        let mut has_namesake = false;
        for other in
            self.queues.iter_mut().filter(|other| other.send.id.get() as u16 == id.get() as u16)
        {
            (other.has_namesake, has_namesake) = (true, true);
        }
        let queue = Queue {
            send,
            receive,
            address: QueueAddress { device: info.id, eid: info.eid, id, token },
            config: *config,
            takes_any_memory: info.takes_any_memory,
            has_namesake,
            must_tell_device: false,
            bounce: None,
            lender: None,
            foreign: None,
            jetty: control,
        };
        self.queues.insert(self.queues.partition_point(|other| other.send.id < id), queue);
        self.choose_run();
        Ok(id)
    }

    fn reserve(
        &self,
        ring: &'static str,
        cq: &CompletionRing,
        new: &QueueConfig,
        depth_of: fn(&QueueConfig) -> u32,
    ) -> Result<()> {
        let (needed, depth) = (cqes(depth_of(new)), cq.depth().get());
        let free =
            depth - self.queues.iter().map(|queue| cqes(depth_of(&queue.config))).sum::<u32>();
        if needed > free { Err(Error::GroupFull { ring, needed, free, depth }) } else { Ok(()) }
    }

    /// Lends one of the group's queue pairs, to post to.
    #[inline]
    pub fn pair(&mut self, queue: Id) -> Result<QueuePair<&mut Self>> {
        let index = self.find(queue).ok_or(Error::NoSuchQueue { queue })?;
        Ok(QueuePair::new(self, index))
    }

    /// Flushes a queue pair and destroys it. Polling still yields the ends of its requests.
    pub fn remove(&mut self, queue: Id) -> Result<()> {
        let mut pair = self.pair(queue)?;
        pair.flush()?;
        let index = pair.index;
        self.queues.remove(index);
        self.current = 0;
        self.choose_run();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn find(&self, id: Id) -> Option<usize> {
        match self.queues.get(self.current) {
            Some(queue) if queue.send.id == id => Some(self.current),
            _ => self.queues.binary_search_by_key(&id, |queue| queue.send.id).ok(),
        }
    }
}

impl fmt::Debug for QueueGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues =
            self.queues.iter().map(|Queue { send, .. }| (send.id, send.state, send.ci, send.pi()));
        f.write_str("QueueGroup ")?;
        f.debug_list().entries(queues).finish()
    }
}
