//! `udma selftest`: the conformance suite, as lines of text or JSON, and as a `JUnit` file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde_json::json;
use udma::Device;
use udma::conformance::{Finding, Outcome, Report, Suite};
use udma::job::Job;

/// Check a device against the contract, in loopback or between a launcher's ranks
#[derive(clap::Args)]
pub struct Args {
    #[arg(
        long,
        value_name = "NAME",
        help = "The device to open [default: $UDMA_DEVICE, or the best present]"
    )]
    device: Option<String>,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,

    #[arg(long, value_name = "FILE", help = "Also write the results to this file, as JUnit XML")]
    junit: Option<PathBuf>,

    /// Run only the cases whose names contain this, such as order/ or probe/fence
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,

    /// Leave out the long/ cases, which take seconds and up to 512 MiB a rank
    #[arg(long)]
    quick: bool,

    /// How long any one wait for the device may last
    #[arg(long, default_value = "10s", value_parser = crate::perf::time, allow_hyphen_values = true)]
    timeout: Duration,
}

#[expect(clippy::needless_pass_by_value, reason = "every subcommand takes its arguments")]
pub fn run(args: Args) -> Result<ExitCode> {
    let mut job = Job::from_env()?;
    match test(&args, &mut job) {
        Ok(passed) => Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        Err(error) if job.size() == 1 => Err(error),
        // Once this rank leaves the job the launcher may kill it, so it speaks first.
        Err(error) => {
            let _ = writeln!(io::stderr(), "udma: rank {}: {error:#}", job.rank());
            job.abort(1)
        }
    }
}

/// Returns whether the device passed. Rank 0 reports for all.
fn test(args: &Args, job: &mut Job) -> Result<bool> {
    let suite = suite(args)?;
    let device = args.device.as_deref().map_or_else(Device::open_default, Device::open)?;
    let (speaks, name, ranks) = (job.rank() == 0, &device.info().name, job.size());
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let junit = args.junit.as_deref().filter(|_| speaks);
    let file =
        junit.map(|path| File::create(path).with_context(|| cannot_write(path))).transpose()?;

    // A reader that has gone must not cost the exit status or the file, so the suite goes on.
    let mut printed = Ok(());
    let mut print = |line: String| {
        if speaks && printed.is_ok() {
            printed = writeln!(io::stdout(), "{line}");
        }
    };
    if !args.json {
        let peers =
            if ranks == 1 { "in loopback".into() } else { format!("between {ranks} ranks") };
        print(format!("device {name}, {peers}\n"));
    }
    let report = suite.run_in(&device, job, |finding| {
        print(if args.json { json_line(name, ranks, finding) } else { finding.to_string() })
    })?;
    if !args.json {
        print(format!("\n{}", report.tally()));
    }
    if let Some((path, file)) = junit.zip(file) {
        write_junit(&report, file).with_context(|| cannot_write(path))?;
    }
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            return Err(error).context("cannot print the results");
        }
        _ => {}
    }
    // A launcher ends the job at the first failing exit, which must not cut the report short.
    job.all_gather(&[0])?;
    Ok(report.passed())
}

fn suite(args: &Args) -> Result<Suite> {
    let only = args.only.as_deref().unwrap_or_default().trim().to_ascii_lowercase();
    let suite = Suite { timeout: args.timeout, long: !args.quick, only };
    let all = Suite { only: String::new(), ..suite.clone() };
    let mut groups: Vec<_> =
        all.names().filter_map(|name| name.split_inclusive('/').next()).collect();
    groups.sort_unstable();
    groups.dedup();
    ensure!(
        suite.names().next().is_some(),
        "no case's name contains {:?}; give a part of one, or one of {}",
        suite.only,
        groups.join(", ")
    );
    Ok(suite)
}

fn json_line(device: &str, ranks: usize, finding: &Finding) -> String {
    let line = json!({
        "name": finding.name,
        "outcome": finding.outcome.name(),
        "detail": finding.outcome.detail(),
        "seconds": finding.took.as_secs_f64(),
        "device": device,
        "ranks": ranks,
    });
    line.to_string()
}

fn write_junit(report: &Report, mut file: File) -> Result<()> {
    let mut suite = TestSuite::new(report.device.as_str());
    suite.add_property(("ranks", report.ranks.to_string().as_str()));
    suite.add_test_cases(report.findings.iter().map(test_case));
    let mut junit = quick_junit::Report::new("udma selftest");
    junit.add_test_suite(suite);
    Ok(file.write_all(junit.to_string()?.as_bytes())?)
}

fn test_case(finding: &Finding) -> TestCase {
    let mut status = match finding.outcome {
        Outcome::Passed | Outcome::Observed(_) => TestCaseStatus::success(),
        Outcome::Failed(_) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::NotApplicable(_) => TestCaseStatus::skipped(),
    };
    if let Outcome::Failed(why) | Outcome::NotApplicable(why) = &finding.outcome {
        status.set_message(why.as_str());
    }
    let (group, name) = finding.name.split_once('/').unwrap_or(("", finding.name));
    let mut case = TestCase::new(name, status);
    case.set_classname(group).set_time(finding.took);
    if let Outcome::Observed(seen) = &finding.outcome {
        case.set_system_out(seen.as_str());
    }
    case
}
