//! How a case ends early, and the comparisons that end it.

use std::fmt::{Debug, Display};

use crate::error::{Error, Rejected};
use crate::job::JobError;
use crate::{Buffer, Status};

pub(super) type Step<T = ()> = Result<T, Stop>;

pub(super) enum Stop {
    Failed(String),
    NotApplicable(String),
    /// Another rank has left the case, and will say why.
    Abandoned,
    /// The ranks cannot talk, which ends the suite.
    Job(JobError),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl<T> From<Rejected<T>> for Stop {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}

impl From<JobError> for Stop {
    fn from(error: JobError) -> Self {
        Self::Job(error)
    }
}

/// Ends the case as not applicable unless the device `has` the `feature`.
pub(super) fn needs(has: bool, feature: &str) -> Step {
    if has { Ok(()) } else { Err(Stop::NotApplicable(format!("the device has no {feature}"))) }
}

pub(super) fn ensure(holds: bool, otherwise: &str) -> Step {
    if holds { Ok(()) } else { Err(Stop::Failed(otherwise.into())) }
}

#[expect(clippy::needless_pass_by_value, reason = "callers compare small values")]
pub(super) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Step {
    match found == expected {
        true => Ok(()),
        false => Err(Stop::Failed(format!("{what} is {found:?}, not {expected:?}"))),
    }
}

pub(super) fn same_bytes(what: &str, found: &[u8], expected: &[u8]) -> Step {
    if found == expected {
        return Ok(());
    }
    match found.iter().zip(expected).enumerate().find(|(_, (found, expected))| found != expected) {
        Some((at, (found, expected))) => {
            Err(Stop::Failed(format!("byte {at} of {what} is {found:#04x}, not {expected:#04x}")))
        }
        None => same(&format!("the length of {what}"), found.len(), expected.len()),
    }
}

pub(super) fn has_status(what: impl Display, found: Status, expected: Status) -> Step {
    match found == expected {
        true => Ok(()),
        false => Err(Stop::Failed(format!("{what} ended with {found}, not {}", expected.name()))),
    }
}

/// The buffer that a request or a receive must have handed back.
pub(super) fn returned(buffer: Option<Buffer>) -> Step<Buffer> {
    buffer.ok_or_else(|| Stop::Failed("the buffer did not come back".into()))
}
