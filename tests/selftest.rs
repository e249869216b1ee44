//! `udma selftest`, as a user runs it.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{fs, io};

use quick_junit::{Report, TestCaseStatus};
use serde_json::Value;

const UDMA: &str = env!("CARGO_BIN_EXE_udma");

fn udma(args: &str) -> Command {
    let mut command = Command::new(UDMA);
    command.args(args.split_whitespace().map(|arg| if arg == "UDMA" { UDMA } else { arg }));
    command.env("UDMA_DEVICE", "soft");
    command
}

/// The exit code, standard output and standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", std::process::id()))
}

fn take_junit(path: &PathBuf) -> Report {
    let xml = fs::read_to_string(path).unwrap();
    fs::remove_file(path).unwrap();
    Report::deserialize_from_str(&xml).unwrap()
}

#[test]
fn text_gives_each_case_its_reason_and_a_tally() {
    let (code, stdout, stderr) =
        run(&mut udma("selftest --device soft,no-cas16 --only Atomic/Cas"));
    assert_eq!((code, stderr.as_str()), (0, ""));
    assert_eq!(
        stdout,
        "device soft, in loopback\n\n\
         ok     atomic/cas4\n\
         ok     atomic/cas8\n\
         n/a    atomic/cas16: the device has no 16-byte cas\n\n\
         2 passed, 0 failed, 1 not applicable, 0 observed\n"
    );
}

#[test]
fn ranks_under_a_launcher_report_once_in_json_and_junit() {
    let path = scratch("ranks.xml");
    let mut command = udma("run -n 2 UDMA selftest --quick --json --junit");
    let (code, stdout, stderr) = run(command.arg(&path));
    assert_eq!((code, stderr.as_str()), (0, ""), "{stdout}");

    let lines: Vec<Value> =
        stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = lines.iter().map(|line| line["name"].as_str().unwrap()).collect();
    assert_eq!(names, udma::conformance::Suite::quick().names().collect::<Vec<_>>());
    let junit = take_junit(&path);
    assert_eq!((junit.tests, junit.failures), (lines.len(), 0));
    for (line, case) in lines.iter().zip(&junit.test_suites[0].test_cases) {
        assert_eq!((&line["device"], &line["ranks"]), (&"soft".into(), &2.into()));
        let name = format!("{}/{}", case.classname.as_deref().unwrap(), case.name.as_str());
        let (outcome, detail) = match (&case.status, case.system_out.as_deref()) {
            (TestCaseStatus::Skipped { message, .. }, _) => ("not_applicable", message.as_deref()),
            (_, None) => ("passed", None),
            (_, seen) => ("observed", seen),
        };
        assert_eq!(line["name"], name);
        assert_eq!((&line["outcome"], line["detail"].as_str()), (&outcome.into(), detail));
    }
}

#[test]
fn a_faulty_device_fails_with_a_whole_report() {
    for launcher in ["", "run -n 2 UDMA"] {
        let path = scratch("faulty.xml");
        let device = "soft:strict,seed=1,fail=remote_data_poison@0";
        let mut command =
            udma(&format!("{launcher} selftest --device {device} --only memory/ --junit"));
        let (code, stdout, _) = run(command.arg(&path));
        assert_eq!(code, 1, "{stdout}");
        assert!(stdout.contains("FAILED memory/in_place: "), "{stdout}");
        assert!(stdout.contains("read failed with remote_data_poison"), "{stdout}");
        assert!(stdout.ends_with("1 passed, 1 failed, 0 not applicable, 0 observed\n"), "{stdout}");
        assert_eq!(take_junit(&path).failures, 1);
    }
}

#[test]
fn a_closed_pipe_costs_neither_the_file_nor_the_status() {
    let (path, (_, closed)) = (scratch("pipe.xml"), io::pipe().unwrap());
    let (code, _, stderr) = run(udma("selftest --only memory/ --junit").arg(&path).stdout(closed));
    assert_eq!((code, stderr.as_str(), take_junit(&path).tests), (0, "", 2));
}

#[test]
fn what_cannot_be_tested_is_a_failure_that_names_the_cause() {
    for (args, complaint) in [
        ("selftest --device absent", "cannot open the device \"absent\""),
        ("run -n 2 UDMA selftest --device absent", "cannot open the device \"absent\""),
        ("selftest --only nothing", "one of atomic/, error/"),
        ("selftest --quick --only long/", "no case's name contains \"long/\""),
        ("selftest --junit /dev/null/report.xml", "cannot write /dev/null/report.xml"),
        ("selftest --timeout 0s", "give a time from 1ms to 1h"),
    ] {
        let (code, stdout, stderr) = run(&mut udma(args));
        assert!(code != 0 && stdout.is_empty() && stderr.contains(complaint), "{args}: {stderr}");
    }
}
