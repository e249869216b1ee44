//! Ascend chips: from a chip's name to its device type, and whether that type has UDMA.
//!
//! The names, rules and numbers are those of the vendor's `dev_type.h` and `HcclGetDeviceType`.
//!
//! ```
//! use udma::device::soc::{DeviceType, Udma};
//!
//! let device_type = DeviceType::of_soc("Ascend950PR_9579")?;
//! assert_eq!((device_type, device_type.udma()), (DeviceType::Ascend950, Udma::Present));
//! # Ok::<(), udma::device::soc::UnknownSoc>(())
//! ```

use strum::{Display, FromRepr, VariantArray};
use thiserror::Error;

/// A family of chips, numbered as `HcclDevType`. It prints as the vendor's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, FromRepr, VariantArray)]
#[repr(u32)]
pub enum DeviceType {
    /// The first-generation 910, which includes the chip named plain `Ascend910B`.
    #[strum(serialize = "910")]
    Ascend910 = 0,
    /// Every 310P, and the 310B1.
    #[strum(serialize = "310P3")]
    Ascend310P3 = 1,
    /// The 910B1 to 910B4.
    #[strum(serialize = "910B")]
    Ascend910B = 2,
    /// No name gives this, not even `Ascend310P1`.
    #[strum(serialize = "310P1")]
    Ascend310P1 = 3,
    /// The chips named `Ascend910_93…`.
    #[strum(serialize = "910_93")]
    Ascend910_93 = 4,
    /// A host with no NPU.
    #[strum(serialize = "NOSOC")]
    NoSoc = 5,
    /// Any chip whose name contains `Ascend950`.
    #[strum(serialize = "950")]
    Ascend950 = 6,
    /// No name gives this.
    #[strum(serialize = "MC62")]
    Mc62 = 7,
    /// Any chip whose name contains `Ascend910_96`, `Ascend960` or `ascend960`.
    #[strum(serialize = "960")]
    Ascend960 = 8,
}

/// Whether a device type has the UDMA engine. It prints as `yes`, `likely` or `no`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum Udma {
    /// The vendor's shmem library uses it there.
    #[strum(serialize = "yes")]
    Present,
    /// The vendor's HCOMM treats the type like one that has it, but no source says so.
    #[strum(serialize = "likely")]
    Likely,
    /// It has none.
    #[strum(serialize = "no")]
    Absent,
}

/// A name that no rule matches.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error(
    "{name:?} is not a known SoC name; give it as `aclrtGetSocName` does, letter case included, such as Ascend950PR_9579 or Ascend910B4"
)]
pub struct UnknownSoc {
    /// The name as it was given.
    pub name: String,
}

/// Parts of a name that decide its type, in the order in which they are tried.
const MARKS: [(&str, DeviceType); 4] = [
    ("Ascend950", DeviceType::Ascend950),
    ("Ascend910_96", DeviceType::Ascend960),
    ("Ascend960", DeviceType::Ascend960),
    ("ascend960", DeviceType::Ascend960),
];

impl DeviceType {
    /// The type of the chip that `aclrtGetSocName` calls `name`. Letter case matters.
    pub fn of_soc(name: &str) -> Result<Self, UnknownSoc> {
        if let Some(&(_, marked)) = MARKS.iter().find(|(mark, _)| name.contains(mark)) {
            return Ok(marked);
        }
        match name.strip_prefix("Ascend") {
            Some("910" | "910A" | "910B" | "910ProA" | "910ProB" | "910PremiumA") => {
                Ok(Self::Ascend910)
            }
            Some("310P1" | "310P3" | "310P5" | "310P7" | "310B1") => Ok(Self::Ascend310P3),
            Some("910B1" | "910B2" | "910B2C" | "910B3" | "910B4" | "910B4-1") => {
                Ok(Self::Ascend910B)
            }
            Some(
                "910_9391" | "910_9381" | "910_9392" | "910_9382" | "910_9372" | "910_9362"
                | "910_9363",
            ) => Ok(Self::Ascend910_93),
            None if name == "nosoc" => Ok(Self::NoSoc),
            _ => Err(UnknownSoc { name: name.into() }),
        }
    }

    /// Whether chips of this type have UDMA.
    pub const fn udma(self) -> Udma {
        match self {
            Self::Ascend950 => Udma::Present,
            Self::Ascend960 => Udma::Likely,
            _ => Udma::Absent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(name: &str) -> Option<u32> {
        DeviceType::of_soc(name).ok().map(|device_type| device_type as u32)
    }

    #[test]
    fn each_listed_name_has_the_vendors_number() {
        let listed = [
            (0, "910 910A 910B 910ProA 910ProB 910PremiumA"),
            (1, "310P1 310P3 310P5 310P7 310B1"),
            (2, "910B1 910B2 910B2C 910B3 910B4 910B4-1"),
            (4, "910_9391 910_9381 910_9392 910_9382 910_9372 910_9362 910_9363"),
            (6, "950PR_958b"),
        ];
        for (expected, names) in listed {
            for name in names.split(' ') {
                assert_eq!(number(&format!("Ascend{name}")), Some(expected), "{name}");
            }
        }
        assert_eq!(number("nosoc"), Some(5));
    }

    #[test]
    fn a_mark_counts_anywhere_in_a_name_and_the_first_rule_wins() {
        for name in ["Ascend950", "Ascend950DT_9581", "xAscend950", "Ascend960 Ascend950"] {
            assert_eq!(number(name), Some(6), "{name}");
        }
        for name in ["Ascend910_9691", "Ascend960", "ascend960DT", "my ascend960"] {
            assert_eq!(number(name), Some(8), "{name}");
        }
    }

    #[test]
    fn a_near_miss_is_an_error_that_quotes_the_name() {
        for name in
            ["", "Ascend", "ascend950", "910B1", "Ascend910B5", "Ascend910B1 ", "Ascendnosoc"]
        {
            let error = DeviceType::of_soc(name).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name:?} is not")), "{error}");
        }
    }

    #[test]
    fn types_have_the_vendors_names_and_only_the_newest_have_udma() {
        let all = (0..10).filter_map(DeviceType::from_repr);
        let described: Vec<_> = all.map(|kind| format!("{kind}:{}", kind.udma())).collect();
        assert_eq!(
            described.join(" "),
            "910:no 310P3:no 910B:no 310P1:no 910_93:no NOSOC:no 950:yes MC62:no 960:likely"
        );
    }
}
