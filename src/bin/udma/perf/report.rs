//! The table or the JSON lines, and the progress bar.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use udma::provider::DeviceInfo;

use super::layout::Shape;
use super::plan::Case;
use super::{Args, Row};

pub struct Report<'a> {
    args: &'a Args,
    device: &'a str,
    /// Hidden unless standard error is a terminal. It has no thread, so it disturbs no timing.
    bar: ProgressBar,
}

impl<'a> Report<'a> {
    pub fn start(args: &'a Args, device: &'a DeviceInfo, rows: usize) -> Result<Self> {
        let bar = ProgressBar::new(rows as u64)
            .with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        let report = Self { args, device: &device.name, bar };
        if !args.json {
            let drivers = if args.both { "both ranks drive" } else { "rank 0 drives" };
            let build = if cfg!(debug_assertions) { ", debug build" } else { "" };
            let (device, api) = (report.device, args.api);
            report.print(&format!("device {device}, {api} API, {drivers}{build}\n"))?;
            let titles = ["op", "size", "batch", "latency ns", "stream ns", "op/s", "GB/s"];
            report.print(&columns(&titles.map(String::from)))?;
        }
        Ok(report)
    }

    pub fn begin(&self, case: Case) {
        self.bar.set_message(format!("{} {}", case.op, exact_size(case.shape.size)));
    }

    pub fn finish(&self, Case { op, shape }: Case, row: Row) -> io::Result<()> {
        let Shape { size, batch, offset, memory } = shape;
        self.bar.inc(1);
        match row {
            Row::Skipped { reason } => {
                self.bar.suspend(|| writeln!(io::stderr(), "udma: skipped {op}: {reason}"))
            }
            Row::Timed { latency_ns, stream_ns } if self.args.json => {
                let rounded = |ns: f64| (ns * 100.0).round() / 100.0;
                let object = json!({
                    "op": op.to_string(),
                    "size": size,
                    "latency_ns": rounded(latency_ns),
                    "stream_ns": rounded(stream_ns),
                    "device": self.device,
                    "api": self.args.api.to_string(),
                    "batch": batch,
                    "offset": offset,
                    "memory": memory.to_string(),
                    "both": self.args.both,
                });
                self.print(&object.to_string())
            }
            Row::Timed { latency_ns, stream_ns } => self.print(&columns(&[
                op.to_string(),
                exact_size(size),
                batch.to_string(),
                format!("{latency_ns:.1}"),
                format!("{stream_ns:.1}"),
                HumanCount(rate(stream_ns)).to_string(),
                format!("{:.2}", size as f64 / stream_ns),
            ])),
        }
    }

    fn print(&self, line: &str) -> io::Result<()> {
        self.bar.suspend(|| writeln!(io::stdout(), "{line}"))
    }
}

#[expect(clippy::cast_sign_loss, reason = "a time is positive")]
fn rate(ns: f64) -> u64 {
    (1e9 / ns).round() as u64
}

/// Widths are fixed, so that a row can be printed as soon as it is measured.
fn columns([op, size, batch, latency, stream, rate, bandwidth]: &[String; 7]) -> String {
    format!("{op:<13} {size:>12} {batch:>6} {latency:>13} {stream:>13} {rate:>14} {bandwidth:>8}")
}

/// A size in the largest unit that divides it, since a rounded one would hide an odd size.
fn exact_size(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}
