//! The rows that the arguments ask for.

use std::collections::BTreeSet;

use clap::ValueEnum;
use udma::sqe::{Element, Limits, Operator, Reduce};

use super::layout::Shape;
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
    Register,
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
            Self::Register => api != Api::Rma,
            _ => true,
        }
    }

    /// The nearest to `asked` that it can run.
    fn fit(self, asked: Shape) -> Shape {
        let Shape { size, batch, offset, .. } = asked;
        let in_units = |size: usize, unit| Shape {
            size: size.next_multiple_of(unit),
            offset: offset / unit * unit,
            ..asked
        };
        match self {
            Self::Put | Self::Get | Self::PutSignal | Self::Memcpy => asked,
            Self::FetchAdd | Self::CompareSwap => in_units(WORD, WORD),
            Self::Reduce => in_units(size, REDUCE.element.bytes()),
            Self::Send => Shape::plain(size, batch),
            Self::FlagPingpong => Shape::plain(WORD, batch),
            Self::Barrier => Shape::plain(WORD, 1),
            Self::Register => Shape { size: size.max(1), batch: 1, offset: 0, ..asked },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub op: Op,
    pub shape: Shape,
}

/// Each case once, by operation and then by size.
pub fn cases(args: &Args) -> BTreeSet<Case> {
    let is_default = |op: &Op| op.is_in(args.api) && *op != Op::Register;
    let all: Vec<_> = Op::value_variants().iter().copied().filter(is_default).collect();
    let ops = if args.ops.is_empty() { &all } else { &args.ops };
    let swept = args.sweep.iter().flat_map(|sweep| &sweep.0);
    let asked: Vec<_> = args.sizes.iter().chain(swept).copied().collect();
    let sizes = if asked.is_empty() { &DEFAULT_SIZES[..] } else { &asked };
    let (batch, bytes) = match args.batch {
        Some(batch) => (batch, MAX_BYTES),
        None => (DEFAULT_BATCH, DEFAULT_BATCH_BYTES),
    };
    let case = |op: Op, size| {
        let shape = op.fit(Shape { size, batch, offset: args.offset, memory: args.memory });
        let batch = (bytes / shape.size.max(1)).clamp(1, shape.batch);
        Case { op, shape: Shape { batch, ..shape } }
    };
    ops.iter().flat_map(|&op| sizes.iter().map(move |&size| case(op, size))).collect()
}
