//! The launcher: it starts ranks on this host, serves them PMI-1, and ends them together.

mod error;
#[expect(unsafe_code, reason = "code runs between `fork` and `exec`")]
mod fork;
mod keeper;
mod outcome;
mod process;
#[expect(unsafe_code, reason = "two system calls have no safe form")]
mod reaping;
mod server;
mod supervisor;

use std::ops::ControlFlow::Break;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

pub use error::{LaunchError, MAX_RANKS};
pub use outcome::Outcome;
use process::RankProcess;
use supervisor::Supervisor;

/// Runs a job of `size` ranks on this host, each as `command(rank)` describes, until it is over.
///
/// If a rank fails or aborts, or this process dies, every rank ends, with all that it started.
/// Only rank 0 keeps its standard input. Nothing is printed: the [`Outcome`] is for the caller to
/// show. No signal handler is installed and no other child is reaped, so threads may run several
/// jobs at once. The process must not ignore `SIGCHLD`.
///
/// ```
/// use std::process::Command;
///
/// let outcome = udma::job::launch(4, |rank| Command::new(if rank == 2 { "false" } else { "true" }))?;
/// assert_eq!(outcome.to_string(), "rank 2 exited with status 1");
/// # Ok::<(), udma::job::LaunchError>(())
/// ```
pub fn launch(
    size: usize,
    mut command: impl FnMut(usize) -> Command,
) -> Result<Outcome, LaunchError> {
    if !(1..=MAX_RANKS).contains(&size) {
        return Err(LaunchError::BadSize(size));
    }
    if reaping::ignores_children() {
        return Err(LaunchError::ChildrenIgnored);
    }
    // A socket and a pipe for each rank, and a few while one is being started.
    let needed = 2 * size as u64 + 8;
    let (limit, _) =
        getrlimit(Resource::RLIMIT_NOFILE).map_err(|e| LaunchError::Watch(e.into()))?;
    let too_few_descriptors = || LaunchError::TooFewDescriptors { size, needed, limit };
    if needed > limit {
        return Err(too_few_descriptors());
    }

    let mut supervisor = Supervisor::new(size).map_err(LaunchError::Watch)?;
    for rank in 0..size {
        let command = command(rank);
        let program = command.get_program().to_owned();
        let (process, socket) =
            RankProcess::spawn(command, rank, size).map_err(|cause| {
                match cause.raw_os_error().map(Errno::from_raw) {
                    Some(Errno::EMFILE) => too_few_descriptors(),
                    _ => LaunchError::Spawn { program, rank, cause },
                }
            })?;
        supervisor.add(process, socket).map_err(LaunchError::Watch)?;
        // Early ranks must not wait for answers until the last of thousands has started.
        if let Break(outcome) = supervisor.catch_up().map_err(LaunchError::Watch)? {
            return Ok(outcome);
        }
    }
    supervisor.run().map_err(LaunchError::Watch)
}
