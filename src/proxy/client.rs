//! A thread's end of the server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;

use super::link::{Link, SLOTS};
use super::message::{self, Head};
use super::ring::{Body, Consumer, Producer};
use super::sleep::Sleeper;
use super::{Address, Error, Result};
use crate::rma::Plain;
use crate::shim::AtomicU64;

/// How often a client looks for half of its ring to be free, before it settles for less.
const LOOKS_FOR_HALF: u32 = 64;

/// Sends messages to a [`Server`](super::Server), which serves them in order. Dropping it sends
/// its quit, and never waits.
///
/// If a posted message fails, those after it are skipped, up to and including the next that wants
/// a reply, which gets the error. So nothing acts on the strength of a message that failed.
pub struct Client {
    number: usize,
    requests: Producer<SLOTS>,
    replies: Consumer<SLOTS>,
    link: Arc<Link>,
    server: Arc<Sleeper>,
    timeout: Duration,
    is_locking: bool,
    /// The replies asked for, and those taken from the ring, so far.
    asked: u64,
    taken: u64,
    /// The replies that left the ring before they were claimed, by number, with their lengths.
    early: HashMap<u64, Result<(Box<Body>, u32)>>,
}

/// A reply to come, which is claimed from the client that asked for it.
#[derive(Debug)]
#[must_use = "its reply, or error, is held until it is claimed"]
pub struct Ticket {
    number: u64,
    /// Says whose it is, and keeps a later client from having the same address.
    link: std::sync::Weak<Link>,
}

impl Client {
    pub(super) fn new(
        number: usize,
        requests: Producer<SLOTS>,
        replies: Consumer<SLOTS>,
        link: Arc<Link>,
        server: Arc<Sleeper>,
    ) -> Self {
        Self {
            number,
            requests,
            replies,
            link,
            server,
            timeout: Duration::MAX,
            is_locking: false,
            asked: 0,
            taken: 0,
            early: HashMap::default(),
        }
    }

    /// The number by which handlers know this client.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Sets how long a wait for room or for a reply may last. With `None`, the default, it lasts
    /// while the server does. A message whose reply is given up on is still served.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout.unwrap_or(Duration::MAX);
    }

    /// Sends a message that wants no reply. It waits while the ring is full, and for a moment
    /// while it is over half full.
    #[inline(always)]
    pub fn post(&mut self, to: Address, body: &impl Plain) -> Result<()> {
        self.send(Head::to(to), body)
    }

    /// Sends a message, and waits for its reply.
    #[inline(always)]
    pub fn call<T: Plain>(&mut self, to: Address, body: &impl Plain) -> Result<T> {
        let number = self.ask(to, body)?;
        self.receive(number)
    }

    /// Sends a message, whose reply [`Self::claim`] returns. Any number may be unclaimed.
    #[inline]
    pub fn request(&mut self, to: Address, body: &impl Plain) -> Result<Ticket> {
        Ok(Ticket { number: self.ask(to, body)?, link: Arc::downgrade(&self.link) })
    }

    /// Whether a reply has come, so that claiming it will not wait.
    pub fn is_done(&mut self, ticket: &Ticket) -> Result<bool> {
        let (number, is_closed) = (self.own(ticket)?, self.link.is_closed());
        while self.taken <= number && self.replies.peek().is_some() {
            self.set_aside()?;
        }
        if self.taken <= number && is_closed {
            return Err(Error::Disconnected);
        }
        Ok(self.taken > number)
    }

    /// Waits for a reply. Tickets may be claimed in any order.
    #[inline]
    #[expect(clippy::needless_pass_by_value, reason = "a reply is claimed once")]
    pub fn claim<T: Plain>(&mut self, ticket: Ticket) -> Result<T> {
        self.receive(self.own(&ticket)?)
    }

    /// Waits until the messages so far have been served, and returns a posted one's failure.
    pub fn flush(&mut self) -> Result<()> {
        self.call(Address::NOTHING, &())
    }

    /// Runs `f`, and has its messages served with no other client's between them.
    pub fn locked<T>(&mut self, f: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.is_locking, true);
        let result = f(self);
        self.is_locking = outer;
        let released = self.post(Address::NOTHING, &());
        result.and_then(|value| released.map(|()| value))
    }

    /// Quits, waits until the server has counted that, and returns any failure not yet reported.
    pub fn quit(mut self) -> Result<()> {
        self.call(Address::QUIT, &())
    }

    #[inline(always)]
    fn send(&mut self, head: Head, body: &impl Plain) -> Result<()> {
        if self.link.is_closed() {
            return Err(Error::Disconnected);
        }
        // One slot stays free for the quit of `drop`.
        if !self.requests.knows_room(2) {
            self.wait_for_room()?;
        }
        let len = message::write(self.requests.body(), body);
        self.push(head.with_len(len).with_keeps_lock(self.is_locking));
        Ok(())
    }

    #[inline(never)]
    fn wait_for_room(&mut self) -> Result<()> {
        // Taking each slot as it is freed would fight the server for the line that it is in.
        for _ in 0..LOOKS_FOR_HALF {
            if self.requests.has_room(SLOTS / 2) {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        if [SLOTS / 4, SLOTS / 8].into_iter().any(|count| self.requests.has_room(count)) {
            return Ok(());
        }
        self.link.wait(&self.link.room, self.timeout, || self.requests.has_room(2))
    }

    #[inline(always)]
    fn push(&mut self, head: Head) {
        self.requests.push(head.into());
        self.server.wake();
    }

    /// Sends a message that wants a reply, and returns the reply's number.
    #[inline(always)]
    fn ask(&mut self, to: Address, body: &impl Plain) -> Result<u64> {
        // The server counts on a free slot for each reply.
        if self.asked - self.taken == SLOTS as u64 {
            self.set_aside()?;
        }
        self.send(Head::to(to).with_wants_reply(true), body)?;
        self.asked += 1;
        Ok(self.asked - 1)
    }

    fn own(&self, ticket: &Ticket) -> Result<u64> {
        match ticket.link.as_ptr() == Arc::as_ptr(&self.link) {
            true => Ok(ticket.number),
            false => Err(Error::ForeignTicket),
        }
    }

    #[inline(always)]
    fn receive<T: Plain>(&mut self, number: u64) -> Result<T> {
        while self.taken < number {
            self.set_aside()?;
        }
        if self.taken == number {
            return self.take(message::read)?;
        }
        let (body, len) = self.early.remove(&number).ok_or(Error::ForeignTicket)??;
        message::read(&body, len)
    }

    #[inline(never)]
    fn set_aside(&mut self) -> Result<()> {
        let copy = |body: &Body| body.each_ref().map(|word| AtomicU64::new(word.load(Relaxed)));
        let reply = self.take(|body, len| Ok((Box::new(copy(body)), len)))?;
        self.early.insert(self.taken - 1, reply);
        Ok(())
    }

    /// Waits for the next reply, and takes it from the ring. The outer error is the wait's.
    #[inline(always)]
    fn take<T>(&mut self, read: impl FnOnce(&Body, u32) -> Result<T>) -> Result<Result<T>> {
        self.link.wait(&self.link.reply, self.timeout, || self.replies.peek().is_some())?;
        let (head, body) = self.replies.peek().ok_or(Error::Disconnected)?;
        let head = Head::from(head);
        let error = head.has_failed().then(|| self.link.errors.lock().pop_front()).flatten();
        let reply = error.map_or_else(|| read(body, head.len()), Err);
        self.replies.pop();
        self.taken += 1;
        Ok(reply)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // After `quit` this is a second one, which the server never reads.
        self.push(Head::to(Address::QUIT));
    }
}
