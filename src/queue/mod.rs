//! Queue pairs: posting requests, and matching completions to them.
//!
//! A [`QueuePair`] has three ways to post, which can be mixed:
//!
//! | Calls | Local memory |
//! |---|---|
//! | [`post_raw`](QueuePair::post_raw), `unsafe` | Any SGEs; the caller keeps them valid |
//! | [`post`](QueuePair::post) | Inline bytes, or a [`Buffer`](crate::Buffer) that comes back with the completion |
//! | [`put`](QueuePair::put), [`get`](QueuePair::get) and the other blocking calls | Any slice |
//!
//! Every request ends exactly once: done, failed or flushed. It yields a [`Completion`] unless it
//! is unsignalled, holds no buffer and succeeds. A queue's completions come in posting order.

mod batch;
mod blocking;
mod bulk;
mod completion;
mod config;
mod cq_ring;
mod group;
pub(crate) mod handover;
mod inspect;
mod messages;
mod pair;
mod patience;
mod pieces;
mod poll;
mod receive;
mod send;
mod stage;
mod state;
mod vigil;
mod wait;
mod work;

pub use batch::Batch;
pub use completion::{Completion, Message};
pub use config::{GroupConfig, QueueConfig};
pub(crate) use cq_ring::CompletionRing;
pub use group::QueueGroup;
pub use pair::QueuePair;
pub(crate) use patience::{EAGER_LOOKS, Patience};
pub(crate) use pieces::Pieces;
pub use send::State;
pub use wait::Wake;
pub use work::{Local, Word, Work};
