//! A CQE as a checked value, which decodes from and encodes to the raw layout.

use std::ops::Deref;

use thiserror::Error;
use zerocopy::FromZeros;

use super::Status;
use super::layout::{Cqe, Head, Origin};
use crate::sqe::layout::KeyWord;
use crate::sqe::{Eid, Id, Key, Opcode, Tpn};

const DATA_BYTES: usize = 20;

/// Everything that a CQE says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What completed.
    pub side: Side,
    /// 1 on the ring's first lap, then alternating.
    pub owner: bool,
    /// Whether `local_id` names a jetty, not a bare send or receive queue.
    pub is_jetty: bool,
    /// How it ended.
    pub status: Status,
    /// For a send, the low bits of the index of the WQE's last block; for a receive, its slot.
    pub entry_idx: u16,
    /// The local queue.
    pub local_id: Id,
    /// The sender's port, for a receive.
    pub remote_eid: Eid,
    /// The sender's queue, for a receive.
    pub remote_id: Id,
    /// The transport path.
    pub tpn: Tpn,
    /// The number of bytes transferred.
    pub byte_count: u32,
}

/// The part of a CQE that differs between the two directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// A WQE has ended.
    Send {
        /// The constant that the queue was created with.
        user_data: u64,
    },
    /// A flush has ended. The status and `entry_idx` mean nothing.
    FlushDone {
        /// The constant that the queue was created with.
        user_data: u64,
    },
    /// A receive has ended.
    Receive {
        /// What used it up.
        arrival: Arrival,
        /// The message, if the device left it in the CQE for the driver to place.
        inline: Option<InlineData>,
    },
}

/// What used up a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A plain message.
    Send,
    /// A message with an immediate.
    SendImm(u64),
    /// A message that releases a segment.
    SendInv(Key),
    /// A write with an immediate. Its data is in the segment, not in the receive.
    WriteImm(u64),
}

impl Arrival {
    /// The sender's opcode.
    pub const fn opcode(self) -> Opcode {
        match self {
            Self::Send => Opcode::Send,
            Self::SendImm(_) => Opcode::SendImm,
            Self::SendInv(_) => Opcode::SendInv,
            Self::WriteImm(_) => Opcode::WriteImm,
        }
    }

    /// The longest message that fits in the CQE beside this arrival's own data.
    #[inline]
    pub const fn max_inline(self) -> usize {
        if matches!(self, Self::Send) { DATA_BYTES } else { DATA_BYTES - size_of::<u64>() }
    }
}

/// A message short enough to travel in a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InlineData {
    bytes: [u8; DATA_BYTES],
    len: u8,
}

impl InlineData {
    /// A copy of `message`, if it fits beside `arrival`.
    #[inline]
    pub fn new(arrival: Arrival, message: &[u8]) -> Option<Self> {
        let mut bytes = [0; DATA_BYTES];
        bytes[..arrival.max_inline()].get_mut(..message.len())?.copy_from_slice(message);
        Some(Self { bytes, len: message.len() as u8 })
    }
}

impl Deref for InlineData {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// Bytes that are not a valid CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum CqeError {
    #[error("status {code} with substatus {subcode} is not a pair that the hardware defines")]
    InvalidStatus { code: u8, subcode: u8 },

    #[error("receive opcode {0} is unknown; the hardware defines 0 to 3")]
    UnknownOpcode(u8),

    #[error("byte_count is {len}, but this CQE has room for {max} inline bytes")]
    InlineTooLong { len: u32, max: usize },
}

impl From<CqeError> for Status {
    /// The status with which a request ends when its CQE is at fault.
    fn from(error: CqeError) -> Self {
        match error {
            CqeError::InvalidStatus { code, subcode } => Self::Invalid { code, subcode },
            CqeError::UnknownOpcode(_) => Self::UnsupportedOpcode,
            CqeError::InlineTooLong { .. } => Self::LocalLength,
        }
    }
}

impl Entry {
    /// Decodes `cqe`, ignoring the bits that its kind does not use.
    #[inline]
    pub fn decode(cqe: &Cqe) -> Result<Self, CqeError> {
        let Cqe { head, origin, byte_count, user_data, remote_eid, .. } = *cqe;
        let status = cqe.status();
        if let Status::Invalid { code, subcode } = status {
            return Err(CqeError::InvalidStatus { code, subcode });
        }
        Ok(Self {
            side: match (head.receive(), head.flush_done()) {
                (true, _) => {
                    let arrival = cqe.arrival()?;
                    let inline =
                        cqe.inline(arrival)?.and_then(|bytes| InlineData::new(arrival, bytes));
                    Side::Receive { arrival, inline }
                }
                (false, true) => Side::FlushDone { user_data },
                (false, false) => Side::Send { user_data },
            },
            owner: head.owner(),
            is_jetty: head.is_jetty(),
            status,
            entry_idx: head.entry_idx(),
            local_id: cqe.local_id(),
            remote_eid: Eid::from_words(remote_eid),
            remote_id: origin.remote_id(),
            tpn: origin.tpn(),
            byte_count,
        })
    }

    /// The CQE that a device writes to say this.
    #[inline(always)]
    pub fn encode(&self) -> Cqe {
        let head = Head::new()
            .with_is_jetty(self.is_jetty)
            .with_owner(self.owner)
            .with_entry_idx(self.entry_idx);
        let origin = Origin::new().with_remote_id(self.remote_id).with_tpn(self.tpn);
        let (byte_count, remote_eid) = (self.byte_count, self.remote_eid.words());
        let mut cqe = Cqe { head, origin, byte_count, remote_eid, ..Cqe::new_zeroed() };
        cqe.set_status(self.status);
        cqe.set_local_id(self.local_id);
        match self.side {
            Side::Send { user_data } => cqe.user_data = user_data,
            Side::FlushDone { user_data } => {
                (cqe.head, cqe.user_data) = ({ cqe.head }.with_flush_done(true), user_data)
            }
            Side::Receive { arrival, inline } => {
                cqe.set_arrival(arrival);
                if let Some(message) = inline
                    && let Some(place) = cqe.make_inline(arrival, message.len())
                {
                    place.copy_from_slice(&message);
                }
            }
        }
        cqe
    }
}

/// # Receives
///
/// The parts of a receive's CQE, one at a time, for those who need no [`Entry`].
impl Cqe {
    #[inline(always)]
    pub(crate) fn arrival(&self) -> Result<Arrival, CqeError> {
        let word = self.data.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        match { self.head }.opcode() {
            0 => Ok(Arrival::Send),
            1 => Ok(Arrival::SendImm(word)),
            2 => Ok(Arrival::SendInv(KeyWord::from(word).into())),
            3 => Ok(Arrival::WriteImm(word)),
            unknown => Err(CqeError::UnknownOpcode(unknown)),
        }
    }

    /// The message, if it is in the CQE.
    #[inline(always)]
    pub(crate) fn inline(&self, arrival: Arrival) -> Result<Option<&[u8]>, CqeError> {
        let (len, max) = (self.byte_count, arrival.max_inline());
        match self.data[DATA_BYTES - max..].get(..len as usize) {
            _ if !{ self.head }.inline() => Ok(None),
            None => Err(CqeError::InlineTooLong { len, max }),
            message => Ok(message),
        }
    }

    /// Marks the message as inline, and returns its place, if `len` bytes fit.
    #[inline(always)]
    pub(crate) fn make_inline(&mut self, arrival: Arrival, len: usize) -> Option<&mut [u8]> {
        let place = self.data[DATA_BYTES - arrival.max_inline()..].get_mut(..len)?;
        self.head = { self.head }.with_inline(true);
        Some(place)
    }

    #[inline(always)]
    pub(crate) fn set_arrival(&mut self, arrival: Arrival) {
        let (opcode, word) = match arrival {
            Arrival::Send => (0, 0),
            Arrival::SendImm(imm) => (1, imm),
            Arrival::SendInv(key) => (2, KeyWord::from(key).into_bits()),
            Arrival::WriteImm(imm) => (3, imm),
        };
        self.head = { self.head }.with_receive(true).with_opcode(opcode);
        self.data[..8].copy_from_slice(&word.to_le_bytes());
    }
}
