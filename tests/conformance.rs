//! The conformance suite on the software devices, and on the device that `UDMA_TEST_DEVICE` names.

mod support;

use std::thread;

use support::ranks;
use udma::Device;
use udma::conformance::{Outcome, Report, Suite};
use udma::device::soft::{Config, Schedule};

/// Checks that nothing failed, and that just the cases called `excused` did not apply.
#[track_caller]
fn assert_conforms(report: &Report, excused: &str) {
    assert!(report.passed(), "{report}");
    let findings = report.findings.iter();
    let skipped = findings.filter(|finding| matches!(finding.outcome, Outcome::NotApplicable(_)));
    let names: Vec<_> = skipped.map(|finding| finding.name).collect();
    assert_eq!(names, excused.split_whitespace().collect::<Vec<_>>(), "{report}");
}

fn open(name: &str) -> Device {
    Device::open(name).unwrap()
}

/// Runs the suite on each device at once, since much of it is waiting.
fn assert_all_conform<const N: usize>(suite: &Suite, devices: [(Device, &str); N]) -> [Report; N] {
    thread::scope(|scope| {
        let runs =
            devices.map(|(device, excused)| (scope.spawn(move || suite.run(&device)), excused));
        runs.map(|(run, excused)| {
            let report = run.join().unwrap();
            assert_conforms(&report, excused);
            report
        })
    })
}

#[test]
fn each_schedule_conforms_and_the_probes_find_what_the_model_was_built_to_do() {
    let reports = assert_all_conform(
        &Suite::default(),
        [
            (open("soft"), "error/unregistered"),
            (open("soft:async"), "error/unregistered"),
            (open(ranks::STRICT), ""),
        ],
    );
    let [inline, _, strict] = &reports;
    let assert_seen = |report: &Report, probe, expected| {
        let seen = report.outcome(probe).unwrap();
        assert!(matches!(seen, Outcome::Observed(text) if text.contains(expected)), "{seen:?}");
    };
    for report in &reports {
        assert_seen(report, "probe/loopback", "device: works; to the same queue: works");
        assert_seen(report, "probe/entry_idx", "its last block, counted across laps");
        assert_seen(report, "probe/sq_owner", "worked on the first lap, and worked on the second");
        assert_seen(report, "probe/alignment", "; faa refused with remote_access_abort;");
        assert_seen(
            report,
            "probe/cq_doorbell",
            "reads 22 bits; a stale index stopped a ring of 64 after 64",
        );
        assert_seen(report, "probe/reduce_overflow", "bf16 gives 0x7f80, bf16_sat saturates");
    }
    assert_seen(inline, "probe/fence", "undecided");
    assert_seen(strict, "probe/fence", "fence does not cover writes");
}

#[test]
fn lesser_devices_conform_and_are_excused_only_what_they_lack() {
    let mut narrow = Config::new(Schedule::Strict);
    narrow.seed = Some(2);
    narrow.first_index = u32::MAX - 40;
    narrow.limits.max_message = 4096;
    narrow.limits.max_sges = 1.try_into().unwrap();
    let no_atomics = "transfer/write_atomic_add atomic/cas4 atomic/cas8 atomic/cas16 atomic/faa4 \
        atomic/faa8 atomic/contended ring/wrap_atomic";
    let no_reduce = "atomic/cas16 reduce/write reduce/write_notify reduce/read \
        probe/reduce_overflow probe/reduce_equal";
    assert_all_conform(
        &Suite::quick(),
        [
            (open("soft:strict,seed=3,no-atomics,max-inline=0"), no_atomics),
            (open("soft:async,registered-only,direct-wqe,no-reduce,no-cas16"), no_reduce),
            (open("soft,direct-wqe,max-transfer=16,max-inline=20"), "error/unregistered"),
            (Device::soft(narrow).unwrap(), ""),
        ],
    );
}

#[test]
fn ranks_test_what_all_their_devices_can_do() {
    let names =
        ["soft,no-cas16", "soft:async,max-inline=64", "soft:strict,seed=4,max-transfer=5000"];
    let reports = thread::scope(|scope| {
        let start = |(mut job, name)| {
            scope.spawn(move || Suite::quick().run_in(&open(name), &mut job, |_| ()).unwrap())
        };
        let runs: Vec<_> = ranks::jobs(3).into_iter().zip(names).map(start).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect::<Vec<_>>()
    });
    for report in reports {
        assert_conforms(&report, "atomic/cas16 error/unregistered");
    }
}

#[test]
fn a_fault_on_one_rank_fails_its_case_on_all_and_no_other() {
    let suite = Suite { only: "transfer/".into(), ..Suite::quick() };
    let reports = ranks::run(ranks::STRICT, 3, |mut job, device| {
        if job.rank() == 1 {
            let fault = udma::device::soft::Fault::Fail(udma::Status::RemoteDataPoison);
            device.controls().unwrap().inject(fault, 4).unwrap();
        }
        suite.run_in(device, &mut job, |_| ()).unwrap()
    });
    for report in reports {
        assert_eq!((report.passed(), report.tally().failed), (false, 1), "{report}");
        let why = report.outcome("transfer/write").unwrap().detail().unwrap();
        assert!(
            why.starts_with("rank 1: 3 bytes inline: write ended with remote_data_poison"),
            "{why}"
        );
    }
}

#[test]
fn a_run_of_nothing_does_not_pass() {
    assert!(!Suite { only: "no such case".into(), ..Suite::default() }.run(&open("soft")).passed());
}

/// Whether there is a device to test is known only to whoever runs the tests, so one that is named
/// must be there. With none named this runs on a strict schedule with a fresh seed.
#[test]
fn the_named_device_conforms() {
    let named = std::env::var_os("UDMA_TEST_DEVICE").filter(|name| !name.is_empty());
    let (suite, name) = match &named {
        Some(name) => (Suite::default(), name.to_string_lossy()),
        None => (Suite::quick(), "soft:strict".into()),
    };
    let device = Device::open(&name).unwrap_or_else(|error| panic!("UDMA_TEST_DEVICE: {error}"));
    let report = suite.run(&device);
    println!("{report}");
    assert!(report.passed(), "{report}");
}
