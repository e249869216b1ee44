//! Remote memory access by PE: put, get, signals, atomics, fence and quiet on a symmetric heap.
//!
//! ```
//! use udma::rma::{Compare, Config, Rma, Signal};
//!
//! let mut rma: Rma = Rma::from_env(&Config::default())?;
//! let (inbox, flag) = (rma.alloc::<f32>(3)?, rma.alloc::<u64>(1)?);
//!
//! let next = (rma.rank() + 1) % rma.size();
//! rma.put_signal(inbox, &[1.0, 2.0, 3.0], Signal::set(flag, 1), next)?;
//! rma.wait_until(flag, Compare::Eq, 1)?;
//! assert_eq!(rma.heap().view(inbox)?.to_vec(), [1.0, 2.0, 3.0]);
//! rma.finish()?;
//! # Ok::<(), udma::rma::Error>(())
//! ```
//!
//! Operations are unordered, as on hardware. [`Context::fence`] orders those to each PE, and
//! [`Context::quiet`] completes them. A put has only let go of its source when it returns.

mod agenda;
mod allocator;
mod amo;
mod atlas;
mod atomic;
mod barrier;
mod context;
mod error;
mod express;
mod heap;
mod in_order;
mod lane;
mod ledger;
mod liveness;
mod local;
mod movement;
mod order;
mod pending;
mod rank;
mod remote;
mod scatter;
mod settle;
mod start;
mod sym;
mod transfer;
mod wait;

pub use amo::{Amo, AtomicValue, Signal};
pub(crate) use amo::{from_bits, to_bits};
pub(crate) use atlas::Atlas;
pub use context::Context;
pub use error::{Error, Failure, Result};
pub use heap::{Heap, View};
pub(crate) use liveness::Awaited;
pub(crate) use local::Direction;
pub use local::Local;
pub use pending::Pending;
pub use rank::Rma;
pub use scatter::Strides;
pub use start::Config;
pub use sym::{Plain, Sym};
pub use transfer::Reducible;
pub use wait::Compare;

pub use crate::qp_table::Route;
