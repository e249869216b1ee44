//! Memory that the device can reach: segments for peers, buffers for requests, and peers' segments.

mod buffer;
pub(crate) mod reduce;
mod remote;
mod segment;

pub use buffer::Buffer;
pub(crate) use reduce::reduce;
pub(crate) use remote::same_peer;
pub use remote::{At, Peer, RemoteSegment};
pub use segment::{Access, Protection, Segment};

pub use crate::mapping::{Atomic, SharedBytes};
pub use crate::provider::{QueueAddress, Rights, SegmentDescriptor};
