//! `udma perf`, as a user runs it. Nothing here judges speed.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{fs, thread};

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const UDMA: &str = env!("CARGO_BIN_EXE_udma");
const SIZED: [&str; 6] = ["put", "get", "put_signal", "reduce", "send", "memcpy"];
const FIXED: [&str; 3] = ["fetch_add", "compare_swap", "flag_pingpong"];

fn udma(args: &str) -> Command {
    let mut command = Command::new(UDMA);
    command.args(args.split_whitespace().map(|arg| if arg == "UDMA" { UDMA } else { arg }));
    command.env_remove("UDMA_DEVICE");
    command
}

fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {stderr}");
    String::from_utf8(stdout).unwrap()
}

fn rows(command: &mut Command) -> Vec<Value> {
    let text = stdout(command.args(["--json", "--time", "1ms"]));
    let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for row in &rows {
        for figure in ["latency_ns", "stream_ns"] {
            assert!(row[figure].as_f64().unwrap() > 0.0, "{row}");
        }
    }
    rows
}

fn column(rows: &[Value], op: &str, name: &str) -> Vec<u64> {
    rows.iter().filter(|row| row["op"] == op).map(|row| row[name].as_u64().unwrap()).collect()
}

fn refusal(args: &str) -> String {
    let Output { status, stdout, stderr } = udma(args).output().unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{args}: {status}");
    String::from_utf8(stderr).unwrap()
}

#[test]
fn the_default_has_every_operation_from_a_word_to_a_mebibyte() {
    let rows = rows(&mut udma("perf"));
    for op in SIZED {
        let sizes = column(&rows, op, "size");
        assert!(sizes.contains(&8) && sizes.contains(&(1 << 20)), "{op}: {sizes:?}");
        assert_eq!(column(&rows, op, "batch"), column(&rows, "memcpy", "batch"));
    }
    for op in FIXED {
        assert_eq!(column(&rows, op, "size"), [8]);
    }
    assert!(rows.iter().all(|row| row["device"] == "soft" && row["api"] == "queue"));
}

#[test]
fn odd_sizes_work_on_each_device_and_in_both_directions() {
    for options in ["--device soft", "--device soft --both", "--device soft:async --both"] {
        let sizes = "--size 0 --size 1 --size 3 --size 208 --size 209 --size 65537";
        let rows = rows(&mut udma(&format!("perf {sizes} {options}")));
        for op in SIZED {
            let expected: &[u64] = match op {
                "reduce" => &[0, 4, 208, 212, 65540],
                _ => &[0, 1, 3, 208, 209, 65537],
            };
            assert_eq!(column(&rows, op, "size"), expected, "{op}");
        }
        for op in FIXED {
            assert_eq!(column(&rows, op, "size"), [8]);
        }
    }
}

#[test]
fn the_rma_level_has_a_barrier_in_place_of_send() {
    for options in ["--device soft", "--device soft:async --both", "--device soft:strict,seed=1"] {
        let sizes = "--size 0 --size 3 --size 209 --size 65537 --batch 3";
        let rows = rows(&mut udma(&format!("perf --api rma {sizes} {options}")));
        assert!(rows.iter().all(|row| row["api"] == "rma"));
        for op in SIZED {
            assert_eq!(column(&rows, op, "size").len(), if op == "send" { 0 } else { 4 }, "{op}");
        }
        for op in FIXED.into_iter().chain(["barrier"]) {
            assert_eq!(column(&rows, op, "size"), [8]);
        }
    }
}

#[test]
fn each_level_reaches_each_memory_at_an_odd_offset() {
    for (api, memory) in [
        ("raw", "allocated"),
        ("raw", "in_place"),
        ("queue", "adopted"),
        ("rma", "allocated"),
        ("rma", "adopted"),
    ] {
        let options = format!("--api {api} --memory {memory} --offset 13 --batch 3");
        let rows = rows(&mut udma(&format!("perf --size 0,60,4097 {options}")));
        assert_eq!(column(&rows, "put", "size"), [0, 60, 4097]);
        assert_eq!(rows[0]["memory"], memory);
        let offsets = ["get", "reduce", "fetch_add"].map(|op| column(&rows, op, "offset")[0]);
        assert_eq!(offsets, [13, 12, 8]);
    }
}

#[test]
fn registration_is_timed_for_each_memory() {
    for memory in ["allocated", "adopted", "in_place"] {
        let rows = rows(&mut udma(&format!("perf --op register --size 0,5000 --memory {memory}")));
        assert_eq!(column(&rows, "register", "size"), [1, 5000]);
    }
}

#[test]
fn a_message_may_be_longer_than_all_the_receives() {
    for both in ["", "--both"] {
        let rows = rows(&mut udma(&format!("perf --op send --size 5000001 --batch 2 {both}")));
        assert_eq!(column(&rows, "send", "size"), [5_000_001]);
    }
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_transfer_may_pass_the_limit_of_one_request() {
    let rows = rows(&mut udma("perf --op put,get,put_signal --size 268435457 --batch 2"));
    assert_eq!(rows.iter().map(|row| &row["size"]).collect::<Vec<_>>(), [268_435_457; 3]);
}

#[test]
fn sizes_sweeps_and_batches_are_as_asked() {
    let swept = rows(&mut udma("perf --op GET --sweep 100..1KiB --size 4k --size 256 --batch 5"));
    assert_eq!(column(&swept, "get", "size"), [128, 256, 512, 1024, 4096]);
    assert_eq!(column(&swept, "get", "batch"), [5; 5]);
    for batch in [1, 1024] {
        let rows = rows(&mut udma(&format!("perf --size 200 --both --batch {batch}")));
        assert_eq!(rows.iter().map(|row| &row["batch"]).collect::<Vec<_>>(), [batch; 9]);
    }
}

#[test]
fn the_table_names_the_device_and_exact_sizes() {
    let mut command = udma("perf --op put --size 1025 --size 2K --time 1ms");
    let table = stdout(command.env("UDMA_DEVICE", "soft:async"));
    let lines: Vec<_> = table.lines().collect();
    assert!(lines[0].starts_with("device soft:async,"), "{table}");
    assert!(lines[3].contains(" 1025 B ") && lines[4].contains(" 2 KiB "), "{table}");
    assert!(lines[2..].iter().all(|line| line.len() == lines[2].len()), "{table}");
}

#[test]
fn a_bad_value_is_named_with_its_limit() {
    for (option, value, limit) in [
        ("--size", "1073741825", "1 GiB"),
        ("--size", "99999999999999999999999", "1 GiB"),
        ("--size", "-1", "from 0"),
        ("--size", "large", "4K"),
        ("--sweep", "1..2G", "1 GiB"),
        ("--sweep", "1M..8", "no power of two"),
        ("--sweep", "64", "two sizes"),
        ("--batch", "0", "1..=1024"),
        ("--batch", "1025", "1..=1024"),
        ("--offset", "64", "0..64"),
        ("--memory", "stack", "in_place"),
        ("--time", "0s", "1ms to 1h"),
        ("--time", "5", "unit"),
        ("--op", "swap", "compare_swap"),
        ("--api", "verbs", "queue"),
        ("--device", "nothing", "soft:async"),
    ] {
        let message = refusal(&format!("perf {option} {value}"));
        assert!(message.contains(value), "{message}");
        assert_eq!(message.matches(limit).count(), 1, "{message}");
    }
}

#[test]
fn under_a_launcher_it_is_that_job_of_exactly_two() {
    let rows = rows(&mut udma("run -n 2 --device soft:async UDMA perf --size 8"));
    assert_eq!(rows.iter().map(|row| &row["device"]).collect::<Vec<_>>(), ["soft:async"; 9]);
    for size in [1, 3] {
        let message = refusal(&format!("run -n {size} UDMA perf"));
        let expected = format!("exactly 2 ranks, but the job has {size}");
        assert_eq!(message.matches(&expected).count(), 1, "{message}");
    }
}

#[test]
fn ping_pongs_share_one_core() {
    // Children inherit this thread's affinity.
    let mut core = CpuSet::new();
    core.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &core).unwrap();
    assert_eq!(rows(&mut udma("perf --op send,flag_pingpong --size 8")).len(), 2);
}

/// A run of `op` that goes on until it is ended, which dropping it does.
struct Endless(Child);

impl Endless {
    fn start(op: &str) -> Self {
        let mut command = udma(&format!("perf --op {op} --size 8 --time 1h"));
        let mut run = Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(run.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.map(Result::unwrap).any(|line| line.starts_with("op ")));
        run
    }

    /// The launcher's children are the ranks' keepers, in order.
    fn rank(&self, rank: usize) -> u32 {
        let child = |pid: u32, index| {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            children.split_whitespace().nth(index).unwrap().parse().unwrap()
        };
        child(child(self.0.id(), rank), 0)
    }
}

impl Drop for Endless {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_passive_rank_sleeps() {
    let run = Endless::start("put");
    let ticks = |rank| -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", run.rank(rank))).unwrap();
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    let before = ticks(1);
    while ticks(0) < 50 {
        thread::sleep(Duration::from_millis(20));
    }
    assert!(ticks(1) - before < 10);
}

#[test]
fn flags_notice_a_death_that_the_launcher_misses() {
    // Rank 1's shell outlives it, and holds its connection to the launcher.
    let script = r#"limit=$((PMI_RANK == 1 ? 2 : 60))
        timeout -s KILL $limit "$0" perf --op flag_pingpong --time 1h; sleep 60"#;
    let output = udma("run -n 2 bash -c").args([script, UDMA]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains("rank 1 has gone"), "{message}");
}

#[test]
fn a_dead_rank_ends_a_ping_pong() {
    for op in ["send", "flag_pingpong"] {
        let mut run = Endless::start(op);
        thread::sleep(Duration::from_millis(100));
        kill(Pid::from_raw(run.rank(1).cast_signed()), Signal::SIGKILL).unwrap();
        let mut message = String::new();
        run.0.stderr.take().unwrap().read_to_string(&mut message).unwrap();
        assert!(!run.0.wait().unwrap().success() && message.contains("rank"), "{message}");
    }
}
