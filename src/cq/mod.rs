//! Completion queue entries (CQEs): their layout and their statuses.
//!
//! This is plain data, with no I/O and no `unsafe`.

mod entry;
pub mod layout;
mod status;

pub use entry::{Arrival, CqeError, Entry, InlineData, Side};
pub use layout::Cqe;
pub use status::Status;
