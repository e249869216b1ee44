//! The errors of the message server.

use std::sync::Arc;

use thiserror::Error;

use super::Address;
use crate::rma;

/// The result of a client's call, or of a handler.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a message was not sent, or not served.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum Error {
    #[error("no handler serves {0}; register one before the server runs")]
    NoHandler(Address),

    #[error("{what} is taken; register the handler under another number")]
    Taken { what: String },

    #[error("the handler of {address} panicked: {message}")]
    Panicked { address: Address, message: String },

    #[error(
        "a body of {len} bytes is no `{name}`, which has {expected}; use one type at both ends"
    )]
    WrongBody { len: usize, expected: usize, name: &'static str },

    #[error("this ticket is another client's; claim it where the request was made")]
    ForeignTicket,

    #[error("the server is gone, or this client has quit; keep the server running until then")]
    Disconnected,

    /// A handler's own error, from [`Error::handler`].
    #[error(transparent)]
    Handler(Box<dyn std::error::Error + Send + Sync>),

    /// Shared, since one failure may concern several clients.
    #[error(transparent)]
    Rma(Arc<rma::Error>),

    /// A client's time-out has passed.
    #[error(transparent)]
    Driver(#[from] crate::Error),
}

impl Error {
    /// Wraps any error or text, for a handler to answer with.
    pub fn handler(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Handler(error.into())
    }
}

impl From<rma::Error> for Error {
    #[cold]
    fn from(error: rma::Error) -> Self {
        Self::Rma(error.into())
    }
}
