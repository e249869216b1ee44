//! What a flag holds: an epoch in the high half of a word, and a value in the low half.

use std::fmt;
use std::num::NonZeroU32;

use crate::rma::{Error, Result};

/// The number of a round of work, which the vendor calls its magic. It is never 0, so that zeroed
/// memory satisfies no wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epoch(NonZeroU32);

impl Epoch {
    /// Epoch 1.
    pub const FIRST: Self = Self(NonZeroU32::MIN);

    /// The epoch with this number, which must not be 0.
    pub fn new(number: u32) -> Result<Self> {
        NonZeroU32::new(number).map(Self).ok_or_else(|| Error::Misuse {
            what: "epoch 0 is that of a flag that was never set".into(),
            cure: "count epochs from 1",
        })
    }

    /// Its number.
    #[inline(always)]
    pub fn get(self) -> u32 {
        self.0.get()
    }

    /// The following epoch. After `u32::MAX` comes 2, so that odd and even still alternate.
    #[inline]
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.checked_add(1).unwrap_or(NonZeroU32::MIN.saturating_add(1)))
    }

    /// `value`, in this epoch.
    #[inline(always)]
    pub fn stamp(self, value: u32) -> Stamp {
        Stamp { epoch: self, value }
    }

    /// The value of a flag's word, if it is of this epoch. A later epoch is an error, since this
    /// one's value is then lost for good.
    #[inline(always)]
    pub(super) fn value_of(self, word: u64) -> Result<Option<u32>> {
        let found = (word >> 32) as u32;
        match found.wrapping_sub(self.get()).cast_signed() {
            0 => Ok(Some(word as u32)),
            1.. if found != 0 => Err(self.overtaken_by(found)),
            _ => Ok(None),
        }
    }

    #[cold]
    fn overtaken_by(self, found: u32) -> Error {
        Error::Misuse {
            what: format!("a flag of epoch {self} has been overwritten in epoch {found}"),
            cure: "let no rank run more than 1 epoch ahead of those that wait for it",
        }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A flag's content. A flag has reached a stamp when it has the same epoch and at least its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The round of work.
    pub epoch: Epoch,
    /// How far that round has come, or a chunk's length.
    pub value: u32,
}

impl Stamp {
    /// The word in memory.
    #[inline(always)]
    pub fn to_word(self) -> u64 {
        u64::from(self.epoch.get()) << 32 | u64::from(self.value)
    }

    /// What a word says, unless it was never set.
    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        NonZeroU32::new((word >> 32) as u32).map(|epoch| Epoch(epoch).stamp(word as u32))
    }

    #[inline(always)]
    pub(super) fn is_reached_by(self, word: u64) -> Result<bool> {
        Ok(self.epoch.value_of(word)?.is_some_and(|value| value >= self.value))
    }
}
