//! The errors of streams, channels and communicators.

use std::sync::Arc;

use thiserror::Error;

use super::{DataType, ReduceOp};
use crate::rma;

/// The result of an HCOMM call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an HCOMM call or a stream's task failed.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum Error {
    #[error("there is no notify {index} among {count}; use a lower index, or ask for more")]
    NoSuchNotify { index: usize, count: usize },

    #[error(
        "{len} bytes at {address:#x} are not in one symmetric segment of PE {pe}; use an address of that PE's own"
    )]
    NotSymmetric { pe: usize, address: u64, len: usize },

    #[error(
        "{len} bytes at {address:#x} are not whole, aligned elements of {data_type}; make both multiples of {}",
        data_type.bytes()
    )]
    NotElements { address: usize, len: usize, data_type: DataType },

    #[error(
        "a reduce's source and destination are {distance} bytes apart but {len} long; make them the same or disjoint"
    )]
    Overlap { distance: usize, len: usize },

    #[error(
        "the device cannot do a {op} of {data_type}, and has no `cas` for the driver to do it with; read the data, and reduce it locally"
    )]
    CannotReduce { data_type: DataType, op: ReduceOp },

    #[error("the channel and the stream are of different ranks or jobs; make both from one")]
    ForeignChannel,

    #[error("the stream was ended during a wait, and dropped the tasks after it; join it first")]
    Cancelled,

    #[error("no communicator is named {name:?}; register it first")]
    NoSuchCommunicator { name: String },

    #[error("a communicator is already named {name:?}; choose another name")]
    NameTaken { name: String },

    #[error("this thread already holds the communicator {name:?}; release it first")]
    AlreadyHeld { name: String },

    /// A failed transfer, a time-out, a peer that is gone, or a bad range.
    #[error(transparent)]
    Rma(Arc<rma::Error>),
}

impl From<rma::Error> for Error {
    #[cold]
    fn from(error: rma::Error) -> Self {
        Self::Rma(Arc::new(error))
    }
}

impl From<crate::Error> for Error {
    #[cold]
    fn from(error: crate::Error) -> Self {
        rma::Error::from(error).into()
    }
}
