//! The RMA service's functions, and their bodies.

use strum::FromRepr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::rma::{Amo, AtomicValue, Error, Result, Route, Signal, Sym, from_bits};

pub(super) const SERVICE: u8 = 0x10;

/// The low byte of a function id.
#[derive(Clone, Copy, PartialEq, Eq, FromRepr)]
#[repr(u8)]
pub(super) enum Function {
    /// These four take a [`Transfer`].
    Put = 1,
    Get,
    Copy,
    Reduce,
    /// Takes a [`Signalled`].
    PutSignal,
    /// These two take a [`RoutedAtomic`].
    Update,
    Fetch,
    /// These two take nothing.
    Fence,
    Quiet,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Way {
    pe: usize,
    /// The relay's number plus one, or 0 for none.
    relay: usize,
    qp: usize,
}

impl From<Route> for Way {
    #[inline(always)]
    fn from(Route { pe, relay, qp }: Route) -> Self {
        Self { pe, relay: relay.map_or(0, |relay| relay.saturating_add(1)), qp }
    }
}

impl From<Way> for Route {
    #[inline(always)]
    fn from(Way { pe, relay, qp }: Way) -> Self {
        Self { pe, relay: relay.checked_sub(1), qp }
    }
}

/// It fills one cache line together with the head.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Transfer {
    far: u64,
    near: u64,
    len: usize,
    pub(super) way: Way,
    /// Only for a reduce.
    pub(super) element: u8,
    pub(super) operator: u8,
    unused: [u8; 6],
}

impl Transfer {
    /// Between `near` and as much of `far` as that covers.
    #[inline(always)]
    pub(super) fn new<T>(far: Sym<T>, near: Sym<T>, route: Route) -> Result<Self> {
        Ok(Self {
            far: far.part(0, near.len())?.to_word(),
            near: near.to_word(),
            len: near.len() * size_of::<T>(),
            way: route.into(),
            element: 0,
            operator: 0,
            unused: [0; 6],
        })
    }

    /// The far side and the near side.
    #[inline(always)]
    pub(super) fn sides(&self) -> Result<(Sym<u8>, Sym<u8>)> {
        Ok((Sym::from_word(self.far, self.len)?, Sym::from_word(self.near, self.len)?))
    }
}

#[derive(Clone, Copy, FromRepr)]
#[repr(u16)]
enum Verb {
    Fetch,
    Set,
    CompareSwap,
    Add,
    Increment,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Atomic {
    word: u64,
    value: u64,
    expected: u64,
    pub(super) width: u32,
    pub(super) is_float: u16,
    verb: u16,
}

impl Atomic {
    #[inline(always)]
    pub(super) fn new(change: Signal) -> Result<Self> {
        let (word, is_float, amo) = change.parts()?;
        let (verb, value, expected) = match amo {
            Amo::Fetch => (Verb::Fetch, 0, 0),
            Amo::Set(value) => (Verb::Set, value, 0),
            Amo::CompareSwap { expected, value } => (Verb::CompareSwap, value, expected),
            Amo::Add(value) => (Verb::Add, value, 0),
            Amo::Increment => (Verb::Increment, 0, 0),
            Amo::And(value) => (Verb::And, value, 0),
            Amo::Or(value) => (Verb::Or, value, 0),
            Amo::Xor(value) => (Verb::Xor, value, 0),
        };
        let (width, is_float) = (word.len() as u32, is_float.into());
        Ok(Self { word: word.to_word(), value, expected, width, is_float, verb: verb as u16 })
    }

    /// The word and the operation, for the `T` that `width` and `is_float` describe.
    #[inline(always)]
    pub(super) fn typed<T: AtomicValue>(&self) -> Result<(Sym<T>, Amo<T>)> {
        let (value, expected) = (from_bits(self.value), from_bits(self.expected));
        let amo = match Verb::from_repr(self.verb).ok_or_else(|| unknown("atomic", self.verb))? {
            Verb::Fetch => Amo::Fetch,
            Verb::Set => Amo::Set(value),
            Verb::CompareSwap => Amo::CompareSwap { expected, value },
            Verb::Add => Amo::Add(value),
            Verb::Increment => Amo::Increment,
            Verb::And => Amo::And(value),
            Verb::Or => Amo::Or(value),
            Verb::Xor => Amo::Xor(value),
        };
        Ok((Sym::from_word(self.word, size_of::<T>())?.cast()?, amo))
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RoutedAtomic {
    pub(super) atomic: Atomic,
    pub(super) way: Way,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Signalled {
    pub(super) transfer: Transfer,
    pub(super) signal: Atomic,
}

#[cold]
pub(super) fn unknown(kind: &str, code: impl Into<u32>) -> Error {
    Error::Misuse {
        what: format!("a message names the unknown {kind} {}", code.into()),
        cure: "send it with `Client::rma`",
    }
}
