//! What peers tell each other, as plain bytes to send by any means.
//!
//! Both forms hold a token, so share them only with peers that may use it.

use std::fmt;

use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

use super::Rights;
use crate::error::{Error, Result};
use crate::sqe::{Eid, Id, Key, Token};

/// Tells one opened device from every other, whichever of its ports is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId(pub u64);

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Where a queue pair can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueAddress {
    /// The device that owns the queue.
    pub device: DeviceId,
    /// The port to send to.
    pub eid: Eid,
    /// The queue.
    pub id: Id,
    /// The token that a message must present.
    pub token: Option<Token>,
}

/// What a peer needs to reach a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentDescriptor {
    /// The device that owns the segment.
    pub device: DeviceId,
    /// The segment.
    pub id: Id,
    /// The token that an access must present.
    pub token: Option<Token>,
    /// The address of its first byte, in its owner's process.
    pub addr: u64,
    /// Its length in bytes.
    pub len: u64,
    /// What peers may do.
    pub rights: Rights,
}

/// The one wire form. The last byte of a tag is the version of the form.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Wire {
    tag: [u8; 6],
    has_token: u8,
    rights: u8,
    device: U64,
    id: U32,
    token: U32,
    /// A queue's EID, or a segment's address and then its length.
    place: U128,
}

impl Wire {
    fn new(tag: [u8; 6], device: DeviceId, id: Id, token: Option<Token>, place: u128) -> Self {
        Self {
            tag,
            has_token: token.is_some().into(),
            rights: 0,
            device: device.0.into(),
            id: id.get().into(),
            token: token.unwrap_or_default().0.into(),
            place: place.into(),
        }
    }

    fn parse(what: &'static str, tag: [u8; 6], bytes: &[u8]) -> Result<Self> {
        let problem = match Self::read_from_bytes(bytes) {
            Ok(wire) if wire.tag == tag && wire.has_token <= 1 => return Ok(wire),
            Ok(wire) => format!("it starts with \"{}\"", wire.as_bytes()[..7].escape_ascii()),
            Err(_) => format!("it has {} bytes instead of {}", bytes.len(), size_of::<Self>()),
        };
        let problem = format!("{problem}; pass exactly what the peer's `to_bytes` returned");
        Err(Error::BadDescriptor { what, problem })
    }

    fn names(&self) -> Result<(DeviceId, Id, Option<Token>)> {
        let token = (self.has_token == 1).then_some(Token(self.token.get()));
        Ok((DeviceId(self.device.get()), Id::new(self.id.get())?, token))
    }
}

impl QueueAddress {
    /// The length of the byte form.
    pub const LEN: usize = size_of::<Wire>();
    const TAG: [u8; 6] = *b"udmaQ1";

    /// The byte form.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        transmute!(Wire::new(Self::TAG, self.device, self.id, self.token, self.eid.0))
    }

    /// Reads the byte form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wire = Wire::parse("queue address", Self::TAG, bytes)?;
        let (device, id, token) = wire.names()?;
        Ok(Self { device, eid: Eid(wire.place.get()), id, token })
    }
}

impl SegmentDescriptor {
    /// The length of the byte form.
    pub const LEN: usize = size_of::<Wire>();
    const TAG: [u8; 6] = *b"udmaS1";
    pub(crate) const WHAT: &str = "segment descriptor";

    /// The byte form.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let place = u128::from(self.len) << 64 | u128::from(self.addr);
        let wire = Wire::new(Self::TAG, self.device, self.id, self.token, place);
        transmute!(Wire { rights: self.rights as u8, ..wire })
    }

    /// Reads the byte form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wire = Wire::parse(Self::WHAT, Self::TAG, bytes)?;
        let (device, id, token) = wire.names()?;
        let rights = Rights::from_repr(wire.rights).ok_or_else(|| Error::BadDescriptor {
            what: Self::WHAT,
            problem: format!("its rights are {}, not 0 to 3; it is damaged", wire.rights),
        })?;
        let place = wire.place.get();
        Ok(Self { device, id, token, addr: place as u64, len: (place >> 64) as u64, rights })
    }

    /// The id and token, as a second operand names them.
    pub fn key(&self) -> Key {
        Key { id: self.id, token: self.token.unwrap_or_default() }
    }
}
