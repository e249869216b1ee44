//! A work request: everything that a WQE says, as a value.

use strum::{Display, EnumString, FromRepr, VariantArray};

use super::{Key, Opcode, Reduce, Sge, Target};

/// When a WQE may run, relative to others in its queue. It prints and parses as its lower-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Order {
    /// At any time. A later `Strong` WQE does not wait for it.
    None = 0,
    /// At any time, even before an earlier `Strong` WQE. A later `Strong` WQE waits for it.
    Relaxed = 1,
    /// Once every earlier `Relaxed` and `Strong` WQE has completed.
    Strong = 2,
}

/// Ordering and reporting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flags {
    /// When the WQE may run.
    pub order: Order,
    /// The receiver reports its completion in order with those of earlier WQEs.
    pub comp_order: bool,
    /// Waits for earlier reads and atomics, though not for earlier writes.
    pub fence: bool,
    /// Wakes a receiver that is armed for solicited messages only.
    pub solicited: bool,
    /// Reports success. A failure is always reported.
    pub cqe: bool,
}

impl Flags {
    /// In program order, with a completion: the default.
    pub const ORDERED: Self =
        Self { order: Order::Strong, comp_order: true, fence: true, solicited: false, cqe: true };

    /// In any order with other relaxed work, with a completion.
    pub const RELAXED: Self =
        Self { order: Order::Relaxed, comp_order: false, fence: false, ..Self::ORDERED };

    /// The same flags, with no completion on success.
    #[inline(always)]
    #[must_use]
    pub const fn unsignalled(self) -> Self {
        Self { cqe: false, ..self }
    }
}

impl Default for Flags {
    fn default() -> Self {
        Self::ORDERED
    }
}

/// The local side of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// Ranges of local memory, which the device reads or writes later. Empty ones are dropped.
    Sges(&'a [Sge]),
    /// Bytes that are copied into the WQE, and so are free again when the post returns.
    Inline(&'a [u8]),
}

impl Payload<'_> {
    /// The number of bytes that the request moves.
    #[inline(always)]
    pub fn len(&self) -> u64 {
        match self {
            Self::Sges(sges) => sges.iter().map(|sge| u64::from(sge.len)).sum(),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }

    /// Whether the request moves no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A 64-bit word at the target's peer that is stored or added to after the data has landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// The segment that holds the word.
    pub key: Key,
    /// The word's address, a multiple of 8.
    pub addr: u64,
    /// The value to store or add.
    pub value: u64,
}

/// An opcode with its operands. `addr` is an address in the target segment.
///
/// An atomic's width is the length of its one SGE, which receives the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is described by the `Opcode` of its name")]
pub enum Op {
    Send,
    SendImm { imm: u64 },
    SendInv { invalidate: Key },
    Write { addr: u64 },
    WriteImm { addr: u64, imm: u64, receiver: Key },
    WriteNotify { addr: u64, notify: Signal },
    Read { addr: u64 },
    Cas { addr: u64, compare: u128, swap: u128 },
    Swap { addr: u64 },
    Store { addr: u64 },
    Load { addr: u64 },
    Faa { addr: u64, add: u64 },
    Nop,
    WriteAtomicAdd { addr: u64, add: Signal },
}

impl Op {
    /// The opcode alone.
    #[inline(always)]
    pub const fn opcode(&self) -> Opcode {
        match self {
            Self::Send => Opcode::Send,
            Self::SendImm { .. } => Opcode::SendImm,
            Self::SendInv { .. } => Opcode::SendInv,
            Self::Write { .. } => Opcode::Write,
            Self::WriteImm { .. } => Opcode::WriteImm,
            Self::WriteNotify { .. } => Opcode::WriteNotify,
            Self::Read { .. } => Opcode::Read,
            Self::Cas { .. } => Opcode::Cas,
            Self::Swap { .. } => Opcode::Swap,
            Self::Store { .. } => Opcode::Store,
            Self::Load { .. } => Opcode::Load,
            Self::Faa { .. } => Opcode::Faa,
            Self::Nop => Opcode::Nop,
            Self::WriteAtomicAdd { .. } => Opcode::WriteAtomicAdd,
        }
    }

    /// The address in the target segment. Sends and `Nop` have none.
    #[inline(always)]
    pub fn remote_addr(mut self) -> Option<u64> {
        self.remote_addr_mut().copied()
    }

    /// The same operation, `bytes` further into the target segment.
    pub(crate) fn advanced(mut self, bytes: u64) -> Self {
        if let Some(addr) = self.remote_addr_mut() {
            *addr = addr.wrapping_add(bytes);
        }
        self
    }

    #[inline(always)]
    fn remote_addr_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Send | Self::SendImm { .. } | Self::SendInv { .. } | Self::Nop => None,
            Self::Write { addr }
            | Self::WriteImm { addr, .. }
            | Self::WriteNotify { addr, .. }
            | Self::Read { addr }
            | Self::Cas { addr, .. }
            | Self::Swap { addr }
            | Self::Store { addr }
            | Self::Load { addr }
            | Self::Faa { addr, .. }
            | Self::WriteAtomicAdd { addr, .. } => Some(addr),
        }
    }
}

/// One work request. It is checked when it is encoded or posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// What to do.
    pub op: Op,
    /// Where to do it. `Nop` has no target and leaves this out of its WQE.
    pub target: Target,
    /// The local source or destination.
    pub payload: Payload<'a>,
    /// Ordering and reporting.
    pub flags: Flags,
    /// For `Write`, `WriteNotify` and `Read`: combine into the destination.
    pub reduce: Option<Reduce>,
}

impl<'a> Request<'a> {
    /// Any operation, with [`Flags::ORDERED`].
    #[inline(always)]
    pub const fn new(op: Op, target: Target, payload: Payload<'a>) -> Self {
        Self { op, target, payload, flags: Flags::ORDERED, reduce: None }
    }

    /// Copies `source` to `addr` in the target segment.
    #[inline(always)]
    pub const fn write(target: Target, addr: u64, source: Payload<'a>) -> Self {
        Self::new(Op::Write { addr }, target, source)
    }

    /// Fills `destination` from `addr` in the target segment.
    #[inline(always)]
    pub const fn read(target: Target, addr: u64, destination: &'a [Sge]) -> Self {
        Self::new(Op::Read { addr }, target, Payload::Sges(destination))
    }

    /// Does nothing, and completes once all earlier ordered work has.
    #[inline(always)]
    pub fn nop() -> Self {
        Self::new(Op::Nop, Target::default(), Payload::Sges(&[]))
    }

    /// The same request with other flags.
    #[inline(always)]
    #[must_use]
    pub const fn with_flags(self, flags: Flags) -> Self {
        Self { flags, ..self }
    }

    /// The same transfer, combined into its destination.
    #[inline(always)]
    #[must_use]
    pub const fn with_reduce(self, reduce: Reduce) -> Self {
        Self { reduce: Some(reduce), ..self }
    }
}
