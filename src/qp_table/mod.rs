//! QP tables: which queue pair carries the traffic to each PE, and through which ports.
//!
//! A table has `qp_num` queue pairs in each slot. A [`Direct`] table has a slot for each PE. A
//! [`Relay`] table has one for each PE and relay, `pe * N + relay`, and its plain traffic uses the
//! slot whose relay is this rank.

mod directory;
mod error;
mod routing;
mod table;
mod topology;

pub use directory::{Directory, Endpoint};
pub use error::TableError;
pub use routing::{DefaultRouting, Direct, Kind, Relay, Route, Routing};
pub use table::{Link, QpTable, TableConfig};
pub use topology::Topology;
