//! Jobs: which rank a process is, and the exchange of records among ranks at start-up.
//!
//! A [`Job`] talks to its launcher in the PMI-1 wire protocol, which MPICH's `mpiexec`, Slurm's
//! `srun --mpi=pmi2` and our own [`launch()`] all serve. Nothing here knows of devices.
//!
//! ```
//! let mut job = udma::job::Job::from_env()?;
//! let port = 7000 + u16::try_from(job.rank())?;
//! let ports = job.all_gather(&port.to_le_bytes())?;
//! assert_eq!(ports.len(), 2 * job.size());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod environment;
mod error;
mod gather;
#[expect(unsafe_code, reason = "a descriptor crosses `exec` as a number")]
mod inherited;
mod launch;
mod member;
mod pmi;

pub use error::{ExchangeError, JobError, ProtocolError};
pub use launch::{LaunchError, MAX_RANKS, Outcome, launch};
pub use member::Job;
