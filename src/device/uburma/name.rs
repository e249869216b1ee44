//! Hardware names, which select a device and its settings: `udma0,eid=1,transport=rtp`.

use std::fmt;
use std::str::FromStr;

use strum::{Display, EnumString, VariantNames};

use super::Revision;
use crate::error::Error;
use crate::sqe::Eid;

/// How requests cross the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    /// The compact transport: nothing is negotiated, and a send holds up to 4 KiB.
    Ctp,
    /// The reliable transport: two kernels agree on each path, and a send holds up to 64 KiB.
    Rtp,
}

impl Transport {
    pub(super) const fn max_message(self) -> u64 {
        match self {
            Self::Ctp => 4 << 10,
            Self::Rtp => 64 << 10,
        }
    }

    /// Its number in an import, which is also its bit in the device's capabilities.
    pub(super) const fn number(self) -> u32 {
        match self {
            Self::Rtp => 0,
            Self::Ctp => 1,
        }
    }

    /// Its flag in the commands that find paths, whose bits run the other way.
    pub(super) const fn path_flag(self) -> u32 {
        match self {
            Self::Ctp => 1,
            Self::Rtp => 2,
        }
    }
}

/// One of a device's EIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EidChoice {
    Index(u32),
    Address(Eid),
}

impl fmt::Display for EidChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Address(eid) => eid.fmt(f),
        }
    }
}

/// A device, and the settings that are not left to the driver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Name {
    pub(super) device: String,
    pub(super) eid: Option<EidChoice>,
    pub(super) transport: Option<Transport>,
    pub(super) revision: Option<Revision>,
    /// How many bits of a CQ's consumer index to write. The vendor's drivers disagree.
    pub(super) cq_bits: Option<u8>,
}

impl Name {
    /// The error for a device that cannot be used under this name.
    pub(super) fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::BadDevice { name: self.to_string(), problem: problem.into() }
    }

    fn set(&mut self, option: &str) -> Option<()> {
        match option.split_once('=')? {
            ("eid", eid) => {
                let index = eid.parse().map(EidChoice::Index);
                self.eid = Some(index.or_else(|_| eid.parse().map(EidChoice::Address)).ok()?);
            }
            ("transport", transport) => self.transport = Some(transport.parse().ok()?),
            ("revision", revision) => {
                self.revision = Some(revision.trim_start_matches('v').parse().ok()?);
            }
            ("cq-bits", bits @ ("22" | "24")) => self.cq_bits = bits.parse().ok(),
            _ => return None,
        }
        Some(())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.split(',').map(str::trim);
        let mut name = Self { device: parts.next().unwrap_or_default().into(), ..Self::default() };
        for option in parts.filter(|option| !option.is_empty()) {
            name.set(&option.to_ascii_lowercase()).ok_or_else(|| Error::BadDevice {
                name: text.into(),
                problem: format!(
                    "{option:?} is not an option of hardware; use eid=INDEX, eid=ADDRESS, \
                     transport=ctp, transport=rtp, cq-bits=22|24 or revision={}",
                    Revision::VARIANTS.join("|")
                ),
            })?;
        }
        Ok(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device)?;
        self.eid.iter().try_for_each(|eid| write!(f, ",eid={eid}"))?;
        self.transport.iter().try_for_each(|transport| write!(f, ",transport={transport}"))?;
        self.cq_bits.iter().try_for_each(|bits| write!(f, ",cq-bits={bits}"))?;
        self.revision.iter().try_for_each(|revision| write!(f, ",revision={revision}"))
    }
}
