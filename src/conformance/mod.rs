//! One conformance suite for every device, in loopback or between the ranks of a job.
//!
//! Cases hold a device to the contract of the public API, within the limits that it reports. Probes
//! try what the hardware's sources leave open, and only say what the device did.
//!
//! ```no_run
//! let report = udma::conformance::Suite::default().run(&udma::Device::open_default()?);
//! assert!(report.passed(), "{report}");
//! # Ok::<(), udma::Error>(())
//! ```

mod bare;
mod case;
mod cases;
#[cfg(test)]
mod faulty;
mod probes;
mod queue;
mod ranks;
mod report;
mod rig;
mod shape;
mod stop;

use std::time::{Duration, Instant};

pub use report::{Finding, Outcome, Report, Tally};

use self::case::Case;
use self::ranks::Ranks;
use self::rig::Rig;
use self::stop::Stop;
use crate::Device;
use crate::job::{Job, JobError};

/// Which cases to run, and how patiently. The default is all of them.
#[derive(Clone, Debug)]
pub struct Suite {
    /// How long any one wait for the device may last. Default 10 s.
    pub timeout: Duration,
    /// Whether to run the `long/` cases, which take seconds and twice the device's largest transfer
    /// in memory.
    pub long: bool,
    /// Only cases whose names contain this are run.
    pub only: String,
}

impl Default for Suite {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), long: true, only: String::new() }
    }
}

impl Suite {
    /// All but the `long/` cases.
    pub fn quick() -> Self {
        Self { long: false, ..Self::default() }
    }

    /// The names of the chosen cases and probes, as `group/case`, in the order in which they run.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.chosen().map(|case| case.name)
    }

    /// Runs the suite in loopback: the device is its own peer.
    #[expect(clippy::missing_panics_doc, reason = "a job of one rank has no launcher to lose")]
    pub fn run(&self, device: &Device) -> Report {
        self.run_in(device, &mut Job::solo(), |_| ()).expect("a lone rank exchanges nothing")
    }

    /// Runs the suite on every rank of `job`, each against the next, and calls `each` as cases end.
    ///
    /// All ranks must run the same suite, and get the same outcomes.
    pub fn run_in(
        &self,
        device: &Device,
        job: &mut Job,
        mut each: impl FnMut(&Finding),
    ) -> Result<Report, JobError> {
        let mut report =
            Report { device: device.info().name.clone(), ranks: job.size(), findings: Vec::new() };
        let ranks = Ranks::new(job, device.info())?;
        for case in self.chosen() {
            let started = Instant::now();
            let mut rig = Rig::new(device, &ranks, self.timeout);
            let mine = match &mut rig {
                Ok(rig) => case.run(rig),
                Err(stop) => Err(std::mem::replace(stop, Stop::Abandoned)),
            };
            // The rig outlives this, as slower ranks may still be using its queue and memory.
            let outcome = ranks.conclude(mine)?;
            drop(rig);
            let finding = Finding { name: case.name, outcome, took: started.elapsed() };
            each(&finding);
            report.findings.push(finding);
        }
        Ok(report)
    }

    fn chosen(&self) -> impl Iterator<Item = &'static Case> {
        // Probes come last, as a device may not take their malformed entries well.
        let all = cases::ALL.into_iter().chain([probes::ALL]).flatten();
        all.filter(|case| {
            case.name.contains(&self.only) && (self.long || !case.name.starts_with("long/"))
        })
    }
}
