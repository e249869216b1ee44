//! Why a job cannot be started or watched.

use std::ffi::OsString;
use std::io;

use thiserror::Error;

/// The most ranks that [`launch()`](super::launch) starts.
pub const MAX_RANKS: usize = 4096;

/// A job could not be started or watched. None of its ranks is left running.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum LaunchError {
    #[error("cannot start {0} ranks; ask for 1 to {MAX_RANKS}")]
    BadSize(usize),

    #[error(
        "{size} ranks need about {needed} more file descriptors but the limit is {limit}; raise \
         it with `ulimit -n`, or start fewer ranks"
    )]
    TooFewDescriptors { size: usize, needed: u64, limit: u64 },

    #[error("cannot start {program:?} as rank {rank}: {cause}; {}", match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory =>
            "check `ulimit -u` and free memory, or start fewer ranks",
        _ => "name an executable on PATH, or give its path, as in ./program",
    })]
    Spawn { program: OsString, rank: usize, cause: io::Error },

    #[error(
        "this process ignores SIGCHLD, so it cannot wait for ranks; restore the signal's default \
         action first"
    )]
    ChildrenIgnored,

    #[error("cannot watch the ranks: {0}")]
    Watch(io::Error),
}
