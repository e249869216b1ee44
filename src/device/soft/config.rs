//! The settings of a software device, and the names that select them.

use std::str::FromStr;

use strum::{Display, EnumString, VariantNames};

use crate::error::Error;
use crate::sqe::Limits;

/// When a software device runs its WQEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum Schedule {
    /// On the posting thread, as the doorbell rings.
    #[strum(serialize = "soft")]
    Inline,
    /// On the device's own thread, which sleeps when idle.
    #[strum(serialize = "soft:async")]
    Async,
}

/// The settings of a software device. It parses from a device name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// When WQEs run.
    pub schedule: Schedule,
    /// What it accepts in one request. Anything above [`Config::LIMITS`] is cut down to that.
    pub limits: Limits,
    /// Whether its queues have a direct-WQE window, as some hardware has. It gains nothing here.
    pub direct_wqe: bool,
    /// Whether SGEs must lie in registered memory, as on hardware.
    pub registered_only: bool,
    /// Where the counters of new rings start, so that tests reach their wrap at once.
    pub first_index: u32,
}

impl Config {
    /// The most that a software device accepts, which is the most that hardware does.
    pub const LIMITS: Limits =
        Limits { max_transfer: 256 << 20, max_message: 64 << 10, ..Limits::FORMAT };

    /// The defaults for a schedule.
    pub fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            limits: Self::LIMITS,
            direct_wqe: false,
            registered_only: false,
            first_index: 0,
        }
    }

    /// The limits that hold on this CPU.
    pub(super) fn effective_limits(&self) -> Limits {
        let (asked, most) = (self.limits, Self::LIMITS);
        Limits {
            max_transfer: asked.max_transfer.min(most.max_transfer),
            max_message: asked.max_message.min(most.max_message),
            max_inline: asked.max_inline.min(most.max_inline),
            max_sges: asked.max_sges.min(most.max_sges),
            // A lock would not bind other processes.
            cas16: asked.cas16 && portable_atomic::AtomicU128::is_lock_free(),
            ..asked
        }
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.trim().parse().map(Self::new).map_err(|_| Error::BadDevice {
            name: name.into(),
            problem: format!("there is no such device; use {}", Schedule::VARIANTS.join(" or ")),
        })
    }
}
