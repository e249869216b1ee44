//! The errors of QP tables.

use thiserror::Error;

/// Why a table cannot be made, or a route is not in it.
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

    #[error(transparent)]
    Driver(#[from] crate::Error),
}
