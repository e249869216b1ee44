//! The names that appear on the wire. A value of one of these types always fits its field.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use super::RequestError;

/// The address of a port: 16 bytes, written as eight groups of four hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Eid(pub u128);

impl Eid {
    /// The EID as entries hold it: byte-reversed against its printed form, so little-endian.
    #[inline(always)]
    pub(crate) const fn words(self) -> [u64; 2] {
        [self.0 as u64, (self.0 >> 64) as u64]
    }

    #[inline(always)]
    pub(crate) const fn from_words([low, high]: [u64; 2]) -> Self {
        Self((high as u128) << 64 | low as u128)
    }
}

impl fmt::Display for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = Ipv6Addr::from(self.0).segments().map(|group| format!("{group:04x}"));
        f.pad(&groups.join(":"))
    }
}

impl fmt::Debug for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Eid {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        let address: Ipv6Addr = text.parse().map_err(|_| RequestError::BadEid(text.into()))?;
        Ok(Self(address.into()))
    }
}

/// Refuses a value that its field would cut short.
#[inline(always)]
pub(super) fn fit(field: &'static str, value: u128, bits: u32) -> Result<(), RequestError> {
    match value.checked_shr(bits) {
        None | Some(0) => Ok(()),
        Some(_) => Err(RequestError::FieldTooWide { field, value, bits }),
    }
}

macro_rules! narrow_integer {
    ($(#[$doc:meta])* $name:ident, $field:literal, $bits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            /// The largest value that the field holds.
            pub const MAX: Self = Self((1 << $bits) - 1);

            /// Checks that `value` fits the field.
            #[inline]
            pub fn new(value: u32) -> Result<Self, RequestError> {
                fit($field, value.into(), $bits).map(|()| Self(value))
            }

            /// The value as a number.
            #[inline(always)]
            pub const fn get(self) -> u32 {
                // The mask changes nothing, but spares each bit field its check of the width.
                self.0 & Self::MAX.0
            }

            #[inline(always)]
            pub(crate) const fn from_bits(bits: u32) -> Self {
                Self(bits & Self::MAX.0)
            }

            #[inline(always)]
            pub(crate) const fn into_bits(self) -> u32 {
                self.get()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

narrow_integer! {
    /// The 20-bit id of a segment or a queue. A segment's is its URMA token id shifted right by 8.
    Id, "id", 20
}

narrow_integer! {
    /// The 24-bit number of a transport path to a peer.
    Tpn, "tpn", 24
}

/// The secret that a peer presents with an [`Id`]. `Debug` hides it, to keep it out of logs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Token(pub u32);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// A second segment or queue that an entry names, at the same peer as its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    /// The segment or queue.
    pub id: Id,
    /// Its token, or 0 if it has none.
    pub token: Token,
}
