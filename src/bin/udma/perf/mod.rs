//! `udma perf`: moves verified data between two ranks, and times it.
//!
//! | Modules | Job |
//! |---|---|
//! | `args`, `plan`, `report` | What to measure, and how it is shown |
//! | `ranks`, `layout`, `exposed`, `pattern`, `timing`, `apart` | What measurements share |
//! | `one_sided`, `two_sided` | Running and verifying an operation, through a trait each |
//! | `queue`, `messages`, `poster` | Those traits on a queue pair |
//! | `raw` | The one-sided trait on raw requests |
//! | `by_pe` | The one-sided trait, and the barrier, on `udma::rma` |
//! | `flags`, `shared_words` | The two-sided trait with no driver |

mod apart;
mod args;
#[expect(unsafe_code, reason = "ordinary memory is lent until a quiet")]
mod by_pe;
#[expect(unsafe_code, reason = "pages are registered where they are")]
mod exposed;
mod flags;
mod layout;
mod messages;
mod one_sided;
mod pattern;
mod plan;
mod poster;
mod queue;
mod ranks;
#[expect(unsafe_code, reason = "raw requests name memory by address")]
mod raw;
mod report;
#[expect(unsafe_code, reason = "a mapping is seen as atomics")]
mod shared_words;
mod timing;
mod two_sided;

use std::env;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use udma::Device;
use udma::job::{Job, Outcome};

use args::Api;
pub use args::{Args, time};
use by_pe::ByPe;
use exposed::Memory;
use flags::Flags;
use layout::Shape;
use messages::Messages;
use plan::{Case, Op};
use queue::Queue;
use ranks::Ranks;
use raw::Raw;
use report::Report;
use two_sided::Traffic;

/// How long any one wait for the device or the other rank may last.
const TIMEOUT: Duration = Duration::from_secs(30);

#[expect(clippy::needless_pass_by_value, reason = "every subcommand takes its arguments")]
pub fn run(args: Args) -> Result<ExitCode> {
    let job = Job::from_env()?;
    match (job.size(), job.rank()) {
        (1, _) if !job.is_launched() => return launch(&args),
        (2, _) => {}
        (size, 0) => {
            bail!("perf needs exactly 2 ranks, but the job has {size}; start 2, or use no launcher")
        }
        _ => return Ok(ExitCode::SUCCESS),
    }
    let job = Arc::new(Mutex::new(job));
    // Once this rank leaves the job the launcher may kill it, so it speaks first.
    if let Err(error) = measure_all(&args, &job) {
        let job = job.lock();
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            job.abort(0);
        }
        let _ = writeln!(io::stderr(), "udma: rank {}: {error:#}", job.rank());
        job.abort(1);
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs this command again as both ranks of a job.
fn launch(args: &Args) -> Result<ExitCode> {
    // A bad name is reported here once, and not by each rank.
    open(args)?;
    let program = env::current_exe().context("cannot find this executable")?;
    let outcome = udma::job::launch(2, |_| {
        let mut command = Command::new(&program);
        command.args(env::args_os().skip(1));
        command
    })?;
    match outcome {
        Outcome::Finished | Outcome::Aborted { .. } => Ok(outcome.code().into()),
        _ => bail!("{outcome}"),
    }
}

fn open(args: &Args) -> udma::Result<Device> {
    args.device.as_deref().map_or_else(Device::open_default, Device::open)
}

fn measure_all(args: &Args, job: &Arc<Mutex<Job>>) -> Result<()> {
    let device = open(args)?;
    let cases = plan::cases(args);
    let is_first = job.lock().rank() == 0;
    let report = is_first.then(|| Report::start(args, device.info(), cases.len())).transpose()?;
    let mut ranks = Ranks { job: job.clone(), device: &device, both: args.both };
    for case in cases {
        if let Some(report) = &report {
            report.begin(case);
        }
        let row = measure(&mut ranks, args, case)
            .with_context(|| format!("{} of {} bytes", case.op, case.shape.size))?;
        if let Some(report) = &report {
            report.finish(case, row)?;
        }
    }
    Ok(())
}

/// What came of a case. Only rank 0's times mean anything.
#[derive(Clone, Copy)]
enum Row {
    Timed { latency_ns: f64, stream_ns: f64 },
    Skipped { reason: &'static str },
}

/// Times single operations and then batches, each in fresh memory, so that each is verified.
fn measure(ranks: &mut Ranks<'_>, args: &Args, Case { op, shape }: Case) -> Result<Row> {
    if !op.is_within(&ranks.device.info().limits) {
        return Ok(Row::Skipped { reason: "the device lacks this operation" });
    }
    if !op.is_in(args.api) || (args.api, shape.memory) == (Api::Rma, Memory::InPlace) {
        return Ok(Row::Skipped { reason: "it needs another --api" });
    }
    let budget = args.time / 2;
    let mut time = |batch, traffic| -> Result<Option<f64>> {
        let shape = Shape { batch, ..shape };
        Ok(Some(match (op, args.api) {
            (Op::Send, _) => {
                let messages = Messages::connect(ranks, shape)?;
                two_sided::measure(messages, ranks, shape, traffic, budget)?
            }
            (Op::FlagPingpong, _) => match Flags::connect(ranks, batch)? {
                Some(flags) => two_sided::measure(flags, ranks, shape, traffic, budget)?,
                None => return Ok(None),
            },
            (Op::Barrier, _) => by_pe::measure_barrier(ranks, budget)?,
            (Op::Register, _) => exposed::measure_registration(ranks, shape, budget)?,
            (_, Api::Raw) => one_sided::measure::<Raw>(ranks, op, shape, budget)?,
            (_, Api::Rma) => one_sided::measure::<ByPe>(ranks, op, shape, budget)?,
            (_, Api::Queue) => one_sided::measure::<Queue>(ranks, op, shape, budget)?,
        }))
    };
    let latency = time(1, Traffic::PingPong)?;
    let has_stream = shape.batch > 1 || matches!(op, Op::Send | Op::FlagPingpong);
    let stream = if has_stream { time(shape.batch, Traffic::Stream)? } else { latency };
    Ok(match latency.zip(stream) {
        Some((latency_ns, stream_ns)) => Row::Timed { latency_ns, stream_ns },
        None => Row::Skipped { reason: "the ranks are on different hosts" },
    })
}
