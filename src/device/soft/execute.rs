//! Carrying out one request.
//!
//! A request that stalls is run again from the top, and skips what its progress says is done. Every
//! range that it names is checked before any is touched.

use super::Halt;
use super::action::Action;
use super::messages::{Letter, Messages};
use super::origin::Origin;
use super::step::{Step, Unflushed, each_piece};
use super::windows::{Way, Window, Windows};
use super::wire::{Ask, MAX_DATA};
use crate::cq::{Arrival, Status};
use crate::mapping::Borrowed;
use crate::memory::reduce;
use crate::provider::DeviceId;
use crate::sqe::layout::Route;
use crate::sqe::{Op, Payload, Request, Sge};

/// What runs a request without a rare call: wherever it would need one, it halts before any effect.
/// Only a request whose segment is released meanwhile halts later, and then fails again.
pub(super) trait Quick {
    fn origin(&self) -> &Origin;

    fn run_quickly(self, request: &Request<'_>, len: u64) -> Result<(), Halt>;
}

/// The window that a write, a read or an atomic leads to, found before the rest of it is read.
pub(super) struct Aimed<'a> {
    window: &'a Window,
    unflushed: &'a mut Unflushed,
    origin: &'a Origin,
}

impl Quick for Aimed<'_> {
    #[inline(always)]
    fn origin(&self) -> &Origin {
        self.origin
    }

    #[inline(always)]
    fn run_quickly(self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        let step = Step::of(request, len)?;
        let Some(remote) = step.mapped(self.window) else { return Err(Halt::Stalled) };
        step.apply((self.window, remote), 1, self.unflushed)
    }
}

/// For every other opcode.
impl Quick for &mut Executor {
    #[inline(always)]
    fn origin(&self) -> &Origin {
        &self.origin
    }

    #[inline(always)]
    fn run_quickly(self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        self.run::<true>(request, len)
    }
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
    pub(super) unflushed: Unflushed,
}

impl Executor {
    pub(super) fn new(origin: Origin) -> Self {
        let (windows, messages) = Default::default();
        Self {
            origin,
            weight: 1,
            windows,
            messages,
            served: 0,
            moved: false,
            unflushed: Unflushed::default(),
        }
    }

    /// Forgets the progress of a request that has failed or been flushed.
    #[cold]
    pub(super) fn abandon(&mut self) {
        (self.served, self.moved) = (0, false);
        self.origin.calls.abandon();
    }

    #[inline(always)]
    pub(super) fn aim(&mut self, route: Route) -> Option<Aimed<'_>> {
        let Self { windows, unflushed, origin, .. } = self;
        Some(Aimed { window: windows.find(route)?, unflushed, origin })
    }

    /// [`Self::run`] with no haste.
    #[inline(never)]
    pub(super) fn run_any(&mut self, request: &Request<'_>, len: u64) -> Result<(), Halt> {
        self.run::<false>(request, len)
    }

    /// Runs a request that has passed its checks and moves `len` bytes.
    ///
    /// `QUICK` is for [`Quick`], on a schedule that runs requests whole. It leaves the check of local
    /// memory to the caller, and requests of one step to [`Aimed`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run<const QUICK: bool>(
        &mut self,
        request: &Request<'_>,
        len: u64,
    ) -> Result<(), Halt> {
        if !QUICK {
            self.origin.check_local(request.payload)?;
        }
        let data = Step::of(request, len)?;
        match request.op {
            Op::Write { .. } | Op::Read { .. } | Op::Faa { .. } | Op::Cas { .. } => {
                if QUICK {
                    Err(Halt::Stalled)
                } else {
                    self.step(data)
                }
            }
            Op::WriteNotify { notify, .. } => {
                let value = notify.value.to_le_bytes();
                let signal = data.then(notify, Action::Write, Payload::Inline(&value));
                self.then_signal::<QUICK>(data, signal)
            }
            Op::WriteAtomicAdd { add, .. } => {
                let mut old = 0_u64;
                let discard = [Sge::new((&raw mut old).expose_provenance() as u64, 8)];
                let signal = data.then(add, Action::FetchAdd(add.value), Payload::Sges(&discard));
                self.then_signal::<QUICK>(data, signal)
            }
            Op::WriteImm { imm, receiver, .. } => {
                let receiver = Way { key: receiver, ..data.way };
                self.then_tell(data, receiver, imm, request.flags.solicited)
            }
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
        self.origin.check_local(request.payload)?;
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

    fn admit(&mut self, way: Way, addr: u64, len: u64, action: Action) -> Result<(), Halt> {
        self.windows.open(way, &mut self.origin)?.extent.admit(addr, len, action)?;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn step(&mut self, step: Step<'_>) -> Result<(), Halt> {
        let window = self.windows.open(step.way, &mut self.origin)?;
        if let Some(remote) = window.mapped(step.addr, step.len, step.action) {
            return step.apply((window, remote), self.weight, &mut self.unflushed);
        }
        window.extent.admit(step.addr, step.len, step.action)?;
        let window = window.clone();
        self.ask_owner(window.device, step)?;
        step.count(&window, self.weight);
        Ok(())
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
        signal: Step<'_>,
    ) -> Result<(), Halt> {
        if QUICK {
            let (false, Some(bytes)) = (self.moved, data.find(&self.windows)) else {
                return Err(Halt::Stalled);
            };
            let Some(word) = signal.find(&self.windows) else { return Err(Halt::Stalled) };
            data.apply(bytes, 1, &mut self.unflushed)?;
            return signal.apply(word, 1, &mut self.unflushed);
        }
        if !self.moved {
            self.admit(signal.way, signal.addr, signal.len, signal.action)?;
            self.step_any(data)?;
            self.moved = true;
        }
        self.step_any(signal)?;
        self.moved = false;
        Ok(())
    }

    #[inline(never)]
    fn step_any(&mut self, step: Step<'_>) -> Result<(), Halt> {
        self.step(step)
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
