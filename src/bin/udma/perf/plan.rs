//! The rows that the arguments ask for.

use std::collections::BTreeSet;

use clap::ValueEnum;
use udma::sqe::{Element, Limits, Operator, Reduce};

use super::{Api, Args};

/// The most bytes in one operation, and in one batch.
pub const MAX_BYTES: usize = 1 << 30;
/// The width of an atomic, a signal and a flag.
pub const WORD: usize = size_of::<u64>();
/// Integers, so that the sum of any number of rounds is exact.
pub const REDUCE: Reduce = Reduce { element: Element::U32, operator: Operator::Add };

const DEFAULT_SIZES: [usize; 5] = [8, 256, 4 << 10, 64 << 10, 1 << 20];
const DEFAULT_BATCH: usize = 32;
/// Each operation of a batch has its own memory, so a larger default would measure cache misses.
const DEFAULT_BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    Put,
    Get,
    PutSignal,
    FetchAdd,
    CompareSwap,
    Reduce,
    Send,
    Barrier,
    Memcpy,
    FlagPingpong,
}

impl Op {
    /// Whether a device with these limits has the operation.
    pub fn is_within(self, limits: &Limits) -> bool {
        match self {
            Self::FetchAdd => limits.faa,
            Self::CompareSwap => limits.cas,
            Self::Reduce => limits.reduce,
            _ => true,
        }
    }

    /// Whether this level of the library has the operation.
    pub fn is_in(self, api: Api) -> bool {
        match self {
            Self::Send => api == Api::Queue,
            Self::Barrier => api == Api::Rma,
            _ => true,
        }
    }

    /// The bytes that it moves when asked for `size`.
    fn fit(self, size: usize) -> usize {
        match self {
            Self::FetchAdd | Self::CompareSwap | Self::Barrier | Self::FlagPingpong => WORD,
            Self::Reduce => size.next_multiple_of(REDUCE.element.bytes()),
            _ => size,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub op: Op,
    pub size: usize,
    pub batch: usize,
}

/// Each case once, by operation and then by size.
pub fn cases(args: &Args) -> BTreeSet<Case> {
    let all: Vec<_> =
        Op::value_variants().iter().copied().filter(|op| op.is_in(args.api)).collect();
    let ops = if args.ops.is_empty() { &all } else { &args.ops };
    let swept = args.sweep.iter().flat_map(|sweep| &sweep.0);
    let asked: Vec<_> = args.sizes.iter().chain(swept).copied().collect();
    let sizes = if asked.is_empty() { &DEFAULT_SIZES[..] } else { &asked };
    let (batch, bytes) = match args.batch {
        Some(batch) => (batch, MAX_BYTES),
        None => (DEFAULT_BATCH, DEFAULT_BATCH_BYTES),
    };
    let case = |op, size: usize| {
        let batch = if op == Op::Barrier { 1 } else { (bytes / size.max(1)).clamp(1, batch) };
        Case { op, size, batch }
    };
    ops.iter().flat_map(|&op| sizes.iter().map(move |&size| case(op, op.fit(size)))).collect()
}
