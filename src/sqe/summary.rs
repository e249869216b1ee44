//! A request in brief, for errors and logs. It holds no token and none of the data.

use std::fmt;

use super::{Eid, Flags, Id, Opcode, Reduce, Request, Tpn};

/// What a request does, where, and in what order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// What it does.
    pub opcode: Opcode,
    /// Its ordering and reporting.
    pub flags: Flags,
    /// How it combines its data, if it does.
    pub reduce: Option<Reduce>,
    /// The remote port, kept as words so that it adds no padding to every error.
    eid: [u64; 2],
    /// The path.
    pub tpn: Tpn,
    /// The remote segment, or the remote queue of a send.
    pub id: Id,
    /// The remote address, or 0 for a send.
    pub addr: u64,
    /// The bytes that it moves.
    pub len: u64,
}

impl Summary {
    /// The remote port.
    pub fn eid(&self) -> Eid {
        Eid::from_words(self.eid)
    }
}

impl From<Request<'_>> for Summary {
    fn from(Request { op, target, payload, flags, reduce }: Request<'_>) -> Self {
        Self {
            opcode: op.opcode(),
            flags,
            reduce,
            eid: target.eid().words(),
            tpn: target.tpn(),
            id: target.id(),
            addr: op.remote_addr().unwrap_or(0),
            len: payload.len(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opcode, flags, reduce, tpn, id, addr, len, .. } = *self;
        write!(f, "{} {opcode}", flags.order)?;
        match opcode {
            Opcode::Nop => return Ok(()),
            Opcode::Send | Opcode::SendImm | Opcode::SendInv => {
                write!(f, " of {len} bytes to queue {id}")?
            }
            _ => write!(f, " of {len} bytes at {addr:#x} in segment {id}")?,
        }
        write!(f, " of {} over path {tpn}", self.eid())?;
        reduce
            .iter()
            .try_for_each(|how| write!(f, ", reducing {} with {}", how.element, how.operator))
    }
}
