//! Why a request cannot be encoded, or bytes cannot be decoded.

use thiserror::Error;

use super::{Depth, Element, Opcode};

/// A request, or a part of one, that the format or the device cannot carry. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum RequestError {
    #[error("{opcode} has {count} SGEs but takes at most {max}; split it or merge the ranges")]
    TooManySges { opcode: Opcode, count: usize, max: usize },

    #[error("{opcode} has no SGE but needs exactly one; name a local range")]
    MissingSge { opcode: Opcode },

    #[error("{opcode} has {len} inline bytes but takes at most {max}; pass them in a buffer")]
    InlineTooLong { opcode: Opcode, len: usize, max: usize },

    #[error("{opcode} has no inline form; give it SGEs or a buffer")]
    NoInlineForm { opcode: Opcode },

    #[error("{opcode} moves {len} bytes but takes at most {max}; split it into several requests")]
    TooLong { opcode: Opcode, len: u64, max: u64 },

    #[error("{field} {value:#x} does not fit its {bits}-bit field; use a value below 2^{bits}")]
    FieldTooWide { field: &'static str, value: u128, bits: u32 },

    #[error("{field} {addr:#x} is misaligned; use a multiple of {align}")]
    Misaligned { field: &'static str, addr: u64, align: u64 },

    #[error("{opcode} cannot be {width} bytes wide; give it a result of {widths} bytes")]
    BadAtomicWidth { opcode: Opcode, width: u64, widths: &'static str },

    #[error("{len} bytes are not a whole number of {element} elements; use a multiple of {}",
        element.bytes())]
    PartialElement { len: u64, element: Element },

    #[error("{opcode} cannot reduce; use write, write_notify or read")]
    CannotReduce { opcode: Opcode },

    #[error("{opcode} has no published layout and cannot be emitted; use cas, read or write")]
    NoLayout { opcode: Opcode },

    #[error("the device cannot do {feature}; check its limits and use another operation")]
    Unsupported { feature: &'static str },

    #[error("{ring} depth {depth} is invalid; use a power of two from {} to {max}", Depth::MIN)]
    BadDepth { ring: &'static str, depth: u32, max: u32 },

    #[error("{0:?} is not an EID; write eight groups of four hex digits, with `:` between")]
    BadEid(Box<str>),
}

/// Bytes that are not a WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum DecodeError {
    #[error("opcode {0:#04x} is unknown; check that the bytes start at a WQE's first block")]
    UnknownOpcode(u8),

    #[error("the WQE is {needed} blocks long but {given} were given; give all of its blocks")]
    Truncated { needed: usize, given: usize },

    #[error("{field} is {value}, but {opcode} allows {min} to {max}")]
    OutOfRange { opcode: Opcode, field: &'static str, value: usize, min: usize, max: usize },

    #[error("{field} is {value}, which {opcode} does not define")]
    Undefined { opcode: Opcode, field: &'static str, value: u32 },
}
