//! The RMA service's handler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use half::{bf16, f16};

use super::wire::{Function, RoutedAtomic, SERVICE, Signalled, Transfer, unknown};
use crate::proxy::{Error, Handler, Outcome, Request, Result, Server};
use crate::qp_table::{DefaultRouting, Routing};
use crate::rma::{self, Context, Reducible, Route, Signal, to_bits};
use crate::sqe::{Element, Operator};

/// How long a full send queue is a rollback. After that the server waits for room itself, so that
/// the device's time-out can end the wait.
const LONGEST_ROLLBACK: Duration = Duration::from_secs(1);

/// Evaluates `$body` with the word and the operation of an atomic, in their type.
macro_rules! with_type {
    ($atomic:expr, |$word:ident, $amo:ident| $body:expr) => {
        with_type!($atomic, $word, $amo, $body, (4, 0) u32, (8, 0) u64, (4, 1) f32, (8, 1) f64)
    };
    ($atomic:expr, $word:ident, $amo:ident, $body:expr, $($kind:tt $type:ty),*) => {
        match ($atomic.width, $atomic.is_float) {
            $($kind => {
                let ($word, $amo) = $atomic.typed::<$type>()?;
                $body
            })*
            (width, _) => return Err(unknown("type of width", width).into()),
        }
    };
}

/// Serves [`RmaClient`](super::RmaClient)s with one context.
///
/// A message whose send queue is full is rolled back. Clients share the context's fate: when an
/// operation fails, each that has any outstanding gets the error.
pub struct RmaService<R: Routing = DefaultRouting> {
    context: Context<R>,
    /// By client.
    standings: Vec<Standing>,
}

#[derive(Default)]
struct Standing {
    /// Whether it has started an operation since the context's last quiet.
    is_active: bool,
    /// What that quiet found, for its next message.
    failure: Option<Arc<rma::Error>>,
    full_since: Option<Instant>,
}

impl RmaService {
    /// The number of the service.
    pub const ID: u8 = SERVICE;
}

impl Server<'_> {
    /// Registers an [`RmaService`] on `context` as `instance`.
    pub fn register_rma<R: Routing>(&mut self, instance: u8, context: Context<R>) -> Result<()> {
        self.register(SERVICE, instance, RmaService::new(context))
    }
}

impl<R: Routing> RmaService<R> {
    /// The service, for a handler that wraps it.
    pub fn new(context: Context<R>) -> Self {
        Self { context, standings: Vec::new() }
    }

    fn serve(&mut self, request: &mut Request<'_>) -> Result<Outcome> {
        let address = request.address();
        let function =
            Function::from_repr(address.function as u8).ok_or(Error::NoHandler(address))?;
        let client = request.client();
        match function {
            Function::Put | Function::Get | Function::Copy | Function::Reduce => {
                let transfer: Transfer = request.body()?;
                let (far, near) = transfer.sides()?;
                let route = match function {
                    Function::Copy => Route::to(self.context.rank()),
                    _ => transfer.way.into(),
                };
                self.start(client, route, |context| match function {
                    Function::Get => context.get_nbi(near, far, route),
                    Function::Reduce => reduce(context, &transfer),
                    _ => context.put_nbi(far, near, route),
                })
            }
            Function::PutSignal => {
                let Signalled { transfer, signal } = request.body()?;
                let ((far, near), route) = (transfer.sides()?, transfer.way.into());
                let signal = with_type!(signal, |word, amo| Signal::of(word, amo));
                self.start(client, route, |context| {
                    context.put_signal_nbi(far, near, signal, route)
                })
            }
            Function::Update | Function::Fetch => {
                let RoutedAtomic { atomic, way } = request.body()?;
                let route = way.into();
                with_type!(atomic, |word, amo| self.start(client, route, |context| {
                    match function {
                        Function::Update => context.update(word, amo, route),
                        _ => {
                            context.fetch(word, amo, route).map(|old| request.reply(&to_bits(old)))
                        }
                    }
                }))
            }
            Function::Fence => Ok(self.context.fence().map(|()| Outcome::Done)?),
            Function::Quiet => self.complete(client).map(|()| Outcome::Done),
        }
    }

    /// Starts an operation, unless its send queue is full.
    #[inline(always)]
    fn start(
        &mut self,
        client: usize,
        route: Route,
        operation: impl FnOnce(&mut Context<R>) -> rma::Result<()>,
    ) -> Result<Outcome> {
        let standing = &mut self.standings[client];
        if !self.context.has_room(route)?
            && standing.full_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_ROLLBACK
        {
            return Ok(Outcome::Rollback);
        }
        (standing.is_active, standing.full_since) = (true, None);
        operation(&mut self.context)?;
        Ok(Outcome::Done)
    }

    /// Completes a client's operations, and returns its failure.
    fn complete(&mut self, client: usize) -> Result<()> {
        if self.standings[client].is_active {
            self.settle();
        }
        self.standings[client].failure.take().map_or(Ok(()), |error| Err(Error::Rma(error)))
    }

    /// Completes everything. A quiet reports a failure once, so all whom it may concern get a copy.
    fn settle(&mut self) {
        let failure = self.context.quiet().err().map(Arc::new);
        for standing in &mut self.standings {
            if std::mem::take(&mut standing.is_active) {
                standing.failure.clone_from(&failure);
            }
        }
    }
}

impl<R: Routing> Handler for RmaService<R> {
    fn handle(&mut self, request: &mut Request<'_>) -> Result<Outcome> {
        let client = request.client();
        if self.standings.len() <= client {
            self.standings.resize_with(client + 1, Standing::default);
        }
        let outcome = match self.standings[client].failure.take() {
            Some(error) => Err(Error::Rma(error)),
            None => self.serve(request),
        };
        outcome.or_else(|error| {
            // The error takes the place of the client's next quiet, so it must mean as much: the
            // earlier operations have ended, and their route takes new ones.
            self.settle();
            self.standings[client].full_since = None;
            self.complete(client).and(Err(error))
        })
    }

    fn quit(&mut self, client: usize) -> Result<()> {
        if client < self.standings.len() { self.complete(client) } else { Ok(()) }
    }

    fn tend(&mut self) -> bool {
        if self.context.progress().is_err() {
            self.settle();
        }
        self.context.needs_progress()
    }
}

fn reduce<R: Routing>(context: &mut Context<R>, transfer: &Transfer) -> rma::Result<()> {
    fn typed<T: Reducible, R: Routing>(
        context: &mut Context<R>,
        transfer: &Transfer,
    ) -> rma::Result<()> {
        let ((far, near), code) = (transfer.sides()?, transfer.operator);
        let operator = Operator::from_repr(code).ok_or_else(|| unknown("operator", code))?;
        context.reduce_nbi(far.cast::<T>()?, near.cast::<T>()?, operator, None, transfer.way)
    }
    let typed = match Element::from_repr(transfer.element) {
        Some(Element::I8) => typed::<i8, R>,
        Some(Element::I16) => typed::<i16, R>,
        Some(Element::I32) => typed::<i32, R>,
        Some(Element::U8) => typed::<u8, R>,
        Some(Element::U16) => typed::<u16, R>,
        Some(Element::U32) => typed::<u32, R>,
        Some(Element::F16) => typed::<f16, R>,
        Some(Element::F32) => typed::<f32, R>,
        Some(Element::Bf16) => typed::<bf16, R>,
        _ => return Err(unknown("element type", transfer.element)),
    };
    typed(context, transfer)
}
