//! A userspace driver for UDMA, the RDMA-like queue engine of Ascend NPUs and UnifiedBus hosts,
//! with a software device behind the same rings.
//!
//! | Level | Start at |
//! |---|---|
//! | Put, get and atomics by PE, on a symmetric heap | [`rma`], [`job`] |
//! | Queues and segments | [`Device`], [`QueuePair`], [`Work`] |
//! | Bytes in the rings, and tables that describe rings | [`sqe`], [`cq`], [`qp_table`] |
//! | Streams, flags and shared queues | [`hcomm`], [`sync`], [`proxy`] |
//! | Checking a device | [`conformance`] |

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("udma needs little-endian Linux on x86-64 or aarch64");

pub mod conformance;
pub mod cq;
pub mod device;
pub mod doorbell;
mod error;
#[cfg(feature = "arbitrary")]
pub mod fuzzing;
pub mod hcomm;
mod hint;
pub mod job;
#[cfg(feature = "log")]
mod log;
mod mapping;
pub mod memory;
pub mod provider;
pub mod proxy;
pub mod qp_table;
pub mod queue;
pub mod rma;
mod shim;
pub mod sqe;
pub mod sync;

pub use cq::Status;
pub use device::Device;
pub use error::{Error, Incident, Rejected, Result};
#[cfg(feature = "log")]
pub use log::log_from_env;
pub use memory::{
    Access, Buffer, Peer, Protection, QueueAddress, RemoteSegment, Rights, Segment,
    SegmentDescriptor, SharedBytes,
};
pub use queue::{Completion, GroupConfig, Message, QueueConfig, QueueGroup, QueuePair, Wake, Work};

/// Runs the README's program as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
