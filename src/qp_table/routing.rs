//! The two kinds of table, and the routes that pick their entries.

use std::fmt;

use strum::{Display, FromRepr};

use super::TableError;
use crate::hint::rare;

/// A kind of table, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Kind {
    /// A slot for each PE.
    Direct,
    /// A slot for each PE and relay.
    Relay,
}

impl Kind {
    /// The slots of a table for `size` ranks, the empty ones too.
    pub const fn slots(self, size: usize) -> usize {
        match self {
            Self::Direct => size,
            Self::Relay => size.saturating_mul(size),
        }
    }
}

/// A kind of table, as a type, so that finding a slot takes no branch.
pub trait Routing: Send + Sync + 'static {
    /// The kind.
    const KIND: Kind;
}

/// Slot = PE.
#[derive(Clone, Copy, Debug)]
pub struct Direct;

/// Slot = PE x N + relay.
#[derive(Clone, Copy, Debug)]
pub struct Relay;

impl Routing for Direct {
    const KIND: Kind = Kind::Direct;
}

impl Routing for Relay {
    const KIND: Kind = Kind::Relay;
}

/// [`Relay`] with the Cargo feature `relay`, and otherwise [`Direct`].
#[cfg(feature = "relay")]
pub type DefaultRouting = Relay;
/// [`Relay`] with the Cargo feature `relay`, and otherwise [`Direct`].
#[cfg(not(feature = "relay"))]
pub type DefaultRouting = Direct;

/// A way to a PE. A bare PE number converts to its plain route: no relay, and queue pair 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The destination.
    pub pe: usize,
    /// The rank whose links carry the traffic. It runs no software for this. `None` and this
    /// rank's own number both mean the direct link.
    pub relay: Option<usize>,
    /// Which of the slot's queue pairs.
    pub qp: usize,
}

impl From<usize> for Route {
    #[inline(always)]
    fn from(pe: usize) -> Self {
        Self::to(pe)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PE {}", self.pe)?;
        self.relay.map_or(Ok(()), |relay| write!(f, " via {relay}"))?;
        if self.qp == 0 { Ok(()) } else { write!(f, " on queue pair {}", self.qp) }
    }
}

impl Route {
    /// The plain route to `pe`.
    #[inline(always)]
    pub const fn to(pe: usize) -> Self {
        Self { pe, relay: None, qp: 0 }
    }

    /// The same, through `relay`.
    #[inline(always)]
    #[must_use]
    pub const fn via(self, relay: usize) -> Self {
        Self { relay: Some(relay), ..self }
    }

    /// The same, on another queue pair.
    #[inline(always)]
    #[must_use]
    pub const fn qp(self, qp: usize) -> Self {
        Self { qp, ..self }
    }

    /// This route's entry in rank `me`'s table: `slot * qp_num + qp`. The entry may be one of the
    /// empty ones, which [`Self::check_live`] refuses.
    #[inline(always)]
    pub fn entry(
        self,
        kind: Kind,
        me: usize,
        size: usize,
        qp_num: usize,
    ) -> Result<usize, TableError> {
        check_below("PE", self.pe, size)?;
        // Every slot has queue pair 0; saying so lets a plain route skip the comparison.
        if self.qp != 0 {
            check_below("queue pair", self.qp, qp_num)?;
        }
        if let Some(relay) = self.relay {
            check_below("relay", relay, size)?;
        }
        let slot = match (kind, self.relay) {
            (Kind::Direct, Some(relay)) if relay != me => {
                return Err(TableError::NoRelays { relay });
            }
            (Kind::Direct, _) => self.pe,
            (Kind::Relay, relay) => self.pe * size + relay.unwrap_or(me),
        };
        Ok(slot * qp_num + self.qp)
    }

    /// Refuses the empty entries: the row of `me`, and the diagonal where the relay is the PE.
    pub fn check_live(self, me: usize) -> Result<(), TableError> {
        match self {
            Self { pe, .. } if pe == me => Err(TableError::Loopback { pe }),
            Self { pe, relay, .. } if relay == Some(pe) => Err(TableError::RelayIsTarget { pe }),
            _ => Ok(()),
        }
    }
}

#[inline(always)]
pub(super) fn check_below(
    what: &'static str,
    value: usize,
    count: usize,
) -> Result<(), TableError> {
    if value < count {
        return Ok(());
    }
    rare();
    Err(TableError::OutOfRange { what, value, count })
}
