//! What a user writes to serve messages.

use super::message::{self, Head};
use super::ring::Body;
use super::{Address, Result};
use crate::rma::Plain;

/// What the server is to do once a handler has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Free the message, and go on to the next client.
    Done,
    /// Free the message, and serve only this client until a handler returns `Done` or an error, or
    /// the client quits.
    Lock,
    /// Leave the message where it is, and offer it again in the next pass. A lock stays as it is.
    Rollback,
}

/// Serves a service or one function, on the server's thread. Any fitting closure is one.
pub trait Handler: Send {
    /// Serves one message. An error or a panic goes to its client.
    fn handle(&mut self, request: &mut Request<'_>) -> Result<Outcome>;

    /// Hears that a client has quit, for instance to stop keeping its turn.
    fn quit(&mut self, _client: usize) -> Result<()> {
        Ok(())
    }

    /// Moves on work that no message drives, and returns whether any is left. The server calls
    /// this every so often, and until it returns false only naps.
    fn tend(&mut self) -> bool {
        false
    }
}

impl<F: FnMut(&mut Request<'_>) -> Result<Outcome> + Send> Handler for F {
    #[inline]
    fn handle(&mut self, request: &mut Request<'_>) -> Result<Outcome> {
        self(request)
    }
}

/// A message that is being served, in place in its ring.
pub struct Request<'a> {
    pub(super) client: usize,
    pub(super) head: Head,
    pub(super) body: &'a Body,
    pub(super) reply: &'a Body,
    pub(super) reply_len: u32,
}

impl Request<'_> {
    /// The number of the client that sent it.
    #[inline(always)]
    pub fn client(&self) -> usize {
        self.client
    }

    /// Its function and instance.
    #[inline(always)]
    pub fn address(&self) -> Address {
        self.head.address()
    }

    /// Its body, which must have been sent as a type of this size.
    #[inline(always)]
    pub fn body<T: Plain>(&self) -> Result<T> {
        message::read(self.body, self.head.len())
    }

    /// Sets the reply, which is otherwise `()`. It is sent when the handler returns, if the client
    /// has asked for one.
    #[inline(always)]
    pub fn reply<T: Plain>(&mut self, value: &T) {
        // Only then is a slot sure to be free.
        if self.head.wants_reply() {
            self.reply_len = message::write(self.reply, value);
        }
    }
}
