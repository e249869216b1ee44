//! The command line, and its limits.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;

use super::exposed::Memory;
use super::layout::ALIGN;
use super::plan::{MAX_BYTES, Op};

const MAX_BATCH: u64 = 1024;
const MIN_TIME: Duration = Duration::from_millis(1);
const MAX_TIME: Duration = Duration::from_secs(3600);

/// Measure latency, rate and bandwidth between two processes
#[derive(clap::Args)]
pub struct Args {
    /// The device to open [default: `UDMA_DEVICE`, or hardware, or soft]
    #[arg(long, value_name = "NAME")]
    pub(super) device: Option<String>,

    /// An operation to measure; repeatable [default: all]
    #[arg(long = "op", value_name = "OP", value_delimiter = ',', ignore_case = true)]
    pub(super) ops: Vec<Op>,

    /// A size up to 1 GiB, such as 100, 4K or 1MiB; repeatable [default: 8 to 1M]
    #[arg(long = "size", value_name = "BYTES", value_parser = size, allow_hyphen_values = true)]
    #[arg(value_delimiter = ',')]
    pub(super) sizes: Vec<usize>,

    /// Also measure each power of two in this range, ends included
    #[arg(long, value_name = "MIN..MAX", value_parser = sweep)]
    pub(super) sweep: Option<Sweep>,

    /// The operations in each batch of a stream [default: 32, and fewer above 8 KiB]
    #[arg(
        long,
        value_name = "N",
        value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_BATCH),
        allow_negative_numbers = true
    )]
    pub(super) batch: Option<usize>,

    /// How many bytes past a 64-byte boundary the far side of a transfer starts
    #[arg(
        long,
        value_name = "BYTES",
        default_value_t = 0,
        value_parser = RangedU64ValueParser::<usize>::new().range(0..ALIGN as u64),
        allow_negative_numbers = true
    )]
    pub(super) offset: usize,

    /// The kind of memory on the far side
    #[arg(long, default_value = "allocated", ignore_case = true)]
    pub(super) memory: Memory,

    /// Have both ranks drive at once; figures are still for one direction
    #[arg(long)]
    pub(super) both: bool,

    /// How long to measure each row, such as 50ms or 2s
    #[arg(long, default_value = "250ms", value_parser = time, allow_hyphen_values = true)]
    pub(super) time: Duration,

    /// The level of the library to call
    #[arg(long, default_value = "queue", ignore_case = true)]
    pub(super) api: Api,

    /// Print one JSON object a line
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    /// A queue pair's raw requests
    Raw,
    /// The safe queue pair
    Queue,
    /// Remote memory access by PE
    Rma,
}

/// Some powers of two, in order.
#[derive(Clone)]
pub struct Sweep(pub Vec<usize>);

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    let bytes = bytes.filter(|&bytes| bytes <= MAX_BYTES as u64);
    Ok(bytes.context("give a size from 0 to 1 GiB, such as 100, 4K or 1MiB")? as usize)
}

fn sweep(text: &str) -> Result<Sweep> {
    let (min, max) = text.split_once("..").context("give two sizes, such as 8..1M")?;
    let range = size(min)?..=size(max)?;
    let powers = (0..usize::BITS).map(|exponent| 1 << exponent);
    let sizes: Vec<_> = powers.filter(|size| range.contains(size)).collect();
    ensure!(!sizes.is_empty(), "no power of two is in that range; give one such as 8..1M");
    Ok(Sweep(sizes))
}

pub fn time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text).ok();
    time.filter(|time| (MIN_TIME..=MAX_TIME).contains(time))
        .context("give a time from 1ms to 1h, with its unit")
}
