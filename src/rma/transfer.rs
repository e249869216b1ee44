//! Put, get and reduce: the calls.

use half::{bf16, f16};
use zerocopy::IntoBytes;

use super::local::{Direction, Near};
use super::movement::Movement;
use super::{Context, Error, Local, Pending, Plain, Result, Signal, Sym};
use crate::Rejected;
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::Buffer;
use crate::qp_table::{Route, Routing};
use crate::sqe::{Element, Operator, Reduce};

/// The least that is worth a route of its own in a striped transfer.
const MIN_STRIPE: usize = 32 << 10;

/// A type that the device can reduce.
pub trait Reducible: Plain {
    /// Its name in a WQE.
    const ELEMENT: Element;
}

macro_rules! reducible {
    ($($type:ty: $element:ident),*) => {$(
        impl Reducible for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}
reducible!(i8: I8, i16: I16, i32: I32, u8: U8, u16: U16, u32: U32, f16: F16, f32: F32, bf16: Bf16);

#[inline(always)]
fn source<T: Plain>(values: &[T]) -> Near<'_> {
    Near::Call(Borrowed::Plain(values.as_bytes()))
}

#[inline(always)]
fn destination<T: Plain>(values: &mut [T]) -> Near<'_> {
    Near::Call(Borrowed::Destination(SharedBytes::from_mut(values.as_mut_bytes())))
}

#[inline(always)]
fn until_quiet<T>(local: impl Into<Local<T>>, direction: Direction) -> Near<'static> {
    Near::Quiet(local.into().place, direction)
}

#[inline(always)]
fn with<T: Reducible>(operator: Operator) -> Reduce {
    Reduce { element: T::ELEMENT, operator }
}

/// # Transfers
///
/// The local side gives the length; the symmetric array may be longer. A blocking put returns when
/// its source is free, and a blocking get when its data is there. Calls that end in `_nbi` return at
/// once and use their local side until `quiet`.
impl<R: Routing> Context<R> {
    /// Copies `values` to the start of a PE's `array`.
    #[inline(always)]
    pub fn put<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: &[T],
        to: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, source(values))?, to.into())
    }

    /// Starts a put.
    #[inline(always)]
    pub fn put_nbi<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: impl Into<Local<T>>,
        to: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, until_quiet(values, Direction::Put))?, to.into())
    }

    /// A put, and after its last byte a signal. An empty put still signals.
    #[inline(always)]
    pub fn put_signal<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: &[T],
        signal: Signal,
        to: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, source(values))?.signal(signal), to.into())
    }

    /// Starts a put with a signal.
    #[inline(always)]
    pub fn put_signal_nbi<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: impl Into<Local<T>>,
        signal: Signal,
        to: impl Into<Route>,
    ) -> Result<()> {
        self.run(
            Movement::new(array, until_quiet(values, Direction::Put))?.signal(signal),
            to.into(),
        )
    }

    /// Fills `into` from the start of a PE's `array`.
    #[inline(always)]
    pub fn get<T: Plain>(
        &mut self,
        into: &mut [T],
        array: Sym<T>,
        from: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, destination(into))?, from.into())
    }

    /// Starts a get.
    #[inline(always)]
    pub fn get_nbi<T: Plain>(
        &mut self,
        into: impl Into<Local<T>>,
        array: Sym<T>,
        from: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, until_quiet(into, Direction::Get))?, from.into())
    }

    /// Combines `values` into a PE's `array`, each element atomically.
    #[inline(always)]
    pub fn reduce<T: Reducible>(
        &mut self,
        array: Sym<T>,
        values: &[T],
        operator: Operator,
        to: impl Into<Route>,
    ) -> Result<()> {
        self.run(Movement::new(array, source(values))?.reduce(with::<T>(operator)), to.into())
    }

    /// Starts a reduce, with a signal after it if one is given.
    #[inline(always)]
    pub fn reduce_nbi<T: Reducible>(
        &mut self,
        array: Sym<T>,
        values: impl Into<Local<T>>,
        operator: Operator,
        signal: Option<Signal>,
        to: impl Into<Route>,
    ) -> Result<()> {
        let movement =
            Movement::new(array, until_quiet(values, Direction::Put))?.reduce(with::<T>(operator));
        self.run(Movement { signal, ..movement }, to.into())
    }

    /// Starts a get that combines a PE's `array` into local memory.
    #[inline]
    pub fn get_reduce_nbi<T: Reducible>(
        &mut self,
        into: impl Into<Local<T>>,
        array: Sym<T>,
        operator: Operator,
        from: impl Into<Route>,
    ) -> Result<()> {
        self.run(
            Movement::new(array, until_quiet(into, Direction::Get))?.reduce(with::<T>(operator)),
            from.into(),
        )
    }

    /// Starts a put of a whole buffer, which [`Self::reclaim`] gives back.
    pub fn put_buffer<T: Plain>(
        &mut self,
        array: Sym<T>,
        buffer: Buffer,
        to: impl Into<Route>,
    ) -> Result<Pending<Buffer>, Rejected<Option<Buffer>, Error>> {
        self.lend(array, buffer, Direction::Put, to.into())
    }

    /// Starts a get into a whole buffer, which [`Self::reclaim`] gives back.
    pub fn get_buffer<T: Plain>(
        &mut self,
        buffer: Buffer,
        array: Sym<T>,
        from: impl Into<Route>,
    ) -> Result<Pending<Buffer>, Rejected<Option<Buffer>, Error>> {
        self.lend(array, buffer, Direction::Get, from.into())
    }

    fn lend<T: Plain>(
        &mut self,
        array: Sym<T>,
        mut buffer: Buffer,
        direction: Direction,
        route: Route,
    ) -> Result<Pending<Buffer>, Rejected<Option<Buffer>, Error>> {
        let near = Near::Buffer(&raw mut *buffer, direction);
        let begun = array
            .cast::<u8>()
            .and_then(|bytes| Ok((Movement::new(bytes, near)?, self.books.ledger.issue(true)?)));
        let (movement, ticket) = match begun {
            Ok(begun) => begun,
            Err(error) => return Err(Rejected { error, returned: Some(buffer) }),
        };
        self.books.ledger.entry(ticket).buffer = Some(buffer);
        let Err(error) = self.run(Movement { ticket: Some(ticket), ..movement }, route) else {
            return Ok(Pending::new(self.books.ledger.id(), ticket));
        };
        // A buffer of which pieces were posted stays in the ledger for as long as the queues live.
        let is_free = self.books.ledger.entry(ticket).flying.is_none();
        Err(Rejected {
            error,
            returned: if is_free { self.books.ledger.close(ticket).buffer.take() } else { None },
        })
    }

    /// Starts a put that is spread over `routes`, such as those of [`Self::routes`], to add up the
    /// bandwidth of their links. They must all lead to one PE.
    pub fn put_striped_nbi<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: impl Into<Local<T>>,
        routes: &[Route],
    ) -> Result<()> {
        self.stripe(array, values.into(), Direction::Put, routes)
    }

    /// Starts a get that is spread over `routes`.
    pub fn get_striped_nbi<T: Plain>(
        &mut self,
        into: impl Into<Local<T>>,
        array: Sym<T>,
        routes: &[Route],
    ) -> Result<()> {
        self.stripe(array, into.into(), Direction::Get, routes)
    }

    fn stripe<T: Plain>(
        &mut self,
        array: Sym<T>,
        local: Local<T>,
        direction: Direction,
        routes: &[Route],
    ) -> Result<()> {
        let len = local.place.len();
        let bytes = array.part(0, len / size_of::<T>())?.cast::<u8>()?;
        if routes.is_empty() || routes.iter().any(|route| route.pe != routes[0].pe) {
            let what =
                format!("the {} routes of a striped transfer do not lead to one PE", routes.len());
            return Err(Error::Misuse { what, cure: "give at least one, and all to the same PE" });
        }
        for &route in routes {
            if !self.is_local(route)? {
                self.table.entry(route).and_then(|_| route.check_live(self.me))?;
            }
        }
        let stripe = len.div_ceil(routes.len()).max(MIN_STRIPE).next_multiple_of(64);
        for (offset, &route) in (0..len).step_by(stripe).zip(routes) {
            let len = stripe.min(len - offset);
            self.run(
                Movement::new(
                    bytes.part(offset, len)?,
                    Near::Quiet(local.place.part(offset, len), direction),
                )?,
                route,
            )?;
        }
        Ok(())
    }
}
