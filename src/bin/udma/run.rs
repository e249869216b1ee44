//! `udma run`: starts the ranks of a job on this host.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use anyhow::Context;
use nix::sys::signal::{SigHandler, Signal, signal};

/// Start a program as the ranks of one job on this host
#[derive(clap::Args)]
pub struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    ranks: usize,

    /// The device for the ranks to open, passed to them as `UDMA_DEVICE`
    #[arg(long, value_name = "NAME")]
    device: Option<String>,

    /// The program, then its arguments, which reach it untouched
    #[arg(required = true, trailing_var_arg = true, value_names = ["PROG", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

#[expect(clippy::needless_pass_by_value, reason = "every subcommand takes its arguments")]
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a program to run")?;
    // One seed for all the ranks of a strict device, so that one name replays the job.
    let named = args.device.clone().or_else(|| std::env::var(udma::device::DEVICE_VARIABLE).ok());
    let device = named
        .filter(|name| !name.is_empty())
        .map(|name| udma::Device::resolve(&name))
        .transpose()?;
    #[expect(unsafe_code, reason = "whoever started this command may have ignored the signal")]
    // SAFETY: the default action runs no code, and the old one is not used.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let outcome = udma::job::launch(args.ranks, |_| {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(device.iter().map(|name| (udma::device::DEVICE_VARIABLE, name)));
        command
    })?;
    if !outcome.success() {
        // A closed stderr must not replace the job's status with a panic's.
        let _ = writeln!(io::stderr(), "udma run: {outcome}");
    }
    Ok(outcome.code().into())
}
