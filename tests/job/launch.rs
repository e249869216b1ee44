//! The launcher as a library, and jobs that go well under it.

use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use udma::job::{Job, JobError, LaunchError, MAX_RANKS, Outcome, launch};

use crate::support::{Ended, LENGTHS, Program, exchange, run_script};

#[test]
fn ranks_gather_records_of_any_length() {
    let program = Program::new(|| exchange(Job::from_env().unwrap(), &LENGTHS));
    for size in [1, 2, 7] {
        program.run(size).assert_exchanged(size);
    }
}

#[test]
fn many_ranks_gather() {
    Program::new(|| exchange(Job::from_env().unwrap(), &[100; 3])).run(64).assert_exchanged(64);
}

#[test]
fn a_process_joins_once_and_hides_its_connection_from_children() {
    let program = Program::new(|| {
        let is_inherited = || Ended::of(Command::new("sh").args(["-c", "test -S /dev/fd/$PMI_FD"]));
        is_inherited().assert(0, "");
        let job = Job::from_env().unwrap();
        is_inherited().assert(1, "");
        assert!(matches!(Job::from_env(), Err(JobError::AlreadyJoined)));
        exchange(job, &[1]);
    });
    program.run(2).assert_exchanged(2);
}

#[test]
#[expect(unsafe_code, reason = "only `fork` makes a forked child")]
fn a_forked_child_cannot_disturb_the_job() {
    let program = Program::new(|| {
        let mut job = Job::from_env().unwrap();
        for aborts in [false, true] {
            // SAFETY: the only other thread is the harness's, which waits and holds no lock.
            let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
                let refused = matches!(job.all_gather(b"x"), Err(JobError::Forked));
                if aborts {
                    job.abort(9);
                }
                drop(job);
                std::process::exit(if refused { 9 } else { 1 });
            };
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 9)));
        }
        exchange(job, &[1]);
    });
    program.run(2).assert_exchanged(2);
}

#[test]
fn other_children_are_left_to_their_owner() {
    let mut bystander = Command::new("false").spawn().unwrap();
    assert!(matches!(launch(3, |_| Command::new("true")), Ok(Outcome::Finished)));
    assert_eq!(bystander.wait().unwrap().code(), Some(1));
}

#[test]
fn sizes_out_of_range_start_nothing() {
    for size in [0, MAX_RANKS + 1, usize::MAX] {
        assert!(matches!(launch(size, |_| unreachable!()), Err(LaunchError::BadSize(_))));
    }
}

#[test]
fn the_queries_of_an_mpi_library_are_answered() {
    let script = r#"
        ask() { echo "cmd=$1" >&$PMI_FD; read -r reply <&$PMI_FD; [ $PMI_RANK = 0 ] || echo "$reply"; }
        ask 'init pmi_version=1 pmi_subversion=1' > /dev/null
        ask get_appnum; ask get_universe_size
        ask 'get kvsname=x key=PMI_process_mapping'; ask 'get kvsname=x key=absent'
        ask finalize"#;
    let ended = Ended::of(&mut run_script(2, script));
    ended.assert(0, "");
    let expected = [
        "cmd=appnum rc=0 appnum=0",
        "cmd=universe_size rc=0 size=2",
        "cmd=get_result rc=0 value=(vector,(0,1,2))",
        "cmd=get_result rc=-1 msg=key_not_found",
        "cmd=finalize_ack rc=0",
    ];
    assert_eq!(ended.stdout.lines().collect::<Vec<_>>(), expected);
}

#[test]
#[expect(unsafe_code, reason = "it ignores a signal")]
fn ignoring_sigchld_is_refused_by_the_library_and_undone_by_the_command() {
    let program = Program::new(|| {
        // SAFETY: ignoring a signal runs no code.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }.unwrap();
        let launched = launch(2, |_| Command::new("/no/such/program"));
        assert!(matches!(launched, Err(LaunchError::ChildrenIgnored)));
    });
    Ended::of(&mut program.command()).assert(0, "");

    let run = |program| {
        let command = ["--ignore-signal=CHLD", env!("CARGO_BIN_EXE_udma"), "run", "-n2", program];
        Ended::of(Command::new("env").args(command))
    };
    run("true").assert(0, "");
    run("/no/such/program").assert(1, "cannot start");
}
