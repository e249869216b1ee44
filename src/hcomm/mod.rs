//! HCOMM's primitives: in-order streams of copies, reduces, transfers and notifies.
//!
//! ```
//! use std::time::Duration;
//! use udma::hcomm::{Channel, ReduceOp, Stream, Transfer};
//! use udma::rma::{Config, Rma};
//!
//! let mut rma: Rma = Rma::from_env(&Config::default())?;
//! let (mine, total) = (rma.alloc::<f64>(2)?, rma.alloc::<f64>(2)?);
//! rma.heap().view(mine)?.write(&[1.5, 2.5])?;
//! let channels = Channel::to_each_rank(&mut rma, 1)?;
//! let mut stream = Stream::new(&rma)?;
//!
//! for channel in &channels {
//!     stream.transfer(channel, Transfer::write(total, mine).reduce(ReduceOp::Sum).notify(0))?;
//! }
//! for channel in &channels {
//!     stream.wait_remote(channel, 0, Duration::from_secs(10))?;
//! }
//! stream.join()?;
//! assert_eq!(rma.heap().view(total)?.get(0)?, 1.5 * rma.size() as f64);
//! # Ok::<(), udma::hcomm::Error>(())
//! ```
//!
//! A call checks its arguments and adds a task; [`Stream::join`] reports how the tasks went. A wait
//! stalls its stream and not its caller. `docs/hcomm.md` has the rules of order and arithmetic.

mod backlog;
mod channel;
mod communicator;
mod error;
mod lowered;
mod notify;
mod runner;
mod stream;
mod transfer;

pub use backlog::STREAM_DEPTH;
pub use channel::Channel;
pub use communicator::{Communicator, CommunicatorLock};
pub use error::{Error, Result};
pub use notify::{MAX_NOTIFIES, NOTIFY_TIMEOUT, Notify};
pub use stream::{ROOM_TIMEOUT, Stream};
pub use transfer::Transfer;

pub use crate::memory::reduce::{DataType, Number, ReduceOp};
