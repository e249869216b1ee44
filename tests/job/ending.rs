//! Every way in which a job ends early. A process that survived would hold a pipe open, and so
//! keep its test from passing.

use std::io::{BufRead, BufReader};
use std::process::{self, Stdio};
use std::{env, thread};

use udma::job::Job;

use crate::support::{Ended, Program, hang, run_script, udma_run};

#[test]
fn a_dead_rank_ends_the_job_and_is_named() {
    for (death, code, message) in [
        ("exit 3", 3, "rank 1 exited with status 3"),
        ("kill -KILL $$", 137, "rank 1 was killed by signal: 9 (SIGKILL)"),
        ("kill -40 $$", 168, "rank 1 was killed by signal: 40"),
        ("kill -KILL $PPID; exec sleep inf", 137, "rank 1 was killed"),
    ] {
        let script = format!("if [ $PMI_RANK = 1 ]; then {death}; fi; sleep inf; true");
        Ended::of(&mut run_script(3, &script)).assert(code, message);
    }
}

#[test]
fn a_rank_that_leaves_early_ends_the_job_and_is_named() {
    let program = Program::new(|| {
        let how = env::var("HOW").unwrap();
        let leaves = env::var("PMI_RANK").unwrap() == "1";
        if leaves && how == "never joins" {
            return;
        }
        let mut job = Job::from_env().unwrap();
        assert!(leaves, "the gather returned {:?}", job.all_gather(b"x"));
        match how.as_str() {
            "exits" => process::exit(0),
            "finalizes" => return,
            "lingers" => drop(job),
            "panics in a thread" => drop(thread::spawn(move || panic!("{job:?}")).join()),
            _ => panic!("on purpose"),
        }
        hang();
    });
    let deserted = "rank 1 left while others waited";
    for (how, code, message) in [
        ("never joins", 1, deserted),
        ("exits", 1, "rank 1 exited without finalizing"),
        ("finalizes", 1, deserted),
        ("lingers", 1, deserted),
        ("panics in a thread", 1, deserted),
        ("panics", 101, "rank 1 exited with status 101"),
    ] {
        let ended = Ended::of(udma_run(3).args(&program.0).env("HOW", how));
        ended.assert(code, message);
        assert!(!ended.stderr.contains("the gather returned"), "{ended:#?}");
    }
}

#[test]
fn a_panicking_rank_does_not_finalize() {
    let program = Program::new(|| {
        let job = Job::from_env().unwrap();
        thread::spawn(move || panic!("{job:?}")).join().unwrap_err();
    });
    program.run(1).assert(1, "rank 0 exited without finalizing");
}

#[test]
fn abort_ends_every_rank_with_its_status() {
    let program = Program::new(|| {
        let job = Job::from_env().unwrap();
        if job.rank() == 2 {
            print!("last words");
            job.abort(env::var("STATUS").unwrap().parse().unwrap());
        }
        hang();
    });
    for (status, message) in [(0, ""), (42, "rank 2 aborted the job with status 42")] {
        let ended = Ended::of(udma_run(3).args(&program.0).env("STATUS", status.to_string()));
        ended.assert(status, message);
        assert!(ended.stdout.contains("last words"), "{ended:#?}");
    }
}

#[test]
fn raw_requests_that_end_the_job_name_their_rank() {
    for (requests, message) in [
        ("echo cmd=abort exitcode=256", "rank 0 aborted the job with status 1"),
        ("echo hello", "rank 0 broke the PMI-1 protocol: \"hello\""),
        ("echo cmd=barrier_in", "out of turn"),
        ("echo cmd=init pmi_version=2", "not supported"),
        ("echo cmd=init pmi_version=1; echo cmd=put key=k", "no valid `value`"),
        ("echo cmd=init pmi_version=1; yes cmd=get_maxes", "replies are not read"),
        ("cat /dev/zero", "longer than the limit"),
    ] {
        Ended::of(&mut run_script(1, &format!("({requests}) >&$PMI_FD"))).assert(1, message);
    }
}

#[test]
fn a_killed_launcher_takes_even_stubborn_descendants_with_it() {
    let script = "trap '' TERM; (setsid sleep inf &); sh -c 'sleep inf & echo ready; wait'; true";
    let mut launcher = run_script(3, script).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(3).count(), 3);
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    assert!(lines.next().is_none());
}

#[test]
fn a_finished_job_lets_stragglers_finish_but_leaves_none_behind() {
    let ended = Ended::of(&mut run_script(1, "sleep inf & echo data > >(cat)"));
    ended.assert(0, "");
    assert_eq!(ended.stdout, "data\n");
}
