//! Opcodes, and the room that each leaves for a payload.

use strum::{Display, EnumString, FromRepr, VariantArray};

use super::layout::{AtomicAddWqe, BLOCK_BYTES, Header, Immediate, MAX_BLOCKS, Notify, Sge};

/// Byte 5 of a WQE. It prints and parses as its snake-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Opcode {
    /// A message into the peer's next posted receive.
    Send = 0x00,
    /// A message with 64 bits for the receiver's completion.
    SendImm = 0x01,
    /// A message that makes the receiver release one of its segments.
    SendInv = 0x02,
    /// A copy into remote memory.
    Write = 0x03,
    /// A write that uses up a receive and gives the peer a completion.
    WriteImm = 0x04,
    /// A write, then a 64-bit store at a second address.
    WriteNotify = 0x05,
    /// A copy out of remote memory.
    Read = 0x06,
    /// Compare and swap.
    Cas = 0x07,
    /// Named by the vendor, with no published layout.
    Swap = 0x08,
    /// Named by the vendor, with no published layout.
    Store = 0x09,
    /// Named by the vendor, with no published layout.
    Load = 0x0a,
    /// Fetch and add.
    Faa = 0x0b,
    /// Nothing but its ordering and its completion.
    Nop = 0x11,
    /// A write, then a 64-bit atomic add at a second address.
    WriteAtomicAdd = 0x19,
}

impl Opcode {
    /// Whether the rest of a WQE with this opcode is known, so that it can be emitted.
    #[inline(always)]
    pub const fn has_layout(self) -> bool {
        !matches!(self, Self::Swap | Self::Store | Self::Load)
    }

    /// The offset of the SGEs or inline bytes in the WQE.
    #[inline(always)]
    pub(crate) const fn payload_offset(self) -> usize {
        match self {
            Self::WriteImm => size_of::<Header>() + size_of::<Immediate>(),
            Self::WriteNotify => size_of::<Header>() + size_of::<Notify>(),
            Self::WriteAtomicAdd => std::mem::offset_of!(AtomicAddWqe, payload),
            _ => size_of::<Header>(),
        }
    }

    /// The most SGEs that the format allows.
    #[inline(always)]
    pub const fn max_sges(self) -> usize {
        match self {
            Self::Nop | Self::Swap | Self::Store | Self::Load => 0,
            Self::Cas | Self::Faa | Self::WriteAtomicAdd => 1,
            Self::Read => 6,
            _ => self.payload_room() / size_of::<Sge>(),
        }
    }

    /// The most inline bytes that the format allows, or `None` if there is no inline form.
    #[inline(always)]
    pub const fn max_inline(self) -> Option<usize> {
        match self {
            Self::Send
            | Self::SendImm
            | Self::SendInv
            | Self::Write
            | Self::WriteImm
            | Self::WriteNotify => Some(self.payload_room()),
            Self::WriteAtomicAdd => Some(size_of::<u64>()),
            _ => None,
        }
    }

    /// Whether the data can be combined into its destination instead of replacing it.
    #[inline(always)]
    pub const fn can_reduce(self) -> bool {
        matches!(self, Self::Write | Self::WriteNotify | Self::Read)
    }

    /// The length in blocks of a WQE whose SGEs or inline bytes take up `payload_bytes`.
    #[inline(always)]
    pub(crate) const fn blocks(self, payload_bytes: usize) -> usize {
        match self {
            Self::Nop | Self::WriteAtomicAdd => 1,
            Self::Cas | Self::Faa => 2,
            _ => (self.payload_offset() + payload_bytes).div_ceil(BLOCK_BYTES),
        }
    }

    #[inline(always)]
    const fn payload_room(self) -> usize {
        MAX_BLOCKS * BLOCK_BYTES - self.payload_offset()
    }
}
