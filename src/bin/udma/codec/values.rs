//! How JSON spells the values that requests and completions are made of.

use std::fmt::{Display, LowerHex};

use anyhow::Result;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::serde_conv;
use udma::sqe::{Id, Key, Token, Tpn};

use super::row::{parse_bytes, strip_0x};

/// A byte string, as plain hex.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes(#[serde(with = "hex")] pub Vec<u8>);

impl TryFrom<String> for Bytes {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        parse_bytes(&text).map(Self)
    }
}

/// A number too wide for most JSON readers, as a string of `0x` and hex.
#[derive(Clone, Copy)]
pub struct Hex<T = u64>(pub T);

impl<T: LowerHex> Serialize for Hex<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

impl<'de, T: TryFrom<u128>> Deserialize<'de> for Hex<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let value = strip_0x(&text).and_then(|digits| u128::from_str_radix(digits, 16).ok());
        value.and_then(|value| T::try_from(value).ok()).map(Self).ok_or_else(|| {
            let bits = 8 * size_of::<T>();
            D::Error::custom(format!(
                "{text:?} is not a {bits}-bit number; write 0x and up to {} hex digits",
                bits / 4
            ))
        })
    }
}

/// A variant of one of the library's enums, by name.
pub mod name {
    use super::{Deserialize, Deserializer, Display};

    pub fn serialize<S: serde::Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
    where
        T: strum::VariantArray + std::str::FromStr + Display,
        D: Deserializer<'de>,
    {
        let text = String::deserialize(from)?;
        text.parse().map_err(|_| {
            let names: Vec<_> = T::VARIANTS.iter().map(T::to_string).collect();
            serde::de::Error::custom(format!(
                "{text:?} is unknown; use one of {}",
                names.join(", ")
            ))
        })
    }
}

serde_conv!(pub IdJson, Id, |id: &Id| id.get(), Id::new);
serde_conv!(pub TpnJson, Tpn, |tpn: &Tpn| tpn.get(), Tpn::new);
serde_conv!(pub AddrJson, u64, |addr: &u64| Hex(*addr), |Hex(addr)| anyhow::Ok(addr));

#[derive(Serialize, Deserialize)]
#[serde(remote = "Token")]
pub struct TokenJson(u32);

/// A second segment or queue.
#[derive(Serialize, Deserialize)]
pub struct KeyJson(#[serde(with = "KeyFields")] pub Key);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Key", deny_unknown_fields, expecting = "an object")]
struct KeyFields {
    #[serde(with = "IdJson")]
    id: Id,
    #[serde(with = "TokenJson")]
    token: Token,
}
