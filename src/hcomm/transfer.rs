//! What moves over a channel, as a value.

use super::{DataType, Error, Number, ReduceOp, Result};
use crate::memory::reduce::Reduction;
use crate::rma::{self, Direction, Local, Plain, Sym};

/// A write or a read of `T`s. The local side gives the length; the remote array may be longer.
#[derive(Clone, Copy)]
#[must_use = "it does nothing until it is given to a stream or a channel"]
pub struct Transfer<T = u8> {
    far: Sym<T>,
    near: Local<T>,
    direction: Direction,
    reduction: Option<Reduction>,
    notify: Option<usize>,
}

impl<T: Plain> Transfer<T> {
    /// Copies local memory to the peer's `destination`.
    #[inline(always)]
    pub fn write(destination: Sym<T>, source: impl Into<Local<T>>) -> Self {
        Self::new(destination, source.into(), Direction::Put)
    }

    /// Copies the peer's `source` to local memory.
    #[inline(always)]
    pub fn read(destination: impl Into<Local<T>>, source: Sym<T>) -> Self {
        Self::new(source, destination.into(), Direction::Get)
    }

    #[inline(always)]
    fn new(far: Sym<T>, near: Local<T>, direction: Direction) -> Self {
        Self { far, near, direction, reduction: None, notify: None }
    }

    /// Combines into the destination, instead of replacing it.
    #[inline(always)]
    pub fn reduce(self, op: ReduceOp) -> Self
    where
        T: Number,
    {
        self.reduce_as(T::DATA_TYPE, op)
    }

    /// [`Self::reduce`] with the bytes read as `data_type`.
    #[inline(always)]
    pub fn reduce_as(self, data_type: DataType, op: ReduceOp) -> Self {
        Self { reduction: Some(Reduction { data_type, op }), ..self }
    }

    /// Sets the peer's notify `index` after the last byte, even if there are none.
    #[inline(always)]
    pub fn notify(self, index: usize) -> Self {
        Self { notify: Some(index), ..self }
    }

    #[inline(always)]
    pub(super) fn untyped(self) -> rma::Result<Untyped> {
        let Self { far, near, direction, reduction, notify } = self;
        let far = far.part(0, near.bytes().len() / size_of::<T>())?.cast()?;
        Ok(Untyped { far, near: near.bytes(), direction, reduction, notify })
    }
}

/// A transfer in bytes, with equally long sides.
#[derive(Clone, Copy)]
pub(super) struct Untyped {
    pub(super) far: Sym<u8>,
    pub(super) near: Local<u8>,
    pub(super) direction: Direction,
    pub(super) reduction: Option<Reduction>,
    pub(super) notify: Option<usize>,
}

/// Checks the two sides of a reduce, which are equally long.
pub(super) fn check_elements(sides: [*const [u8]; 2], data_type: DataType) -> Result<()> {
    for (address, len) in sides.map(|side| (side.addr(), side.len())) {
        if !(address | len).is_multiple_of(data_type.bytes()) {
            return Err(Error::NotElements { address, len, data_type });
        }
    }
    Ok(())
}

/// Checks that the result of a reduce within one rank does not depend on the order of its elements.
pub(super) fn check_apart([to, from]: [*const [u8]; 2]) -> Result<()> {
    let (distance, len) = (to.addr().abs_diff(from.addr()), from.len());
    if (1..len).contains(&distance) { Err(Error::Overlap { distance, len }) } else { Ok(()) }
}
