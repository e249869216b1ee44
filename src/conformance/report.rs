//! What a run of the suite found.

use std::fmt;
use std::time::Duration;

/// How a case or a probe ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The device kept the contract.
    Passed,
    /// What went wrong.
    Failed(String),
    /// Why the device cannot be asked.
    NotApplicable(String),
    /// What the device did when it was probed.
    Observed(String),
}

impl Outcome {
    /// `passed`, `failed`, `not_applicable` or `observed`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
            Self::NotApplicable(_) => "not_applicable",
            Self::Observed(_) => "observed",
        }
    }

    /// The fault, the reason or the observation.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Passed => None,
            Self::Failed(text) | Self::NotApplicable(text) | Self::Observed(text) => Some(text),
        }
    }
}

/// One case or probe. It prints as one line.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Its name, as `group/case`.
    pub name: &'static str,
    /// How it ended.
    pub outcome: Outcome,
    /// How long it ran.
    pub took: Duration,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed(_) => "FAILED",
            Outcome::NotApplicable(_) => "n/a",
            Outcome::Observed(_) => "seen",
        };
        write!(f, "{label:6} {}", self.name)?;
        self.outcome.detail().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

/// A run of the suite. It prints as a line for each finding, and then the tally.
#[derive(Clone, Debug)]
pub struct Report {
    /// The name of this rank's device.
    pub device: String,
    /// How many ranks took part: 1 in loopback.
    pub ranks: usize,
    /// The cases and probes, in the order in which they ran.
    pub findings: Vec<Finding>,
}

/// How many findings have each [`Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each field is named for its outcome")]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub not_applicable: usize,
    pub observed: usize,
}

impl Report {
    /// Whether something ran and nothing failed.
    pub fn passed(&self) -> bool {
        let Tally { passed, failed, observed, .. } = self.tally();
        failed == 0 && passed + observed > 0
    }

    /// The outcome of the case or probe called `name`, if it was chosen.
    pub fn outcome(&self, name: &str) -> Option<&Outcome> {
        self.findings.iter().find(|finding| finding.name == name).map(|finding| &finding.outcome)
    }

    /// Counts the outcomes.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for finding in &self.findings {
            *match finding.outcome {
                Outcome::Passed => &mut tally.passed,
                Outcome::Failed(_) => &mut tally.failed,
                Outcome::NotApplicable(_) => &mut tally.not_applicable,
                Outcome::Observed(_) => &mut tally.observed,
            } += 1;
        }
        tally
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, not_applicable, observed } = self;
        write!(
            f,
            "{passed} passed, {failed} failed, {not_applicable} not applicable, {observed} observed"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        write!(f, "{}: {}", self.device, self.tally())
    }
}
