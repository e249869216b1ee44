//! The client under MPICH's launcher, on loopback.

use std::process::Command;

use udma::job::Job;

use crate::support::{Ended, LENGTHS, Program, exchange, hang};

fn mpiexec(options: &[&str], program: &Program) -> Ended {
    // `mpiexec` itself may be another MPI's.
    let mut command = Command::new("mpiexec.hydra");
    command.args(["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1"]);
    Ended::of(command.args(options).args(&program.0))
}

#[test]
#[ignore = "needs MPICH's mpiexec"]
fn ranks_gather_by_descriptor_and_by_port() {
    let program = Program::new(|| exchange(Job::from_env().unwrap(), &LENGTHS));
    mpiexec(&["-n", "5"], &program).assert_exchanged(5);
    mpiexec(&["-n", "5", "-pmi-port"], &program).assert_exchanged(5);
}

#[test]
#[ignore = "needs MPICH's mpiexec"]
fn abort_ends_every_rank_with_its_status() {
    let program = Program::new(|| {
        let mut job = Job::from_env().unwrap();
        job.all_gather(&[]).unwrap();
        if job.rank() == 1 {
            job.abort(std::env::var("STATUS").unwrap().parse().unwrap());
        }
        hang();
    });
    for status in [0, 42] {
        mpiexec(&["-n", "3", "-genv", "STATUS", &status.to_string()], &program).assert(status, "");
    }
}
