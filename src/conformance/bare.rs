//! A send ring and its CQ with no queue pair over them, for what the driver would refuse to write
//! or would hide: flawed WQEs, a false consumer index, and the CQE's own fields.
//!
//! Its WQEs name only its own memory, which outlives its jetty.

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::stop::{Step, Stop};
use crate::cq::Cqe;
use crate::doorbell::{CQ_INDEX_MASK, Record, SendDoorbell};
use crate::error::Error;
use crate::mapping::{Mapping, Ring};
use crate::provider::{CqParts, Group, GroupParts, GroupSpec, Jetty, JettyParts, JettySpec};
use crate::queue::{CompletionRing, Patience};
use crate::sqe::layout::Control;
use crate::sqe::{Block, Counter, Depth, Op, Payload, Position, Request, Sge, Target};
use crate::{Device, Protection, Rights, Segment, Status};

/// The data of every request that has any.
pub(super) const DATA: [u8; 8] = [0x11, 0x22, 0x33, 0x44, 0x55, 0x66, 0x77, 0x08];

/// What is wrong with a WQE.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    None,
    /// Its owner bit is that of the other lap.
    Owner,
    /// Its opcode is one that no source defines.
    Opcode,
    /// `bb_idx` is set, as in a direct WQE.
    BbIdx,
    /// Its SGE has a local token id.
    SgeToken,
    /// Its SGE lies in memory that is not registered.
    Unregistered,
    /// Its remote address is one too high.
    OddRemote,
    /// Its second address is one too high: the notify word's, or else the SGE's.
    OddSecond,
}

/// What the device is told of the CQEs that have been consumed.
#[derive(Clone, Copy, Default)]
pub(super) struct Story {
    /// Whether the index stays where it began.
    pub(super) is_stale: bool,
    /// The bits to flip in it.
    pub(super) flipped: u32,
}

/// The fields are in the order in which a provider expects them to go.
pub(super) struct Bare {
    ring: Ring<Block>,
    pi: Counter,
    doorbell: SendDoorbell,
    jetty: Owned,
    cq: CompletionRing,
    record: Record,
    first_cqe: Counter,
    cqes: u32,
    story: Story,
    _receive_cq: CqParts,
    _group: Box<dyn Group>,
}

/// A jetty, and the memory that its WQEs name.
struct Owned {
    control: Box<dyn Jetty>,
    /// Registered, and not. They are leaked if the device does not let go.
    memory: Option<(Segment, Mapping)>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Err(error) = self.control.destroy() {
            tracing::error!(%error, "the device may still run; leaking a probe's memory");
            let _leaked = ManuallyDrop::new(self.memory.take());
        }
    }
}

impl Bare {
    /// Both rings have [`Depth::MIN`] entries.
    pub(super) fn new(device: &Device) -> Step<Self> {
        let depth = Depth::new("ring", Depth::MIN, Depth::MIN).map_err(Error::from)?;
        let memory = (device.allocate(64, Rights::Local)?, Mapping::anonymous(64)?);
        memory.0.write(0, &DATA)?;
        let spec = GroupSpec { send_depth: depth, receive_depth: depth, events: false };
        let GroupParts { send: mut cq, receive, control: mut group } =
            device.provider().create_group(spec)?;
        // The ring keeps its index in a word that the device never sees.
        let unseen = Record::new(&Mapping::anonymous(size_of::<u32>())?, 0, CQ_INDEX_MASK, None)?;
        let (record, first_cqe) = (std::mem::replace(&mut cq.record, unseen).unmasked(), cq.first);
        let cq = CompletionRing::new(cq, depth)?;
        let JettyParts { send, control, .. } = group.create_jetty(JettySpec {
            send_depth: depth,
            receive_depth: None,
            token: Protection::Random.token()?,
            suspend_on_error: false,
        })?;
        let jetty = Owned { control, memory: Some(memory) };
        Ok(Self {
            ring: Ring::new(send.ring, depth)?,
            pi: send.first,
            doorbell: send.doorbell,
            jetty,
            cq,
            record,
            first_cqe,
            cqes: 0,
            story: Story::default(),
            _receive_cq: receive,
            _group: group,
        })
    }

    /// The index of the next block.
    pub(super) fn pi(&self) -> Counter {
        self.pi
    }

    /// Tells the device `story` from now on.
    pub(super) fn tell(&mut self, story: Story) {
        self.story = story;
        let ci = self.first_cqe + if story.is_stale { 0 } else { self.cqes };
        self.record.consumed(Counter(ci.0 & CQ_INDEX_MASK ^ story.flipped));
    }

    /// Posts `request`, with one SGE that holds [`DATA`] unless it is a NOP. The ring must be empty.
    pub(super) fn post(&mut self, request: Request<'_>, flaw: Flaw) -> Step {
        let sge = self.jetty.memory.as_ref().filter(|_| request.op != Op::Nop).map(|memory| {
            let addr =
                if let Flaw::Unregistered = flaw { memory.1.addr() } else { memory.0.addr() };
            Sge::new(addr, DATA.len() as u32)
        });
        let request = Request { payload: Payload::Sges(sge.as_slice()), ..request };
        let position = Position { depth: self.ring.depth(), pi: self.pi };
        let wqe = request.encode(position).map_err(Error::from)?;
        let mut blocks = wqe.blocks().to_vec();
        let [control, .., remote_addr, sge_head, second_addr] = &mut blocks[0].0;
        let fields = Control::from(*control);
        match flaw {
            Flaw::None | Flaw::Unregistered => {}
            Flaw::Owner => *control = fields.with_owner(!fields.owner()).into(),
            Flaw::Opcode => *control = fields.with_opcode(0x7f).into(),
            Flaw::BbIdx => *control = fields.with_bb_idx(wqe.doorbell().0 as u16).into(),
            Flaw::SgeToken => *sge_head |= self.token_id() << 32,
            Flaw::OddRemote => *remote_addr += 1,
            Flaw::OddSecond => *second_addr += 1,
        }
        for block in blocks {
            self.ring.slot(self.pi).write(0, block);
            self.pi += 1;
        }
        self.doorbell.ring(self.pi);
        Ok(())
    }

    fn token_id(&self) -> u64 {
        self.jetty.memory.as_ref().map_or(0, |memory| memory.0.descriptor().id.get().into())
    }

    /// The next CQE, unless none comes within `timeout`.
    pub(super) fn answer(&mut self, timeout: Duration) -> Option<Cqe> {
        let mut patience = Patience::new("a CQE", timeout);
        loop {
            self.record.starved();
            if let Some(cqe) = self.cq.pop() {
                self.cqes += 1;
                self.tell(self.story);
                return Some(cqe);
            }
            if let Some(drowsy) = patience.pause().ok()? {
                drowsy.nap();
            }
        }
    }

    /// Posts `request`, and returns how it ended, if it does within `timeout`.
    pub(super) fn run(
        &mut self,
        request: Request<'_>,
        flaw: Flaw,
        timeout: Duration,
    ) -> Step<Option<Status>> {
        self.post(request, flaw)?;
        let head = self.answer(timeout).map(|cqe| cqe.head);
        Ok(head.map(|head| Status::from_codes(head.status(), head.substatus())))
    }

    /// Moves the ring on by `blocks` NOPs.
    pub(super) fn skip(&mut self, blocks: u32, timeout: Duration) -> Step {
        (0..blocks).try_for_each(|_| match self.run(Request::nop(), Flaw::None, timeout)? {
            Some(Status::Success) => Ok(()),
            Some(status) => Err(Stop::Failed(format!("a nop ended with {status}"))),
            None => Err(Error::timed_out("a nop", timeout).into()),
        })
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        // Destroying a jetty flushes it, which needs room in the CQ.
        self.tell(Story::default());
    }
}

/// A request for [`Bare::post`] to give its payload.
pub(super) fn request(op: Op, target: Target) -> Request<'static> {
    Request::new(op, target, Payload::Sges(&[]))
}
