//! A userspace driver for UDMA.

pub mod cq;
pub mod sqe;
