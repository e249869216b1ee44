//! What `Job::from_env` makes of its environment.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use udma::job::Job;

use crate::support::{Ended, Program, exchange, fail};

/// Runs `program` with no variables but `settings`.
fn run_with(program: &Program, settings: &str) -> Ended {
    let variables = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
    Ended::of(program.command().env_clear().envs(variables))
}

#[test]
fn one_process_is_a_job_of_one() {
    let program = Program::new(|| exchange(Job::from_env().unwrap(), &[10]));
    for settings in [
        "",
        "SLURM_NTASKS=8 SLURM_PROCID=0",
        "SLURM_STEP_NUM_TASKS=1",
        "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
        "WORLD_SIZE=large",
    ] {
        run_with(&program, settings).assert_exchanged(1);
    }
}

#[test]
fn a_launch_that_cannot_be_joined_is_an_error() {
    let program = Program::new(|| fail(&Job::from_env().unwrap_err()));
    for (settings, message) in [
        ("SLURM_STEP_NUM_TASKS=4", "use `srun --mpi=pmi2`"),
        ("OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_SIZE=2 shows a launch without PMI-1"),
        ("PMIX_RANK=0", "start the job with `udma run`"),
        ("PMI_SIZE=2 PMI_RANK=1", "PMI_SIZE=2 shows"),
        ("PMI_FD=three", "PMI_FD is \"three\""),
        ("PMI_FD=9 PMI_SIZE=2", "PMI_FD is set but PMI_RANK is not"),
        ("PMI_FD=999 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=999 is not a socket"),
        ("PMI_FD=-1 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=-1 is not a socket"),
        // The message arrives, so the descriptor was left open.
        ("PMI_FD=2 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=2 is not a socket"),
        ("PMI_PORT=127.0.0.1:1", "PMI_PORT is set but PMI_ID is not"),
        ("PMI_PORT=no-port PMI_ID=0", "cannot reach the launcher"),
    ] {
        run_with(&program, settings).assert(2, message);
    }
}

#[test]
fn a_stale_number_does_not_take_a_socket_of_the_program() {
    let program = Program::new(|| {
        let sockets: Vec<_> = (0..20).map(|_| UnixStream::pair().unwrap()).collect();
        assert!(sockets.iter().any(|(a, b)| a.as_raw_fd() == 30 || b.as_raw_fd() == 30));
        fail(&Job::from_env().unwrap_err());
    });
    run_with(&program, "PMI_FD=30 PMI_RANK=0 PMI_SIZE=2").assert(2, "this process opened it");
}
