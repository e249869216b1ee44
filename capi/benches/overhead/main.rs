//! What a call costs through the installed, shared `libudma`, beside the same call from Rust.
//!
//! `cargo bench -p udma-capi` runs the two programs by turns on `soft`, and keeps each one's best.

mod loops;
#[path = "../../../benches/support/rows.rs"]
mod rows;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rows::{Role, Row};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const REPEATS: usize = 9;
const TARGET_NS: f64 = 3.0;
const AS_RANK: &str = "--rank";
/// The loops that are operations of `udma perf` on 8 bytes, and the calls in each.
const OPERATIONS: [(&str, &str, f64); 3] =
    [("put, quiet", "put", 2.0), ("get 8 B", "get", 1.0), ("fetch_add", "fetch_add", 1.0)];

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Installs the library under `prefix`, and builds the C side there.
fn build(prefix: &Path) -> Result {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let features = if cfg!(feature = "relay") { "relay" } else { "" };
    let mut make = Command::new("make");
    make.arg("-C").arg(here.join("..")).arg("install");
    output(make.env("PREFIX", prefix).env("FEATURES", features))?;
    let mut cc = Command::new("cc");
    cc.current_dir(prefix).arg(here.join("benches/overhead/loops.c"));
    output(cc.args("-O2 -Iinclude -Llib -Wl,-rpath,$ORIGIN/lib -ludma -lm -o loops".split(' ')))?;
    Ok(())
}

fn main() -> Result {
    if env::args().any(|argument| argument == AS_RANK) {
        return loops::run();
    }
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("overhead");
    fs::create_dir_all(&prefix)?;
    build(&prefix)?;

    let mut rows: Vec<(String, [f64; 2])> = Vec::new();
    for _ in 0..REPEATS {
        for (side, program) in [env::current_exe()?, prefix.join("loops")].iter().enumerate() {
            let mut run = Command::new(prefix.join("bin/udma"));
            run.args(["run", "-n", "2", "--device", "soft"]).arg(program).arg(AS_RANK);
            for (row, line) in output(&mut run)?.lines().enumerate() {
                let (name, nanoseconds) = line.split_once('\t').ok_or(line)?;
                if row == rows.len() {
                    rows.push((name.into(), [f64::INFINITY; 2]));
                }
                assert_eq!(rows[row].0, name, "the two sides must run the same loops");
                let best = &mut rows[row].1[side];
                *best = best.min(nanoseconds.parse()?);
            }
        }
    }
    println!("{:<18}{:>8}{:>8}{:>8}", "ns per call", "Rust", "C", "more");
    for (name, [rust, c]) in rows {
        let verdict = if c - rust > TARGET_NS { "  over the target" } else { "" };
        println!("{name:<18}{rust:>8.1}{c:>8.1}{:>8.1}{verdict}", c - rust);
        let found = OPERATIONS.into_iter().find(|(title, ..)| *title == name);
        let (op, size, calls) = found.map_or((&*name, 0, 1.0), |(_, op, calls)| (op, 8, calls));
        let row = Row { op, size, is_stream: false };
        row.record(Role::Ours, "C", c * calls);
        row.record(Role::Limit, "Rust", rust * calls);
    }
    Ok(())
}
