//! Finding a message's handler, and keeping its panics from the server.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::HashMap;

use super::{Address, Error, Handler, Outcome, Request, Result};

/// The messages that a handler takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Function(Address),
    /// The service and instance of this address, whose low byte is 0.
    Service(Address),
}

impl Scope {
    pub(super) fn service(service: u8, instance: u8) -> Self {
        Self::Service(Address::new(u16::from(service) << 8, instance))
    }

    fn address(self) -> Address {
        let (Self::Function(address) | Self::Service(address)) = self;
        address
    }
}

#[derive(Default)]
pub(super) struct Registry<'h> {
    handlers: Vec<(Address, Box<dyn Handler + 'h>)>,
    places: HashMap<Scope, usize>,
    /// The last address that was found, since the next is most often the same.
    recent: Option<(Address, usize)>,
}

impl<'h> Registry<'h> {
    pub(super) fn add(&mut self, scope: Scope, handler: Box<dyn Handler + 'h>) -> Result<()> {
        let address = scope.address();
        match self.places.entry(scope) {
            Entry::Vacant(place) if address.service() != Address::CONTROL => {
                place.insert(self.handlers.len());
                self.handlers.push((address, handler));
                Ok(())
            }
            _ if scope == Scope::Function(address) => {
                Err(Error::Taken { what: address.to_string() })
            }
            _ => Err(Error::Taken {
                what: format!(
                    "service {:#04x} of instance {}",
                    address.service(),
                    address.instance
                ),
            }),
        }
    }

    #[inline(always)]
    pub(super) fn dispatch(&mut self, request: &mut Request<'_>) -> Result<Outcome> {
        let address = request.address();
        let place = match self.recent {
            Some((recent, place)) if recent == address => place,
            _ => self.find(address)?,
        };
        let handler = &mut self.handlers[place].1;
        shielded(address, || handler.handle(request))
    }

    fn find(&mut self, address: Address) -> Result<usize> {
        let scopes =
            [Scope::Function(address), Scope::service(address.service(), address.instance)];
        let place = scopes.iter().find_map(|scope| self.places.get(scope));
        let &place = place.ok_or(Error::NoHandler(address))?;
        self.recent = Some((address, place));
        Ok(place)
    }

    /// Tells every handler, and returns the first error.
    pub(super) fn quit(&mut self, client: usize) -> Result<()> {
        let mut outcome = Ok(());
        for (address, handler) in &mut self.handlers {
            outcome = outcome.and(shielded(*address, || handler.quit(client)));
        }
        outcome
    }

    /// Returns whether any handler has work left. A panic is kept in `unheard`, if that is empty.
    pub(super) fn tend(&mut self, unheard: &mut Option<Error>) -> bool {
        let mut has_work = false;
        for (address, handler) in &mut self.handlers {
            match shielded(*address, || Ok(handler.tend())) {
                Ok(is_busy) => has_work |= is_busy,
                Err(error) => drop(unheard.get_or_insert(error)),
            }
        }
        has_work
    }
}

#[inline(always)]
fn shielded<T>(address: Address, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(panicked(address, &*panic)))
}

#[cold]
fn panicked(address: Address, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref().copied());
    Error::Panicked { address, message: text.unwrap_or("(not with a text)").into() }
}
