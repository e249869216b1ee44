//! The safe request: it owns its local memory, and its remote range is checked.
#![allow(unsafe_code)]

use std::ops::Range;

use super::send::Audience;
use super::stage::Stage;
use crate::error::{Rejected, Result};
use crate::memory::{At, Buffer, Peer, RemoteSegment, same_peer};
use crate::sqe::{Flags, Limits, Op, Payload, Reduce, Request, RequestError, Sge, Target};

/// The most SGEs in any WQE.
const MAX_SGES: usize = Limits::FORMAT.max_sges.get() as usize;

/// The local side of a [`Work`]. It converts from:
///
/// | Value | Meaning |
/// |---|---|
/// | `&[u8]` or `&[u8; N]` | Bytes copied into the WQE: a source of up to 208 bytes |
/// | [`Buffer`] | The whole buffer |
/// | `(Buffer, Range<usize>)` | A part of it |
/// | `(Buffer, &[Range<usize>])` | Several parts, gathered or scattered in order |
#[derive(Debug)]
pub struct Local<'a> {
    buffer: Option<Buffer>,
    part: Part<'a>,
}

#[derive(Debug)]
enum Part<'a> {
    Inline(&'a [u8]),
    Whole,
    One(Range<usize>),
    Several(&'a [Range<usize>]),
}

impl<'a> From<&'a [u8]> for Local<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { buffer: None, part: Part::Inline(bytes) }
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Local<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl From<Buffer> for Local<'_> {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self { buffer: Some(buffer), part: Part::Whole }
    }
}

impl From<(Buffer, Range<usize>)> for Local<'_> {
    #[inline(always)]
    fn from((buffer, range): (Buffer, Range<usize>)) -> Self {
        Self { buffer: Some(buffer), part: Part::One(range) }
    }
}

impl<'a> From<(Buffer, &'a [Range<usize>])> for Local<'a> {
    #[inline(always)]
    fn from((buffer, ranges): (Buffer, &'a [Range<usize>])) -> Self {
        Self { buffer: Some(buffer), part: Part::Several(ranges) }
    }
}

/// An operand of an atomic: `u32` or `u64`, or `u128` for compare and swap.
pub trait Word:
    Copy + Into<u128> + zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable
{
}

impl Word for u32 {}
impl Word for u64 {}
impl Word for u128 {}

/// A second place that a request names.
#[derive(Clone, Copy, Debug)]
enum Second<'a> {
    None,
    Signal(At<'a>),
    Named(Target),
}

/// A request for [`QueuePair::post`](super::QueuePair::post).
///
/// By default it runs in program order, yields a completion, and has the id 0.
#[derive(Debug)]
#[must_use = "work does nothing until it is posted"]
pub struct Work<'a> {
    id: u64,
    /// Its payload is filled in from `local` when it is posted.
    request: Request<'a>,
    local: Local<'a>,
    at: Option<At<'a>>,
    second: Second<'a>,
}

impl<'a> Work<'a> {
    #[inline(always)]
    fn new(op: Op, target: Target, local: Local<'a>) -> Self {
        let request = Request::new(op, target, Payload::Sges(&[]));
        Self { id: 0, request, local, at: None, second: Second::None }
    }

    #[inline(always)]
    fn one_sided(op: Op, at: At<'a>, local: Local<'a>, second: Second<'a>) -> Self {
        Self { at: Some(at), second, ..Self::new(op, at.target(), local) }
    }

    /// Copies `source` to the peer.
    #[inline(always)]
    pub fn put(source: impl Into<Local<'a>>, to: At<'a>) -> Self {
        Self::one_sided(Op::Write { addr: to.addr() }, to, source.into(), Second::None)
    }

    /// A put, after which `value` is stored in the aligned word at `signal`.
    #[inline(always)]
    pub fn put_signal(
        source: impl Into<Local<'a>>,
        to: At<'a>,
        signal: At<'a>,
        value: u64,
    ) -> Self {
        let op = Op::WriteNotify { addr: to.addr(), notify: signal.signal(value) };
        Self::one_sided(op, to, source.into(), Second::Signal(signal))
    }

    /// A put of under 256 KiB, after which `value` is added to the aligned word at `counter`.
    ///
    /// The counter's segment needs a token of 24 bits: see [`Protection::Short`].
    ///
    /// [`Protection::Short`]: crate::Protection::Short
    #[inline(always)]
    pub fn put_add(source: impl Into<Local<'a>>, to: At<'a>, counter: At<'a>, value: u64) -> Self {
        let op = Op::WriteAtomicAdd { addr: to.addr(), add: counter.signal(value) };
        Self::one_sided(op, to, source.into(), Second::Signal(counter))
    }

    /// A put that uses up one of `receiver`'s receives, to tell it of `imm`.
    #[inline(always)]
    pub fn put_imm(source: impl Into<Local<'a>>, to: At<'a>, receiver: &Peer, imm: u64) -> Self {
        let op = Op::WriteImm { addr: to.addr(), imm, receiver: receiver.target().key() };
        Self::one_sided(op, to, source.into(), Second::Named(receiver.target()))
    }

    /// Fills `destination`, a buffer or parts of one, from the peer.
    #[inline(always)]
    pub fn get(destination: impl Into<Local<'a>>, from: At<'a>) -> Self {
        Self::one_sided(Op::Read { addr: from.addr() }, from, destination.into(), Second::None)
    }

    /// Adds to the aligned word at `at`. Its old value lands in the first bytes of `result`.
    #[inline(always)]
    pub fn fetch_add<W: Word + Into<u64>>(result: Buffer, at: At<'a>, add: W) -> Self {
        let op = Op::Faa { addr: at.addr(), add: add.into() };
        Self::one_sided(op, at, (result, 0..size_of::<W>()).into(), Second::None)
    }

    /// Stores `swap` in the aligned word at `at` if that equals `compare`. Its old value lands in
    /// the first bytes of `result`.
    #[inline(always)]
    pub fn compare_swap<W: Word>(result: Buffer, at: At<'a>, compare: W, swap: W) -> Self {
        let op = Op::Cas { addr: at.addr(), compare: compare.into(), swap: swap.into() };
        Self::one_sided(op, at, (result, 0..size_of::<W>()).into(), Second::None)
    }

    /// Sends `message` into the peer's next receive.
    #[inline(always)]
    pub fn send(message: impl Into<Local<'a>>, to: &Peer) -> Self {
        Self::new(Op::Send, to.target(), message.into())
    }

    /// A send that also carries `imm`.
    #[inline(always)]
    pub fn send_imm(message: impl Into<Local<'a>>, to: &Peer, imm: u64) -> Self {
        Self::new(Op::SendImm { imm }, to.target(), message.into())
    }

    /// A send that ends all peers' access to one of the receiver's segments, once it is polled.
    #[inline(always)]
    pub fn send_invalidate(
        message: impl Into<Local<'a>>,
        to: &Peer,
        segment: &RemoteSegment,
    ) -> Self {
        let op = Op::SendInv { invalidate: segment.target().key() };
        Self {
            second: Second::Named(segment.target()),
            ..Self::new(op, to.target(), message.into())
        }
    }

    /// Does nothing, and completes once all earlier ordered work has.
    #[inline(always)]
    pub fn nop() -> Self {
        Self::new(Op::Nop, Target::default(), Local { buffer: None, part: Part::Whole })
    }

    /// Sets the id that comes back with the completion.
    #[inline(always)]
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Sets all the flags at once.
    #[inline(always)]
    pub fn flags(mut self, flags: Flags) -> Self {
        self.request.flags = flags;
        self
    }

    /// Lets it run in any order with other relaxed work, so that hardware can overlap them.
    #[inline(always)]
    pub fn relaxed(self) -> Self {
        let Flags { cqe, solicited, .. } = self.request.flags;
        self.flags(Flags { solicited, cqe, ..Flags::RELAXED })
    }

    /// Asks the device for no CQE. There is still a completion if it fails; and if it holds a
    /// buffer, one that hands the buffer back when a later request ends.
    #[inline(always)]
    pub fn unsignalled(mut self) -> Self {
        self.request.flags.cqe = false;
        self
    }

    /// Makes a message wake a receiver that is armed with [`Wake::Solicited`](super::Wake).
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.request.flags.solicited = true;
        self
    }

    /// Makes a `put`, `put_signal` or `get` combine its data into the destination.
    #[inline(always)]
    pub fn reduce(mut self, reduce: Reduce) -> Self {
        self.request.reduce = Some(reduce);
        self
    }

    #[inline(always)]
    pub(super) fn stage(mut self, stage: Stage<'_>) -> Result<(), Rejected<Option<Buffer>>> {
        self.try_stage(stage).map_err(|error| Rejected { error, returned: self.local.buffer })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_stage(&mut self, stage: Stage<'_>) -> Result<()> {
        let Self { id, request, local: Local { ref mut buffer, ref part }, at, second } = *self;
        let (one, several);
        let payload = match (part, &*buffer) {
            (Part::Inline(bytes), _) => Payload::Inline(bytes),
            (_, None) => Payload::Sges(&[]),
            (Part::Whole, Some(buffer)) => {
                one = [buffer.sge()];
                Payload::Sges(&one)
            }
            (Part::One(range), Some(buffer)) => {
                one = [buffer.sge_of(range)?];
                Payload::Sges(&one)
            }
            (Part::Several(ranges), Some(buffer)) => {
                several = gather(buffer, ranges, request.op, stage.limits)?;
                Payload::Sges(&several)
            }
        };
        if let Some(at) = at {
            at.check(payload.len())?;
        }
        match second {
            Second::None => {}
            Second::Signal(word) => word.check_signal(request.target)?,
            Second::Named(other) => same_peer(request.target, other)?,
        }
        // SAFETY: the SGEs lie in the buffer, which the queue holds until the request ends.
        unsafe { stage.write(Request { payload, ..request }, Audience::Caller, id, buffer) }
    }
}

/// The SGEs of several ranges, followed by empty ones, which the encoder drops.
fn gather(
    buffer: &Buffer,
    ranges: &[Range<usize>],
    op: Op,
    limits: &Limits,
) -> Result<[Sge; MAX_SGES]> {
    let mut sges = [Sge::default(); MAX_SGES];
    let mut count = 0;
    for range in ranges {
        let sge = buffer.sge_of(range)?;
        if let Some(place) = sges.get_mut(count) {
            *place = sge;
        }
        count += usize::from(sge.len != 0);
    }
    let opcode = op.opcode();
    match count <= MAX_SGES {
        true => Ok(sges),
        false => {
            Err(RequestError::TooManySges { opcode, count, max: limits.max_sges(opcode) }.into())
        }
    }
}
