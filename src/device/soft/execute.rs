//! Carrying out one request.
//!
//! A request that stalls is run again from the top, and skips what its progress says is done. Every
//! range that it names is checked before any is touched.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use zerocopy::IntoBytes;

use super::Halt;
use super::action::Action;
use super::messages::{Letter, Messages};
use super::origin::Origin;
use super::windows::{Way, Windows};
use super::wire::{Ask, MAX_DATA};
use crate::cq::{Arrival, Status};
use crate::mapping::{SharedBytes, Source};
use crate::memory::reduce;
use crate::provider::DeviceId;
use crate::sqe::{Op, Operator, Payload, Reduce, Request, Sge, Signal};

/// One range of local memory.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    addr: u64,
    len: usize,
}

impl Piece {
    #[inline(always)]
    pub(super) fn source(self) -> Source<'static> {
        // SAFETY: pieces come only from `each_piece`, and are used only while its request runs.
        unsafe { Source::from_raw(ptr::with_exposed_provenance(self.addr as usize), self.len) }
    }

    #[inline(always)]
    fn destination(self) -> &'static SharedBytes {
        // SAFETY: as above. A request that writes locally has SGEs, whose poster vouched for them.
        unsafe {
            SharedBytes::from_raw(ptr::with_exposed_provenance_mut(self.addr as usize), self.len)
        }
    }
}

/// Calls `f` for each range of a payload that is not empty, with its offset in the whole.
#[inline(always)]
pub(super) fn each_piece<E>(
    payload: Payload<'_>,
    mut f: impl FnMut(usize, Piece) -> Result<(), E>,
) -> Result<(), E> {
    match payload {
        Payload::Inline(bytes) => {
            f(0, Piece { addr: bytes.as_ptr().expose_provenance() as u64, len: bytes.len() })
        }
        Payload::Sges(sges) => {
            let mut offset = 0;
            for sge in sges.iter().filter(|sge| sge.len != 0) {
                f(offset, Piece { addr: sge.addr, len: sge.len as usize })?;
                offset += sge.len as usize;
            }
            Ok(())
        }
    }
}

/// One range of a segment, and what to do with it.
#[derive(Clone, Copy)]
struct Step<'a> {
    way: Way,
    addr: u64,
    len: u64,
    action: Action,
    local: Payload<'a>,
    /// For a read: how to combine the data into local memory.
    combine: Option<Reduce>,
    /// Whether this is the request's data, which its route counts.
    is_data: bool,
}

/// Runs the requests of one queue.
pub(super) struct Executor {
    pub(super) origin: Origin,
    /// What a request adds to its route's count: 1, but for a part of one.
    pub(super) weight: u64,
    windows: Windows,
    messages: Messages,
    /// The bytes of the current step that its segment's owner has served.
    served: usize,
    /// Whether the data of a two-step request has moved.
    moved: bool,
    /// Whether a write may still be in this CPU's store buffer.
    unflushed: bool,
}

impl Executor {
    pub(super) fn new(origin: Origin) -> Self {
        let (windows, messages) = Default::default();
        Self { origin, weight: 1, windows, messages, served: 0, moved: false, unflushed: false }
    }

    /// Forgets the progress of a request that has failed or been flushed.
    #[cold]
    pub(super) fn abandon(&mut self) {
        (self.served, self.moved) = (0, false);
        self.origin.calls.abandon();
    }

    /// Makes finished writes visible everywhere, as a CQE promises and a later read assumes.
    #[inline(always)]
    pub(super) fn flush_writes(&mut self) {
        if std::mem::take(&mut self.unflushed) {
            fence(SeqCst);
        }
    }

    /// Runs a request that has passed its checks and moves `len` bytes.
    #[inline(always)]
    pub(super) fn run(&mut self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        let Request { op, ref target, payload, reduce, .. } = *request;
        if let Payload::Sges(sges) = payload {
            self.check_local(sges)?;
        }
        if reduce.is_some_and(|how| how.operator == Operator::Equal) {
            return Err(Status::UnsupportedOpcode.into());
        }
        let way = Way::to(target);
        let step = |addr, action| Step {
            way,
            addr,
            len,
            action,
            local: payload,
            combine: None,
            is_data: true,
        };
        let write = reduce.map_or(Action::Write, Action::Reduce);
        match op {
            Op::Write { addr } => self.step(step(addr, write)),
            Op::Read { addr } => self.step(Step { combine: reduce, ..step(addr, Action::Read) }),
            Op::Faa { addr, add } => self.step(step(addr, Action::FetchAdd(add))),
            Op::Cas { addr, compare, swap } => {
                self.step(step(addr, Action::CompareSwap { compare, swap }))
            }
            Op::WriteNotify { addr, notify } => self.then_signal(
                step(addr, write),
                notify,
                Action::Write,
                Payload::Inline(notify.value.as_bytes()),
            ),
            Op::WriteAtomicAdd { addr, add } => {
                let mut old = 0_u64;
                let discard = [Sge::new((&raw mut old).expose_provenance() as u64, 8)];
                self.then_signal(
                    step(addr, write),
                    add,
                    Action::FetchAdd(add.value),
                    Payload::Sges(&discard),
                )
            }
            Op::WriteImm { addr, imm, receiver } => self.then_tell(
                step(addr, write),
                Way { key: receiver, ..way },
                imm,
                request.flags.solicited,
            ),
            Op::Send => self.send(request, Arrival::Send, len),
            Op::SendImm { imm } => self.send(request, Arrival::SendImm(imm), len),
            Op::SendInv { invalidate } => self.send(request, Arrival::SendInv(invalidate), len),
            Op::Nop => Ok(()),
            Op::Swap { .. } | Op::Store { .. } | Op::Load { .. } => {
                Err(Status::UnsupportedOpcode.into())
            }
        }
    }

    /// Checks all that a write could fail on, for a caller that will run it in parts.
    pub(super) fn vet(&mut self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        if let Payload::Sges(sges) = request.payload {
            self.check_local(sges)?;
        }
        let way = Way::to(&request.target);
        match request.op {
            Op::WriteNotify { notify: word, .. } => {
                self.admit(Way { key: word.key, ..way }, word.addr, 8, Action::Write)?
            }
            Op::WriteAtomicAdd { add: word, .. } => {
                self.admit(Way { key: word.key, ..way }, word.addr, 8, Action::FetchAdd(0))?
            }
            _ => {}
        }
        self.admit(way, request.op.remote_addr().unwrap_or(0), len, Action::Write)
    }

    #[inline(always)]
    fn check_local(&self, sges: &[Sge]) -> Result<(), Status> {
        let unregistered = self.origin.node.config.registered_only
            && !self.origin.node.exports.read().covers(sges);
        if unregistered { Err(Status::LocalAccess) } else { Ok(()) }
    }

    #[inline(always)]
    fn admit(&mut self, way: Way, addr: u64, len: u64, action: Action) -> Result<(), Halt> {
        self.windows.open(way, &mut self.origin)?.import.extent.admit(addr, len, action)?;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step(&mut self, step: Step<'_>) -> Result<(), Halt> {
        let Step { action, combine, .. } = step;
        match action {
            Action::Read => self.flush_writes(),
            // Earlier WQEs' data must not be seen to land after this one's.
            Action::Write | Action::Reduce(_) => {
                fence(Release);
                self.unflushed = true;
            }
            Action::CompareSwap { .. } | Action::FetchAdd(_) => {}
        }
        let window = self.windows.open(step.way, &mut self.origin)?;
        let start = window.import.extent.admit(step.addr, step.len, action)?;
        let (requests, bytes) = if step.is_data { (self.weight, step.len) } else { (0, 0) };
        let Ok(remote) = window.import.shm.data.bytes().range(start, step.len as usize) else {
            let (device, tally) = (window.device, window.tally.clone());
            self.ask_owner(device, step)?;
            tally.count(requests, bytes);
            return Ok(());
        };
        if step.is_data {
            window.tally.count(requests, bytes);
        }
        each_piece(
            step.local,
            #[inline(always)]
            |offset, piece| {
                let remote = remote.range(offset, piece.len).map_err(|_| Status::LocalLength)?;
                match combine {
                    None if action.is_outbound() => action.push(remote, piece.source()),
                    None => action.pull(remote, piece.destination()),
                    Some(how) => reduce(piece.destination(), remote.into(), how),
                }
            },
        )?;
        Ok(())
    }

    /// A step on memory that is registered in place, which only its owner can touch.
    #[cold]
    fn ask_owner(&mut self, device: DeviceId, step: Step<'_>) -> Result<(), Halt> {
        let Step { action, combine, .. } = step;
        each_piece(step.local, |offset, piece| {
            while self.served < offset + piece.len {
                let within = self.served - offset;
                let part = Piece {
                    addr: piece.addr + within as u64,
                    len: MAX_DATA.min(piece.len - within),
                };
                let addr = step.addr + self.served as u64;
                let ask = Ask::Access { key: step.way.key, addr, len: part.len as u32, action };
                let sent = if action.is_outbound() { part.len } else { 0 };
                let (_, data) = self.origin.calls.call(
                    &self.origin.node,
                    device,
                    ask,
                    part.source().part(0, sent),
                )?;
                if data.len() != part.len - sent {
                    return Err(Halt::Failed(Status::RemoteResponseLength));
                }
                match combine {
                    None if action.is_outbound() => {}
                    None => part.destination().copy_from(data.into()),
                    Some(how) => reduce(part.destination(), data.into(), how)?,
                }
                self.served += part.len;
            }
            Ok(())
        })?;
        self.served = 0;
        Ok(())
    }

    /// Moves the data, then acts on a word.
    #[inline(always)]
    fn then_signal(
        &mut self,
        data: Step<'_>,
        word: Signal,
        action: Action,
        local: Payload<'_>,
    ) -> Result<(), Halt> {
        let way = Way { key: word.key, ..data.way };
        let signal =
            Step { way, addr: word.addr, len: 8, action, local, combine: None, is_data: false };
        if !self.moved {
            self.admit(way, word.addr, 8, action)?;
            self.step(data)?;
            self.moved = true;
        }
        self.step(signal)?;
        self.moved = false;
        Ok(())
    }

    /// Moves the data once there is a receive to use up, then uses it up.
    #[inline(never)]
    fn then_tell(
        &mut self,
        data: Step<'_>,
        receiver: Way,
        imm: u64,
        solicited: bool,
    ) -> Result<(), Halt> {
        if !self.moved {
            self.admit(data.way, data.addr, data.len, data.action)?;
            self.messages.await_receive(receiver, &mut self.origin)?;
            self.step(data)?;
            self.moved = true;
        }
        let letter = Letter {
            arrival: Arrival::WriteImm(imm),
            len: data.len as u32,
            body: Payload::Sges(&[]),
            solicited,
        };
        self.messages.send(receiver, &letter, &mut self.origin)?;
        self.moved = false;
        Ok(())
    }

    #[inline(always)]
    fn send(&mut self, request: &Request<'_>, arrival: Arrival, len: u64) -> Result<(), Halt> {
        let letter = Letter {
            arrival,
            len: len as u32,
            body: request.payload,
            solicited: request.flags.solicited,
        };
        self.messages.send(Way::to(&request.target), &letter, &mut self.origin)
    }
}
