//! The settings of queue pairs and their groups.

use std::time::Duration;

use crate::error::Result;
use crate::memory::Protection;
use crate::provider::DeviceInfo;
use crate::sqe::Depth;

/// The settings of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct QueueConfig {
    /// The 64-byte blocks in the send ring: a power of two from 64. A request takes 1 to 4.
    /// Default 256.
    pub send_depth: u32,
    /// The most receives posted at once: a power of two from 64, or 0 for a queue that receives
    /// nothing. Default 64.
    pub receive_depth: u32,
    /// The token that a message to this queue must present. Default random.
    pub protection: Protection,
    /// Whether any failed request stops the queue and flushes those behind it. By default only
    /// `ack_timeout` does, as the hardware then suspends the queue.
    pub stop_on_error: bool,
    /// How long a blocking call waits for any one request. Default 30 s.
    pub timeout: Duration,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            send_depth: 256,
            receive_depth: 64,
            protection: Protection::default(),
            stop_on_error: false,
            timeout: Duration::from_secs(30),
        }
    }
}

impl QueueConfig {
    /// The checked depths of the send and receive rings.
    pub(crate) fn depths(&self, info: &DeviceInfo) -> Result<(Depth, Option<Depth>)> {
        // The smallest CQ that serves a queue has twice its depth.
        let most = Depth::MAX_QUEUE.min(info.max_cq_depth / 2);
        let send = Depth::new("send ring", self.send_depth, info.max_send_depth.min(most))?;
        let receive = match self.receive_depth {
            0 => None,
            depth => Some(Depth::new("receive ring", depth, info.max_receive_depth.min(most))?),
        };
        Ok((send, receive))
    }
}

/// The settings of a queue group: the two completion rings that its queues share.
#[derive(Clone, Copy, Debug)]
pub struct GroupConfig {
    /// The entries in the send CQ: a power of two from 64. Each queue takes its send depth plus
    /// one, so that the ring can never overrun. Default 4096.
    pub send_depth: u32,
    /// The entries in the receive CQ: a power of two from 64. Each queue that receives takes its
    /// receive depth plus one. Default 1024.
    pub receive_depth: u32,
    /// Whether the group has a descriptor to sleep on. Without one, long waits nap and look
    /// again. Default true.
    pub events: bool,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self { send_depth: 4096, receive_depth: 1024, events: true }
    }
}
