//! What polling yields.

use crate::cq::{Arrival, Status};
use crate::error::{Error, Incident, Result};
use crate::memory::Buffer;
use crate::sqe::{Eid, Id, Opcode};

/// The end of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The caller's id for the request.
    pub id: u64,
    /// The queue that it was posted to.
    pub queue: Id,
    /// What it was.
    pub opcode: Opcode,
    /// How it ended.
    pub status: Status,
    /// If it failed: its peer, its place in the ring, and what it asked.
    pub incident: Option<Box<Incident>>,
    /// The buffer that it held, if any.
    pub buffer: Option<Buffer>,
}

impl Completion {
    /// The completion if the request succeeded, or else [`Error::Failed`].
    #[inline]
    pub fn ok(self) -> Result<Self> {
        if self.status.is_success() {
            return Ok(self);
        }
        Err(Error::Failed { opcode: self.opcode, status: self.status, incident: self.incident })
    }
}

/// The end of a receive.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// The caller's id for the receive.
    pub id: u64,
    /// The queue that it was posted to.
    pub queue: Id,
    /// How it ended. On a failure the fields below, but for the buffer, may mean nothing.
    pub status: Status,
    /// What the sender posted, with its immediate or key.
    pub arrival: Arrival,
    /// The bytes received; for a write with an immediate, the bytes written to the segment.
    pub len: usize,
    /// The sender's port.
    pub sender_eid: Eid,
    /// The sender's queue.
    pub sender_queue: Id,
    /// The buffer that the receive held, if any.
    pub buffer: Option<Buffer>,
}

impl Message {
    /// The message if it arrived whole, or else [`Error::Failed`].
    #[inline]
    pub fn ok(self) -> Result<Self> {
        if self.status.is_success() {
            return Ok(self);
        }
        Err(Error::Failed { opcode: self.arrival.opcode(), status: self.status, incident: None })
    }
}
