//! How a job ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::job::ProtocolError;

/// Why a job ended. It displays as a sentence that names the rank at fault.
#[derive(Debug)]
#[must_use = "the job may have failed"]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Outcome {
    /// Every rank exited with status 0.
    Finished,
    /// `rank` asked for the job to end with `status`.
    Aborted { rank: usize, status: u8 },
    /// `rank` was killed, or exited with a status other than 0.
    Failed { rank: usize, status: ExitStatus },
    /// `rank` joined the job, then exited with status 0 without finalizing.
    Unfinalized { rank: usize },
    /// `rank` left the job while others waited for it.
    Deserted { rank: usize },
    /// `rank` broke the PMI protocol.
    BadRequest { rank: usize, cause: ProtocolError },
}

impl Outcome {
    /// The status for a launcher to exit with: the rank's own, 128 plus its signal, or else 1.
    pub fn code(&self) -> u8 {
        match self {
            Self::Finished => 0,
            Self::Aborted { status, .. } => *status,
            Self::Failed { status, .. } => {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                code.and_then(|code| code.try_into().ok()).unwrap_or(1)
            }
            Self::Unfinalized { .. } | Self::Deserted { .. } | Self::BadRequest { .. } => 1,
        }
    }

    /// Whether the job finished, or was aborted with status 0.
    pub fn success(&self) -> bool {
        self.code() == 0
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => write!(f, "every rank finished"),
            Self::Aborted { rank, status } => {
                write!(f, "rank {rank} aborted the job with status {status}")
            }
            Self::Failed { rank, status } => match status.code() {
                Some(code) => write!(f, "rank {rank} exited with status {code}"),
                None => write!(f, "rank {rank} was killed by {status}"),
            },
            Self::Unfinalized { rank } => {
                write!(f, "rank {rank} exited without finalizing; leave the job before exiting")
            }
            Self::Deserted { rank } => write!(
                f,
                "rank {rank} left while others waited for it; make the same collective calls on \
                 every rank"
            ),
            Self::BadRequest { rank, cause } => {
                write!(f, "rank {rank} broke the PMI-1 protocol: {cause}")
            }
        }
    }
}
