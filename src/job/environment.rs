//! What the environment says about how this process was started.

use std::env;
use std::os::fd::RawFd;
use std::str::FromStr;

use super::JobError;

const USE_PMI: &str = "start the job with `udma run`, MPICH's `mpiexec` or `srun --mpi=pmi2`";

/// Where launchers put the number of ranks, and what to do if they offer no PMI-1.
///
/// `SLURM_NTASKS` is no such sign: a batch script has it too, and may well run one process.
const SIZE_VARIABLES: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_SIZE", USE_PMI),
    ("MV2_COMM_WORLD_SIZE", USE_PMI),
    ("PMI_SIZE", USE_PMI),
    ("WORLD_SIZE", USE_PMI),
    ("SLURM_STEP_NUM_TASKS", "use `srun --mpi=pmi2`"),
];

/// The way to the launcher.
pub(super) enum Contact {
    /// A socket that this process inherited.
    Descriptor { fd: RawFd, rank: usize, size: usize },
    /// A TCP address, where `id` is traded for the rank and size.
    Port { address: String, id: usize },
}

impl Contact {
    /// The launcher's offer, or `None` if this process runs alone.
    pub(super) fn from_env() -> Result<Option<Self>, JobError> {
        if let Some(fd) = number("PMI_FD")? {
            let (rank, size) = (companion("PMI_FD", "PMI_RANK")?, companion("PMI_FD", "PMI_SIZE")?);
            return Ok(Some(Self::Descriptor { fd, rank, size }));
        }
        if let Some(address) = env::var_os("PMI_PORT") {
            let address = address.to_string_lossy().into_owned();
            return Ok(Some(Self::Port { address, id: companion("PMI_PORT", "PMI_ID")? }));
        }
        check_alone().map(|()| None)
    }
}

/// Refuses to turn one job of N ranks into N jobs of one.
fn check_alone() -> Result<(), JobError> {
    let mut known_alone = false;
    for (name, cure) in SIZE_VARIABLES {
        // Another program's variable that is not a number is no evidence, and not ours to refuse.
        match number(name) {
            Ok(Some(value @ 2..)) => return Err(JobError::ForeignLauncher { name, value, cure }),
            Ok(Some(1)) => known_alone = true,
            _ => {}
        }
    }
    // PMIx publishes a rank but no size.
    let name = "PMIX_RANK";
    match number(name) {
        Ok(Some(value)) if !known_alone => {
            Err(JobError::ForeignLauncher { name, value, cure: USE_PMI })
        }
        _ => Ok(()),
    }
}

fn number<T: FromStr>(name: &'static str) -> Result<Option<T>, JobError> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let number = value.to_str().and_then(|text| text.parse().ok());
    number.map(Some).ok_or(JobError::BadVariable { name, value })
}

fn companion(given: &'static str, name: &'static str) -> Result<usize, JobError> {
    number(name)?.ok_or(JobError::MissingVariable { given, missing: name })
}
