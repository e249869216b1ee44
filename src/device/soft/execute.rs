//! Carrying out one request.
//!
//! A request that stalls is run again from the top, and skips what its progress says is done. Every
//! range that it names is checked before any is touched.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use super::Halt;
use super::action::Action;
use super::messages::{Letter, Messages};
use super::origin::Origin;
use super::windows::{Way, Window, Windows};
use super::wire::{Ask, MAX_DATA};
use crate::cq::{Arrival, Status};
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::reduce;
use crate::provider::DeviceId;
use crate::sqe::{Op, Operator, Payload, Reduce, Request, Sge, Signal};

/// Calls `f` for each range of a payload that is not empty, with its offset in the whole.
#[inline(always)]
pub(super) fn each_piece<E>(
    payload: Payload<'_>,
    mut f: impl FnMut(usize, Borrowed<'_>) -> Result<(), E>,
) -> Result<(), E> {
    match payload {
        Payload::Inline(bytes) => f(0, Borrowed::Plain(bytes)),
        Payload::Sges(sges) => {
            let mut offset = 0;
            for sge in sges {
                if sge.len != 0 {
                    // SAFETY: SGEs come only from the request that is running, whose poster vouched for
                    // them. They are written only if the request says that they are its destination.
                    f(offset, Borrowed::Destination(unsafe { SharedBytes::of_sge(sge) }))?;
                }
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

impl Step<'_> {
    #[inline(always)]
    fn count<const QUICK: bool>(&self, window: &Window, weight: u64) {
        if self.is_data {
            window.tally.count(if QUICK { 1 } else { weight }, self.len);
        }
    }

    /// Its window and its bytes, if they are known and mapped here.
    #[inline(always)]
    fn mapped<'w>(&self, windows: &'w Windows) -> Result<(&'w Window, &'w SharedBytes), Halt> {
        let window = windows.hit(self.way).ok_or(Halt::Stalled)?;
        Ok((window, window.reach(self.addr, self.len, self.action)?.ok_or(Halt::Stalled)?))
    }

    /// Does it to memory that is mapped here. `unflushed` is [`Executor::unflushed`].
    #[inline(always)]
    fn apply(self, remote: &SharedBytes, unflushed: &mut bool) -> Result<(), Status> {
        let Self { action, combine, .. } = self;
        match action {
            Action::Read => flush(unflushed),
            // Earlier WQEs' data must not be seen to land after this one's.
            Action::Write | Action::Reduce(_) => {
                fence(Release);
                *unflushed = true;
            }
            Action::CompareSwap { .. } | Action::FetchAdd(_) => {}
        }
        each_piece(
            self.local,
            #[inline(always)]
            |offset, piece| {
                let remote = remote.get(offset, piece.bytes().len()).ok_or(Status::LocalLength)?;
                match (piece, combine) {
                    _ if action.is_outbound() => action.push(remote, piece),
                    (Borrowed::Destination(local), None) => action.pull(remote, local),
                    (Borrowed::Destination(local), Some(how)) => reduce(local, remote.into(), how),
                    _ => Err(Status::LocalAccess),
                }
            },
        )
    }
}

#[inline(always)]
fn flush(unflushed: &mut bool) {
    if *unflushed {
        *unflushed = false;
        fence(SeqCst);
    }
}

/// Runs the requests of one queue.
pub(super) struct Executor {
    pub(super) origin: Origin,
    /// What a request adds to its route's count: 1, but for a part of one.
    pub(super) weight: u64,
    /// A copy of the device's setting, kept near.
    registered_only: bool,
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
        let registered_only = origin.node.config.registered_only;
        Self {
            origin,
            registered_only,
            weight: 1,
            windows,
            messages,
            served: 0,
            moved: false,
            unflushed: false,
        }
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
        flush(&mut self.unflushed);
    }

    /// [`Self::run`] with no haste.
    #[inline(never)]
    pub(super) fn run_any(&mut self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        self.run::<false>(request, len)
    }

    /// Runs a request that has passed its checks and moves `len` bytes.
    ///
    /// With `QUICK` it makes no rare call: wherever it would need one, it halts before any effect.
    /// Only a read or an atomic whose segment is released meanwhile halts later, and then fails again.
    /// `QUICK` is only for a schedule that runs requests whole.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run<const QUICK: bool>(
        &mut self,
        request: &Request<'_>,
        len: u64,
    ) -> Result<(), Halt> {
        let Request { op, ref target, payload, reduce, .. } = *request;
        if let Payload::Sges(sges) = payload {
            self.check_local(sges)?;
        }
        if reduce.is_some_and(|how| how.operator == Operator::Equal) {
            return Err(Status::UnsupportedOpcode.into());
        }
        let data = Step {
            way: Way::to(target),
            addr: op.remote_addr().unwrap_or(0),
            len,
            action: Action::Read,
            local: payload,
            combine: None,
            is_data: true,
        };
        let write = Step { action: reduce.map_or(Action::Write, Action::Reduce), ..data };
        match op {
            Op::Write { .. } => self.step::<QUICK>(write),
            Op::Read { .. } => self.step::<QUICK>(Step { combine: reduce, ..data }),
            Op::Faa { add, .. } => {
                self.step::<QUICK>(Step { action: Action::FetchAdd(add), ..data })
            }
            Op::Cas { compare, swap, .. } => {
                self.step::<QUICK>(Step { action: Action::CompareSwap { compare, swap }, ..data })
            }
            Op::WriteNotify { notify, .. } => self.then_signal::<QUICK>(
                write,
                notify,
                Action::Write,
                Payload::Inline(&notify.value.to_le_bytes()),
            ),
            Op::WriteAtomicAdd { add, .. } => {
                let mut old = 0_u64;
                let discard = [Sge::new((&raw mut old).expose_provenance() as u64, 8)];
                self.then_signal::<QUICK>(
                    write,
                    add,
                    Action::FetchAdd(add.value),
                    Payload::Sges(&discard),
                )
            }
            Op::WriteImm { imm, receiver, .. } => self.then_tell(
                write,
                Way { key: receiver, ..data.way },
                imm,
                request.flags.solicited,
            ),
            Op::Send => self.send::<QUICK>(request, Arrival::Send, len),
            Op::SendImm { imm } => self.send::<QUICK>(request, Arrival::SendImm(imm), len),
            Op::SendInv { invalidate } => {
                self.send::<QUICK>(request, Arrival::SendInv(invalidate), len)
            }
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
        let is_fit = !self.registered_only
            || match *sges {
                // By value, so that a lone SGE can stay in registers.
                [sge] => self.are_registered(&[sge]),
                _ => self.are_registered(sges),
            };
        if is_fit { Ok(()) } else { Err(Status::LocalAccess) }
    }

    #[cold]
    #[inline(never)]
    fn are_registered(&self, sges: &[Sge]) -> bool {
        self.origin.node.exports.read().covers(sges)
    }

    fn admit(&mut self, way: Way, addr: u64, len: u64, action: Action) -> Result<(), Halt> {
        self.windows.open(way, &mut self.origin)?.extent.admit(addr, len, action)?;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step<const QUICK: bool>(&mut self, step: Step<'_>) -> Result<(), Halt> {
        let window = if QUICK {
            self.windows.hit(step.way).ok_or(Halt::Stalled)?
        } else {
            self.windows.open(step.way, &mut self.origin)?
        };
        match window.reach(step.addr, step.len, step.action)? {
            Some(remote) => {
                step.count::<QUICK>(window, self.weight);
                step.apply(remote, &mut self.unflushed)?;
                if step.action.is_outbound() { Ok(()) } else { Ok(window.confirm_read()?) }
            }
            None if QUICK => Err(Halt::Stalled),
            None => {
                let window = window.clone();
                self.ask_owner(window.device, step)?;
                step.count::<QUICK>(&window, self.weight);
                Ok(())
            }
        }
    }

    /// A step on memory that is registered in place, which only its owner can touch.
    #[cold]
    fn ask_owner(&mut self, device: DeviceId, step: Step<'_>) -> Result<(), Halt> {
        let Step { action, combine, .. } = step;
        each_piece(step.local, |offset, piece| {
            let len = piece.bytes().len();
            while self.served < offset + len {
                let within = self.served - offset;
                let len = MAX_DATA.min(len - within);
                let part = piece.part(within, len).map_err(|_| Status::LocalLength)?;
                let ask = Ask::Access {
                    key: step.way.key,
                    addr: step.addr + self.served as u64,
                    len: len as u32,
                    action,
                };
                let sent = if action.is_outbound() { len } else { 0 };
                let (_, data) = self.origin.calls.call(
                    &self.origin.node,
                    device,
                    ask,
                    part.bytes().part(0, sent),
                )?;
                match (part, combine) {
                    _ if data.len() != len - sent => {
                        return Err(Halt::Failed(Status::RemoteResponseLength));
                    }
                    (Borrowed::Destination(part), None) if sent == 0 => part.copy_from(data.into()),
                    (Borrowed::Destination(part), Some(how)) => reduce(part, data.into(), how)?,
                    _ => {}
                }
                self.served += len;
            }
            Ok(())
        })?;
        self.served = 0;
        Ok(())
    }

    /// Moves the data, then acts on a word.
    #[inline(always)]
    fn then_signal<const QUICK: bool>(
        &mut self,
        data: Step<'_>,
        word: Signal,
        action: Action,
        local: Payload<'_>,
    ) -> Result<(), Halt> {
        let way = Way { key: word.key, ..data.way };
        let signal =
            Step { way, addr: word.addr, len: 8, action, local, combine: None, is_data: false };
        if QUICK {
            let windows = Some(&self.windows).filter(|_| !self.moved).ok_or(Halt::Stalled)?;
            let ((window, remote), (_, word)) = (data.mapped(windows)?, signal.mapped(windows)?);
            data.count::<QUICK>(window, self.weight);
            data.apply(remote, &mut self.unflushed)?;
            return Ok(signal.apply(word, &mut self.unflushed)?);
        }
        if !self.moved {
            self.admit(way, word.addr, 8, action)?;
            self.step_any(data)?;
            self.moved = true;
        }
        self.step_any(signal)?;
        self.moved = false;
        Ok(())
    }

    #[inline(never)]
    fn step_any(&mut self, step: Step<'_>) -> Result<(), Halt> {
        self.step::<false>(step)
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
            self.messages.await_receive::<false>(receiver, &mut self.origin)?;
            self.step_any(data)?;
            self.moved = true;
        }
        let letter = Letter {
            arrival: Arrival::WriteImm(imm),
            len: data.len as u32,
            body: Payload::Sges(&[]),
            solicited,
        };
        self.messages.send_any(receiver, &letter, &mut self.origin)?;
        self.moved = false;
        Ok(())
    }

    #[inline(always)]
    fn send<const QUICK: bool>(
        &mut self,
        request: &Request<'_>,
        arrival: Arrival,
        len: u64,
    ) -> Result<(), Halt> {
        let letter = Letter {
            arrival,
            len: len as u32,
            body: request.payload,
            solicited: request.flags.solicited,
        };
        let to = Way::to(&request.target);
        match QUICK {
            true => self.messages.send::<true>(to, &letter, &mut self.origin),
            false => self.messages.send_any(to, &letter, &mut self.origin),
        }
    }
}
