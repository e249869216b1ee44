//! Epoch-tagged flags, by which ranks and their blocks tell each other how far they have come.
//!
//! ```
//! use udma::rma::{Config, Rma};
//! use udma::sync::{Epoch, Shape, Window};
//!
//! let mut rma: Rma = Rma::from_env(&Config::default())?;
//! let window = Window::new(&mut rma, Shape { blocks: 1, events: 0 })?;
//! let (me, done) = (rma.rank(), Epoch::FIRST.stamp(1));
//!
//! window.outer().set(&mut rma, done, me)?;
//! window.outer().wait_everywhere(&mut rma, done)?;
//! # Ok::<(), udma::rma::Error>(())
//! ```
//!
//! A flag is never cleared: each [`Epoch`] makes the older values meaningless. Odd and even epochs
//! have flags of their own, so a rank may run one epoch ahead of those that wait for it.

mod chunk;
mod flags;
mod stamp;
mod window;

pub use chunk::Chunk;
pub use flags::Flags;
pub use stamp::{Epoch, Stamp};
pub use window::{Shape, Window};
