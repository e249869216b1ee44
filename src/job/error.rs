//! Why a job cannot be joined or talked to.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use thiserror::Error;

/// Whatever a caller's own all-gather fails with.
pub type ExchangeError = Box<dyn std::error::Error + Send + Sync>;

/// A process cannot join its job, or an all-gather failed.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum JobError {
    #[error("{name}={value} shows a launch without PMI-1, so the ranks cannot meet; {cure}")]
    ForeignLauncher { name: &'static str, value: usize, cure: &'static str },

    #[error("{name} is {value:?}, not a whole number; unset it or let the launcher set it")]
    BadVariable { name: &'static str, value: OsString },

    #[error("{given} is set but {missing} is not; unset it or let the launcher set both")]
    MissingVariable { given: &'static str, missing: &'static str },

    #[error("rank {rank} is outside a job of {size} ranks; use a rank below the size")]
    BadRank { rank: usize, size: usize },

    #[error(
        "PMI_FD={fd} is not a socket inherited from the launcher ({cause}); keep it open in \
         wrappers, or unset the PMI_* variables to run alone"
    )]
    BadDescriptor { fd: i32, cause: io::Error },

    #[error("cannot reach the launcher at PMI_PORT={address:?} ({cause}); start the job again")]
    Unreachable { address: String, cause: io::Error },

    #[error("this process has already joined its job; keep and share the first `Job`")]
    AlreadyJoined,

    #[error("a forked child is not a rank; use the job only in the process that joined it")]
    Forked,

    #[error("PMI `{request}` to the launcher failed: {cause}")]
    Launcher { request: &'static str, cause: ProtocolError },

    #[error("an earlier exchange with the launcher failed; start the job again")]
    Broken,

    #[error(
        "rank {rank} gave {len} bytes to an all-gather but rank 0 gave {expected}; give the same \
         length on every rank"
    )]
    LengthMismatch { rank: usize, len: u64, expected: u64 },

    #[error("the launcher's value of {key} is not what a rank stored; run one build on every rank")]
    Corrupt { key: String },

    #[error("{size} records of {len} bytes do not fit in memory; check the job's size")]
    TooLarge { size: usize, len: usize },

    #[error("the caller's all-gather failed: {0}")]
    Exchange(ExchangeError),
}

/// What the other end of a PMI connection did wrong.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum ProtocolError {
    #[error("the connection is closed: the other end has gone, or this rank has already finalized")]
    Closed,

    #[error("no reply came within {0:?}")]
    Silent(Duration),

    #[error("a line is longer than the limit of {max} bytes")]
    TooLong { max: usize },

    #[error("{line:?} is not a PMI-1 line, which is text that starts with `cmd=`")]
    Malformed { line: String },

    #[error("{line:?} has no valid `{field}`")]
    BadField { line: String, field: &'static str },

    #[error("expected `cmd={expected}` but got {line:?}")]
    Unexpected { line: String, expected: &'static str },

    #[error("it was refused with {line:?}")]
    Refused { line: String },

    #[error("{line:?} is out of turn or not supported")]
    Unsupported { line: String },

    #[error("`{field}` is {value}, but at least {min} is needed")]
    LimitTooLow { field: &'static str, value: usize, min: usize },

    #[error("requests are sent but their replies are not read")]
    Unread,

    #[error(transparent)]
    Io(io::Error),
}
