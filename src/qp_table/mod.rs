//! QP tables: which queue pair carries the traffic to each PE, and through which ports.
//!
//! A table has `qp_num` queue pairs in each slot. A [`Direct`] table has a slot for each PE. A
//! [`Relay`] table has one for each PE and relay, `pe * N + relay`, and its plain traffic uses the
//! slot whose relay is this rank.
//!
//! A table can change drivers through its [`Image`]: [`QpTable::export`] gives ours to another, and
//! [`Attached`] takes over another's.

mod attach;
mod directory;
mod error;
mod export;
pub mod image;
mod rootinfo;
mod routing;
mod table;
mod topology;

pub use attach::{AttachConfig, Attached, AttachedLink};
pub use directory::{Directory, Endpoint};
pub use error::TableError;
pub use export::Exported;
pub use image::Image;
pub use routing::{DefaultRouting, Direct, Kind, Relay, Route, Routing};
pub use table::{Link, QpTable, TableConfig};
pub use topology::Topology;
