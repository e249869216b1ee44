//! The errors of remote memory access.

use std::fmt;
use std::time::Duration;

use thiserror::Error;

use crate::cq::Status;
use crate::error::{Incident, aside};
use crate::job::JobError;
use crate::qp_table::{Route, TableError};
use crate::sqe::{Opcode, RequestError};

/// The result of an RMA call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An operation that the device could not carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Its PE, relay and queue pair.
    pub route: Route,
    /// The WQE that failed.
    pub opcode: Opcode,
    /// Why.
    pub status: Status,
    /// Its place in the ring, and what it asked.
    pub incident: Option<Incident>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, opcode, status, incident } = self;
        write!(f, "{opcode} to {route} failed with {status}{}", aside("it was", incident.as_ref()))
    }
}

/// Why an RMA call failed.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum Error {
    /// Nothing that was ordered after it on its route was carried out. Other operations that
    /// followed it there may or may not have been.
    #[error("{0}")]
    Failed(Failure),

    /// A blocking call has given the operation up. After any other call it is still in flight.
    #[error(
        "{opcode} to {route} has not ended after {after:?}; check that PE and its link, or raise `device_timeout`; it is {oldest}"
    )]
    Stalled { route: Route, opcode: Opcode, after: Duration, oldest: Box<Incident> },

    #[error(
        "{len} elements at index {start} lie outside an array of {size}; shorten or move the range"
    )]
    OutOfRange { start: usize, len: usize, size: usize },

    #[error("{what}; {cure}")]
    Misuse { what: String, cure: &'static str },

    #[error(
        "the heap has no room for {len} bytes: {free} of its {size} are free, at most {largest} in one piece; raise `heap_len`"
    )]
    HeapFull { len: usize, free: usize, largest: usize, size: usize },

    #[error("rank {rank} has {what} {theirs}, but rank 0 has {first}; use the same on every rank")]
    Mismatch { rank: usize, what: &'static str, theirs: String, first: String },

    #[error(
        "rank {rank} is on another host, user or kind of device than rank 0; a software device reaches only one user's processes on one host, so run the job there or name a hardware device"
    )]
    OutOfReach { rank: usize },

    #[error("rank {rank} could not set up its memory; see its own error")]
    SetupFailed { rank: usize },

    #[error(
        "the ranks made different collective calls, or gave them different arguments; make the same calls in the same order"
    )]
    Diverged,

    #[error("another rank reached this collective call with a failure; see its own error")]
    FailedElsewhere,

    #[error("PE {pe} is gone or out of reach; see why it ended")]
    PeerGone { pe: usize },

    #[error("what this rank waits for cannot come, as {who} left the job; see why")]
    Deserted { who: String },

    #[error("an earlier collective call broke off, so the ranks are out of step; end the job")]
    OutOfStep,

    #[error(transparent)]
    Table(TableError),

    #[error(transparent)]
    Job(#[from] JobError),

    #[error(transparent)]
    Driver(#[from] crate::Error),
}

impl From<TableError> for Error {
    #[inline]
    fn from(error: TableError) -> Self {
        match error {
            TableError::Driver(error) => Self::Driver(error),
            other => Self::Table(other),
        }
    }
}

impl From<RequestError> for Error {
    #[inline]
    fn from(error: RequestError) -> Self {
        Self::Driver(error.into())
    }
}

impl<T> From<crate::Rejected<T, Self>> for Error {
    fn from(rejected: crate::Rejected<T, Self>) -> Self {
        rejected.error
    }
}
