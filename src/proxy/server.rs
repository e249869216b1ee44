//! The server's loop.

use std::sync::Arc;
use std::time::Duration;

use super::link::{Link, SLOTS};
use super::message::Head;
use super::registry::{Registry, Scope};
use super::ring::{Consumer, Producer, ring};
use super::sleep::Sleeper;
use super::{Address, Client, Error, Handler, Outcome, Request, Result};
use crate::queue::Patience;

/// The busy passes between two calls of [`Handler::tend`].
const PASSES_PER_TENDING: u32 = 256;

/// Serves its clients' messages with handlers that live for `'h`.
///
/// Dropping it fails the calls of any clients that are left.
#[derive(Default)]
pub struct Server<'h> {
    registry: Registry<'h>,
    /// The clients that have not quit, in order.
    seats: Vec<Seat>,
    /// The seat that alone is served.
    lock: Option<usize>,
    sleeper: Arc<Sleeper>,
    /// The first failure that no client was told of.
    unheard: Option<Error>,
}

/// The server's end of one client.
struct Seat {
    client: usize,
    requests: Consumer<SLOTS>,
    /// Never full, as the client awaits no more replies than it holds.
    replies: Producer<SLOTS>,
    link: Arc<Link>,
    /// Why a posted message failed. Those after it are skipped until one can be told.
    failure: Option<Error>,
    /// Whether the last handler returned [`Outcome::Lock`].
    is_held: bool,
    /// Whether the next message has been rolled back.
    is_declined: bool,
}

/// What came of a visit to a seat.
enum Visit {
    Nothing,
    Served { keeps_lock: bool },
    Quit,
}

impl<'h> Server<'h> {
    /// A server with no handlers and no clients.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has `handler` serve one instance of a service: the functions whose high byte is `service`.
    pub fn register(
        &mut self,
        service: u8,
        instance: u8,
        handler: impl Handler + 'h,
    ) -> Result<()> {
        self.registry.add(Scope::service(service, instance), Box::new(handler))
    }

    /// Has `handler` serve one function, in place of any handler of its whole service.
    pub fn register_function(
        &mut self,
        address: Address,
        handler: impl Handler + 'h,
    ) -> Result<()> {
        self.registry.add(Scope::Function(address), Box::new(handler))
    }

    /// A new client. Clients are numbered from 0, and served in that order.
    pub fn client(&mut self) -> Client {
        let ((to_server, requests), (replies, from_server)) = (ring(), ring());
        let (client, link) = (self.seats.len(), Arc::<Link>::default());
        self.seats.push(Seat {
            client,
            requests,
            replies,
            link: link.clone(),
            failure: None,
            is_held: false,
            is_declined: false,
        });
        Client::new(client, to_server, from_server, link, self.sleeper.clone())
    }

    /// Serves on this thread until every client has quit. Returns the first failure that no client
    /// was told of, such as that of a message posted just before its client was dropped.
    pub fn run(mut self) -> Result<()> {
        let rested = || Patience::new("a message", Duration::MAX);
        let (mut patience, mut passes) = (rested(), 0_u32);
        while !self.seats.is_empty() {
            if self.pass() {
                (patience, passes) = (rested(), passes.wrapping_add(1));
                if passes.is_multiple_of(PASSES_PER_TENDING) {
                    self.registry.tend(&mut self.unheard);
                }
            } else if let Some(drowsy) = patience.pause()? {
                self.sleep(drowsy.nap_len());
            }
        }
        self.unheard.map_or(Ok(()), Err)
    }

    /// Visits each client once, or only the one with the lock. Returns whether any got further.
    #[inline(always)]
    fn pass(&mut self) -> bool {
        let (mut index, mut has_moved) = (self.lock.unwrap_or(0), false);
        while let Some(seat) = self.seats.get_mut(index) {
            match seat.visit(&mut self.registry) {
                Visit::Nothing => index += 1,
                Visit::Served { keeps_lock } => {
                    (self.lock, has_moved) = (keeps_lock.then_some(index), true);
                    index += 1;
                }
                Visit::Quit => {
                    self.dismiss(index);
                    has_moved = true;
                }
            }
            if self.lock.is_some() {
                break;
            }
        }
        has_moved
    }

    #[cold]
    fn dismiss(&mut self, index: usize) {
        let mut seat = self.seats.remove(index);
        self.lock = None;
        let failure = seat.failure.take().or(self.registry.quit(seat.client).err());
        let head = seat.requests.peek().map_or(Head::new(), |(head, _)| head.into());
        if head.wants_reply() {
            seat.answer(failure.map_or(Ok(0), Err));
        } else {
            self.unheard = self.unheard.take().or(failure);
        }
    }

    /// Sleeps until a new message comes; or for a `nap`, if there is work that no message wakes.
    #[cold]
    fn sleep(&mut self, nap: Duration) {
        let seats = self.lock.map_or(&self.seats[..], |index| &self.seats[index..=index]);
        let has_work =
            self.registry.tend(&mut self.unheard) || seats.iter().any(|seat| seat.is_declined);
        self.sleeper.sleep_unless(if has_work { nap } else { Duration::MAX }, || {
            seats.iter().any(|seat| !seat.is_declined && seat.requests.peek().is_some())
        });
    }
}

impl Seat {
    #[inline(always)]
    fn visit(&mut self, registry: &mut Registry<'_>) -> Visit {
        let Some((head, body)) = self.requests.peek() else { return Visit::Nothing };
        let head = Head::from(head);
        let mut request =
            Request { client: self.client, head, body, reply: self.replies.body(), reply_len: 0 };
        if head.address() == Address::QUIT {
            return Visit::Quit;
        }
        if head.address() != Address::NOTHING && self.failure.is_none() {
            match registry.dispatch(&mut request) {
                Ok(Outcome::Rollback) => {
                    self.is_declined = true;
                    return Visit::Nothing;
                }
                Ok(outcome) => self.is_held = outcome == Outcome::Lock,
                Err(error) => (self.is_held, self.failure) = (false, Some(error)),
            }
        }
        let reply_len = request.reply_len;
        if head.wants_reply() {
            let outcome = self.failure.take().map_or(Ok(reply_len), Err);
            self.answer(outcome);
        }
        self.is_declined = false;
        self.requests.pop();
        self.requests.read_ahead();
        self.link.room.wake();
        Visit::Served { keeps_lock: self.is_held || head.keeps_lock() }
    }

    /// Sends the reply of this length that a handler has written, or an error.
    #[inline(always)]
    fn answer(&mut self, outcome: Result<u32>) {
        let head = match outcome {
            Ok(len) => Head::new().with_len(len),
            Err(error) => {
                self.link.errors.lock().push_back(error);
                Head::new().with_has_failed(true)
            }
        };
        self.replies.push(head.into());
        self.link.reply.wake();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.link.close();
    }
}
