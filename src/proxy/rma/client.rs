//! The RMA service's calls.

use super::wire::{Atomic, Function, RoutedAtomic, SERVICE, Signalled, Transfer};
use crate::proxy::{Address, Client, Result};
use crate::rma::{Amo, AtomicValue, Plain, Reducible, Route, Signal, Sym, from_bits};
use crate::sqe::Operator;

/// A client's calls to one [`RmaService`](super::RmaService).
///
/// They mean what those of [`Context`](crate::rma::Context) do. Transfers are its `_nbi` forms:
/// the local side is symmetric memory, gives the length, and is in use until [`Self::quiet`].
pub struct RmaClient<'c> {
    client: &'c mut Client,
    instance: u8,
}

impl Client {
    /// The calls of the RMA service that was registered as `instance`.
    #[inline(always)]
    pub fn rma(&mut self, instance: u8) -> RmaClient<'_> {
        RmaClient { client: self, instance }
    }
}

impl RmaClient<'_> {
    /// Starts a copy of this rank's `values` to the start of a PE's `array`.
    #[inline]
    pub fn put<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: Sym<T>,
        to: impl Into<Route>,
    ) -> Result<()> {
        self.post(Function::Put, &Transfer::new(array, values, to.into())?)
    }

    /// Starts a put, and after its last byte a signal. An empty put still signals.
    #[inline]
    pub fn put_signal<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: Sym<T>,
        signal: Signal,
        to: impl Into<Route>,
    ) -> Result<()> {
        let transfer = Transfer::new(array, values, to.into())?;
        self.post(Function::PutSignal, &Signalled { transfer, signal: Atomic::new(signal)? })
    }

    /// Starts to fill this rank's `into` from the start of a PE's `array`.
    #[inline]
    pub fn get<T: Plain>(
        &mut self,
        into: Sym<T>,
        array: Sym<T>,
        from: impl Into<Route>,
    ) -> Result<()> {
        self.post(Function::Get, &Transfer::new(array, into, from.into())?)
    }

    /// Starts a copy of `values` to the start of `array`, both on this rank.
    #[inline]
    pub fn copy<T: Plain>(&mut self, array: Sym<T>, values: Sym<T>) -> Result<()> {
        self.post(Function::Copy, &Transfer::new(array, values, Route::to(0))?)
    }

    /// Starts to combine this rank's `values` into a PE's `array`, each element atomically.
    #[inline]
    pub fn reduce<T: Reducible>(
        &mut self,
        array: Sym<T>,
        values: Sym<T>,
        operator: Operator,
        to: impl Into<Route>,
    ) -> Result<()> {
        let mut transfer = Transfer::new(array, values, to.into())?;
        (transfer.element, transfer.operator) = (T::ELEMENT as u8, operator as u8);
        self.post(Function::Reduce, &transfer)
    }

    /// Starts an atomic on the first element of `word`, whose old value is not wanted.
    #[inline]
    pub fn update<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<()> {
        self.post(Function::Update, &routed(word, amo, on.into())?)
    }

    /// Runs an atomic on the first element of `word`, and returns the old value.
    #[inline]
    pub fn fetch<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<T> {
        let body = routed(word, amo, on.into())?;
        self.client.call(self.address(Function::Fetch), &body).map(from_bits)
    }

    /// Orders the earlier operations on each PE before the later ones on that PE.
    #[inline]
    pub fn fence(&mut self) -> Result<()> {
        self.post(Function::Fence, &())
    }

    /// Waits until this client's operations are complete, and returns the first failure.
    #[inline]
    pub fn quiet(&mut self) -> Result<()> {
        self.client.call(self.address(Function::Quiet), &())
    }

    #[inline(always)]
    fn address(&self, function: Function) -> Address {
        Address::new(u16::from_be_bytes([SERVICE, function as u8]), self.instance)
    }

    #[inline(always)]
    fn post(&mut self, function: Function, body: &impl Plain) -> Result<()> {
        self.client.post(self.address(function), body)
    }
}

#[inline(always)]
fn routed<T: AtomicValue>(word: Sym<T>, amo: Amo<T>, route: Route) -> Result<RoutedAtomic> {
    Ok(RoutedAtomic { atomic: Atomic::new(Signal::of(word, amo))?, way: route.into() })
}
