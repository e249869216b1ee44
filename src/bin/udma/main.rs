//! The `udma` command.

mod codec;
mod devices;
mod perf;
mod run;
mod selftest;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Tools for UDMA queues.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Turn requests in JSON into the bytes of their WQEs
    Encode(codec::Input),
    /// Explain WQEs or CQEs that are given in hex
    Decode(codec::decode::Args),
    Devices(devices::Args),
    Perf(perf::Args),
    Run(run::Args),
    Selftest(selftest::Args),
}

fn main() -> ExitCode {
    udma::log_from_env();
    let outcome = match Command::parse() {
        Command::Encode(input) => codec::encode::run(input),
        Command::Decode(args) => codec::decode::run(args),
        Command::Devices(args) => devices::run(args),
        Command::Perf(args) => perf::run(args),
        Command::Run(args) => run::run(args),
        Command::Selftest(args) => selftest::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // A stderr that cannot be written must not turn this status into a panic's.
        let _ = writeln!(io::stderr(), "udma: {error:#}");
        ExitCode::FAILURE
    })
}
