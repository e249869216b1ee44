//! A CQE as a checked value, which decodes from and encodes to the raw layout.

use std::ops::Deref;

use thiserror::Error;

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
        let status = Status::from_codes(head.status(), head.substatus());
        if let Status::Invalid { code, subcode } = status {
            return Err(CqeError::InvalidStatus { code, subcode });
        }
        Ok(Self {
            side: match (head.receive(), head.flush_done()) {
                (true, _) => decode_receive(cqe)?,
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
        let (code, subcode) = self.status.codes();
        let mut head = Head::new()
            .with_is_jetty(self.is_jetty)
            .with_owner(self.owner)
            .with_status(code)
            .with_substatus(subcode)
            .with_entry_idx(self.entry_idx)
            .with_local_id_low(self.local_id.get() as u16);
        let (user_data, data) = match self.side {
            Side::Send { user_data } => (user_data, [0; DATA_BYTES]),
            Side::FlushDone { user_data } => {
                head.set_flush_done(true);
                (user_data, [0; DATA_BYTES])
            }
            Side::Receive { arrival, inline } => (0, encode_receive(arrival, inline, &mut head)),
        };
        let origin = Origin::new()
            .with_local_id_high((self.local_id.get() >> 16) as u8)
            .with_remote_id(self.remote_id)
            .with_tpn(self.tpn);
        let remote_eid = self.remote_eid.words();
        Cqe { head, origin, byte_count: self.byte_count, user_data, remote_eid, data }
    }
}

#[inline]
fn decode_receive(&Cqe { head, byte_count, data, .. }: &Cqe) -> Result<Side, CqeError> {
    let word = u64::from_le_bytes(std::array::from_fn(|byte| data[byte]));
    let arrival = match head.opcode() {
        0 => Arrival::Send,
        1 => Arrival::SendImm(word),
        2 => Arrival::SendInv(KeyWord::from(word).into()),
        3 => Arrival::WriteImm(word),
        unknown => return Err(CqeError::UnknownOpcode(unknown)),
    };
    if !head.inline() {
        return Ok(Side::Receive { arrival, inline: None });
    }
    let max = arrival.max_inline();
    let message = data[DATA_BYTES - max..].get(..byte_count as usize);
    let message = message.ok_or(CqeError::InlineTooLong { len: byte_count, max })?;
    Ok(Side::Receive { arrival, inline: InlineData::new(arrival, message) })
}

#[inline]
fn encode_receive(
    arrival: Arrival,
    inline: Option<InlineData>,
    head: &mut Head,
) -> [u8; DATA_BYTES] {
    let (opcode, word) = match arrival {
        Arrival::Send => (0, 0),
        Arrival::SendImm(imm) => (1, imm),
        Arrival::SendInv(key) => (2, KeyWord::from(key).into_bits()),
        Arrival::WriteImm(imm) => (3, imm),
    };
    *head = head.with_receive(true).with_opcode(opcode).with_inline(inline.is_some());
    let mut data = [0; DATA_BYTES];
    data[..8].copy_from_slice(&word.to_le_bytes());
    if let Some(inline) = inline {
        let room = arrival.max_inline();
        data[DATA_BYTES - room..].copy_from_slice(&inline.bytes[..room]);
    }
    data
}
