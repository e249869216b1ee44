//! The C programs, which check their own results.

use udma::job::Outcome;

use crate::support::Program;

#[test]
fn jobs_gather_and_abort() {
    let program = Program::build("tests/programs/job.c");
    program.run_on_each_schedule(3);
    let (outcome, printed) = program.launch(2, "soft", &["abort"]);
    assert!(matches!(outcome, Outcome::Aborted { rank: 1, status: 7 }), "{outcome}: {printed}");
}
