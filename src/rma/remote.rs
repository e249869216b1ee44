//! The far side of a WQE.

use crate::mapping::Borrowed;
use crate::memory::At;
use crate::sqe::{Op, Payload, Request, Target};

/// A place in a PE's memory.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub(super) target: Target,
    pub(super) addr: u64,
}

impl From<At<'_>> for Remote {
    #[inline(always)]
    fn from(at: At<'_>) -> Self {
        Self { target: at.target(), addr: at.addr() }
    }
}

impl Remote {
    /// The request that moves `memory` to or from here, as yet without it.
    #[inline(always)]
    pub(super) fn request(self, memory: Borrowed<'_>) -> Request<'static> {
        let op = match memory {
            Borrowed::Destination(_) => Op::Read { addr: self.addr },
            _ => Op::Write { addr: self.addr },
        };
        Request::new(op, self.target, Payload::Sges(&[]))
    }
}
