//! Completion queue entries (CQEs): their layout, their statuses, and the ring that holds them.

mod entry;
pub mod layout;
mod ring;
mod status;

pub use entry::{Arrival, CqeError, Entry, InlineData, Side};
pub use layout::Cqe;
pub(crate) use ring::{CompletionRing, CqeSlot};
pub use status::Status;
