//! The C programs, which check their own results.

use udma::job::Outcome;

use crate::support::{Program, SCHEDULES};

#[test]
fn jobs_gather_and_abort() {
    let program = Program::build("tests/programs/job.c");
    program.run_on_each_schedule(3);
    let (outcome, printed) = program.launch(2, "soft", &["abort"]);
    assert!(matches!(outcome, Outcome::Aborted { rank: 1, status: 7 }), "{outcome}: {printed}");
}

#[test]
fn forks_deaths_releases_strangers_and_limits() {
    Program::build("tests/programs/faults.c").run_on_each_schedule(1);
}

#[test]
#[ignore = "slow"]
fn a_hundred_thousand_cycles_of_registration() {
    let (outcome, printed) =
        Program::build("tests/programs/faults.c").launch(1, "soft", &["100000"]);
    assert!(matches!(outcome, Outcome::Finished), "{outcome}:\n{printed}");
}

#[test]
fn survivors_still_reach_each_other() {
    let program = Program::build("tests/programs/survivors.c");
    for device in SCHEDULES {
        let (outcome, printed) = program.launch(3, device, &[]);
        assert!(matches!(outcome, Outcome::Aborted { rank: 0, status: 9 }), "{outcome}: {printed}");
    }
}

#[test]
fn raw_queues() {
    Program::build("tests/programs/queue.c").run_on_each_schedule(1);
}

#[test]
fn rma() {
    Program::build("tests/programs/rma.c").run_on_each_schedule(3);
}

#[test]
fn table_images() {
    Program::build("tests/programs/image.c").run_on_each_schedule(2);
}

#[test]
fn the_ring_example() {
    for printed in Program::build("examples/ring.c").run_on_each_schedule(4) {
        let mut lines: Vec<_> = printed.lines().collect();
        lines.sort_unstable();
        let expected = [
            "all 4 ranks have their blocks",
            "rank 0 got a block that sums to 3072",
            "rank 1 got a block that sums to 0",
            "rank 2 got a block that sums to 1024",
            "rank 3 got a block that sums to 2048",
        ];
        assert_eq!(lines, expected);
    }
}
