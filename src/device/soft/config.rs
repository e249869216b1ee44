//! The settings of a software device.

use std::io::{self, Write};

use strum::{Display, EnumString, VariantNames};

use super::Fault;
use crate::cq::Status;
use crate::error::{Doing, Error, Result};
use crate::sqe::Limits;

/// When a software device runs its WQEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
pub enum Schedule {
    /// On the posting thread, as the doorbell rings.
    #[strum(serialize = "soft")]
    Inline,
    /// On the device's own thread, which sleeps when idle.
    #[strum(serialize = "soft:async")]
    Async,
    /// On the device's own thread, as late and as far out of order as the hardware's rules allow.
    #[strum(serialize = "soft:strict")]
    Strict,
}

/// The settings of a software device. It parses from a device name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// When WQEs run.
    pub schedule: Schedule,
    /// What it accepts in one request. Anything above [`Config::LIMITS`] is cut down to that, and
    /// a transfer can always have 16 bytes.
    pub limits: Limits,
    /// Whether its queues have a direct-WQE window, as some hardware has. It gains nothing here.
    pub direct_wqe: bool,
    /// Whether SGEs must lie in registered memory, as on hardware. `soft:strict` always insists.
    pub registered_only: bool,
    /// Where the counters of new rings start, so that tests reach their wrap at once.
    pub first_index: u32,
    /// The seed of `soft:strict`'s schedule. Without one, it draws one and prints it.
    pub seed: Option<u64>,
    /// For `soft:strict`: faults, each with the number of WQEs that start before the one it strikes.
    pub faults: Vec<(Fault, u64)>,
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
            registered_only: schedule == Schedule::Strict,
            seed: None,
            faults: Vec::new(),
            first_index: 0,
        }
    }

    /// The seed, if the schedule has any use for one.
    pub(super) fn strict_seed(&self) -> Option<u64> {
        self.seed.filter(|_| self.schedule == Schedule::Strict)
    }

    /// Gives a strict schedule that has no seed one, prints it, and returns it.
    pub(crate) fn draw_seed(&mut self) -> Result<Option<u64>> {
        if self.schedule != Schedule::Strict || self.seed.is_some() {
            return Ok(None);
        }
        let seed = getrandom::u32().doing("draw a seed")?.into();
        let _closed = writeln!(
            io::stderr(),
            "udma: to replay this schedule, use {},seed={seed}",
            self.schedule
        );
        self.seed = Some(seed);
        Ok(self.seed)
    }

    pub(super) fn check_fault(&self, fault: Fault) -> Result<()> {
        let problem = match fault {
            _ if self.schedule != Schedule::Strict => "it suffers no faults; use soft:strict",
            Fault::Fail(status) if status.codes() == Status::Success.codes() => {
                "success is not a failure; name an error status"
            }
            _ => return Ok(()),
        };
        Err(Error::BadDevice { name: self.schedule.to_string(), problem: problem.into() })
    }

    /// The limits that hold on this CPU.
    pub(super) fn effective_limits(&self) -> Limits {
        let (asked, most) = (self.limits, Self::LIMITS);
        Limits {
            max_transfer: asked.max_transfer.clamp(16, most.max_transfer),
            max_message: asked.max_message.min(most.max_message),
            max_inline: asked.max_inline.min(most.max_inline),
            max_sges: asked.max_sges.min(most.max_sges),
            // A lock would not bind other processes.
            cas16: asked.cas16 && portable_atomic::AtomicU128::is_lock_free(),
            ..asked
        }
        .coherent()
    }
}
