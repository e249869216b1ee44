//! The revisions of the kernel's interface, which has no version number, as differences in data.

use strum::{Display, EnumString, VariantArray, VariantNames};

/// A revision of the kernel's interface, named for the release of the vendor's library that
/// speaks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray, VariantNames)]
#[non_exhaustive]
pub enum Revision {
    /// The development branch of July 2026.
    #[strum(serialize = "2026-07")]
    July2026,
    /// Release v25.12.0.B081.
    #[strum(serialize = "25.12.0.b081")]
    B081,
    /// Release v25.12.0.
    #[strum(serialize = "25.12.0")]
    December2025,
}

/// What sets a revision apart.
pub(super) struct Dialect {
    /// The attributes that it lacks, by name. Those after them are numbered that much lower.
    pub(super) lacks: &'static [&'static str],
    /// The bytes in its reply to the creation of a context.
    pub(super) context_reply: usize,
    /// Whether rings and records lie in mappings of the device, and not in anonymous memory.
    pub(super) maps_rings: bool,
    /// The context flags, or 0 where it has none. Other bits may hold anything.
    pub(super) send_window: u32,
    pub(super) atomic_add: u32,
    pub(super) st64b: u32,
    /// Whether it can be asked for a jetty's indices.
    pub(super) tells_indices: bool,
    /// The bytes in a query for error counters and in its answer: those of CQEs, and of events.
    pub(super) counter_queries: [[u32; 2]; 2],
}

impl Revision {
    pub(super) const fn dialect(self) -> Dialect {
        match self {
            Self::July2026 => Dialect {
                lacks: &[],
                context_reply: 64,
                maps_rings: true,
                send_window: 1 << 11,
                atomic_add: 1 << 13,
                st64b: 1 << 16,
                tells_indices: true,
                counter_queries: [[40, 56], [40, 24]],
            },
            Self::B081 => Dialect {
                lacks: &["sub_trans_mode"],
                context_reply: 48,
                maps_rings: true,
                send_window: 1 << 11,
                atomic_add: 0,
                st64b: 0,
                tells_indices: true,
                counter_queries: [[8, 24], [4, 24]],
            },
            Self::December2025 => Dialect {
                lacks: &[
                    "stag",
                    "dtag",
                    "rm_order_cap",
                    "rc_order_cap",
                    "rm_tp_cap",
                    "rc_tp_cap",
                    "um_tp_cap",
                    "tp_feature",
                    "priority_info",
                ],
                context_reply: 24,
                maps_rings: false,
                send_window: 0,
                atomic_add: 0,
                st64b: 0,
                tells_indices: false,
                counter_queries: [[8, 24], [4, 24]],
            },
        }
    }

    /// The revisions that answer a query for attributes in this one's numbering. A kernel ignores
    /// the attributes after its last.
    pub(super) const fn answered_by(self) -> &'static [Self] {
        match self {
            Self::July2026 => &[Self::July2026, Self::December2025],
            Self::B081 => &[Self::B081],
            Self::December2025 => &[Self::December2025],
        }
    }
}
