//! The signal that may follow a put.

use std::ffi::c_void;

use udma::rma::Signal;
use zerocopy::TryFromBytes;

use super::{symmetric, udma_rma};
use crate::boundary::member;
use crate::error::{Failed, Result};

/// What a signal does to its word.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_signal_op {
    /// Stores 64 bits.
    UDMA_SIGNAL_SET,
    /// Adds to 64 bits.
    UDMA_SIGNAL_ADD,
    /// Stores 32 bits.
    UDMA_SIGNAL_SET32,
    /// Adds to 32 bits.
    UDMA_SIGNAL_ADD32,
}

/// A change to a word at the target, which is seen only after the data that it goes with.
#[repr(C)]
pub struct udma_signal {
    /// The symmetric word.
    pub word: *mut c_void,
    /// The value to store or add.
    pub value: u64,
    /// A udma_signal_op.
    pub op: u32,
}

impl udma_signal {
    /// The signal, if it stores 64 bits.
    #[inline(always)]
    pub(super) fn plain(&self, context: &udma_rma) -> Result<Option<Signal>> {
        let is_plain = self.op == udma_signal_op::UDMA_SIGNAL_SET as u32;
        is_plain
            .then(|| Self { op: udma_signal_op::UDMA_SIGNAL_SET as u32, ..*self }.parse(context))
            .transpose()
    }

    #[inline(always)]
    pub(super) fn parse(&self, context: &udma_rma) -> Result<Signal> {
        let &Self { word, value, op } = self;
        let wide = || symmetric::<u64>(context, "word", word, 1);
        let narrow = || symmetric::<u32>(context, "word", word, 1);
        Ok(match member(op)? {
            udma_signal_op::UDMA_SIGNAL_SET => Signal::set(wide()?, value),
            udma_signal_op::UDMA_SIGNAL_ADD => Signal::add(wide()?, value),
            udma_signal_op::UDMA_SIGNAL_SET32 => Signal::set(narrow()?, narrowed(value)?),
            udma_signal_op::UDMA_SIGNAL_ADD32 => Signal::add(narrow()?, narrowed(value)?),
        })
    }
}

fn narrowed(value: u64) -> Result<u32> {
    value.try_into().map_err(|_| {
        Failed::invalid(format_args!("{value} does not fit a signal of 32 bits; use one of 64"))
    })
}
