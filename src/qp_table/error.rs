//! The errors of QP tables.

use thiserror::Error;

use super::Route;
use crate::cq::Status;

/// Why a table cannot be made, written or read, or a route is not in it.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum TableError {
    #[error("{what} {value} is out of range; use 0 to {}", count - 1)]
    OutOfRange { what: &'static str, value: usize, count: usize },

    #[error("PE {pe} is this rank, which has no queue to itself; copy locally")]
    Loopback { pe: usize },

    #[error("PE {pe} cannot relay traffic to itself; name a third rank, or no relay")]
    RelayIsTarget { pe: usize },

    #[error(
        "a direct table cannot go through relay {relay}; use `Relay`, or build with the `relay` feature"
    )]
    NoRelays { relay: usize },

    #[error(
        "the topology has {ranks} ranks but the job has {size}; give it the ports of every rank"
    )]
    TopologySize { ranks: usize, size: usize },

    #[error("cannot use {file}: {problem}")]
    BadTopology { file: String, problem: String },

    #[error("malformed image: {problem}; check its address, its kind and its device meta")]
    BadImage { problem: String },

    #[error("malformed image: for {route}, {problem}; check what wrote it")]
    BadEntry { route: Route, problem: String },

    #[error(
        "the region of {route} has {len} bytes but an image's `len` holds {}; use a smaller heap, or `saturating_lengths`",
        u32::MAX
    )]
    RegionTooLong { route: Route, len: u64 },

    #[error("the queue to {route} is in use or has stopped; drain or recover it, and poll it")]
    Busy { route: Route },

    #[error(
        "work that the image's driver left for {route} failed with {status}; it is now consumed, so attach again to go on"
    )]
    InheritedFailure { route: Route, status: Status },

    #[error("on the queue to {route}: {cause}")]
    Queue { route: Route, cause: crate::Error },

    #[error(transparent)]
    Driver(#[from] crate::Error),
}
