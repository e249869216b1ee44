//! `udma run` as a user meets it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::pty::openpty;
use nix::sys::signal::Signal;

use crate::support::{Ended, run_script, udma_run};

fn sorted_lines(ended: &Ended) -> Vec<&str> {
    ended.assert(0, "");
    let mut lines: Vec<_> = ended.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn ranks_learn_their_place_and_device() {
    let script = "echo $PMI_RANK/$PMI_SIZE $UDMA_DEVICE";
    let ended = Ended::of(udma_run(2).args(["--device", "soft:strict", "sh", "-c", script]));
    // The launcher draws one seed for all the ranks, and prints it.
    let device = ended.stderr.split_whitespace().last().unwrap();
    assert!(device.starts_with("soft:strict,seed="));
    assert_eq!(sorted_lines(&ended), [format!("0/2 {device}"), format!("1/2 {device}")]);
}

#[test]
fn arguments_reach_the_program_untouched() {
    let arguments = [&b"--help"[..], b"--", b"-n", b"--device", b"", b"a b", b"\xff"];
    let mut command = udma_run(1);
    let output = command.arg("echo").args(arguments.map(OsStr::from_bytes)).output().unwrap();
    assert_eq!(output.stdout, b"--help -- -n --device  a b \xff\n");
    assert_eq!(Ended::of(udma_run(1).args(["echo", "--", "x"])).stdout, "-- x\n");
}

#[test]
fn only_rank_0_reads_standard_input() {
    let (input, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"text").unwrap();
    drop(writer);
    let ended = Ended::of(run_script(3, "echo $PMI_RANK:$(cat)").stdin(input));
    assert_eq!(sorted_lines(&ended), ["0:text", "1:", "2:"]);
}

#[test]
fn ranks_start_with_no_signal_blocked() {
    let ended = Ended::of(udma_run(1).args(["grep", "SigBlk", "/proc/self/status"]));
    assert_eq!(sorted_lines(&ended), ["SigBlk:\t0000000000000000"]);
}

#[test]
fn a_terminal_feeds_rank_0_and_interrupts_all_ranks() {
    let script = r#"
        trap 'echo interrupted; exit' INT
        if [ $PMI_RANK = 0 ]; then [ -t 0 ] && read -r line; fi
        sleep inf & echo "ready $line"; wait"#;
    let terminal = openpty(None, None).unwrap();
    let job = run_script(2, script);
    // With no shell above it the launcher leads the session, so its death also sends SIGHUP.
    let mut launcher = Command::new("setsid")
        .args(["--ctty", "env", "--default-signal=INT", "--ignore-signal=HUP"])
        .arg(job.get_program())
        .args(job.get_args())
        .stdin(terminal.slave)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut keyboard = File::from(terminal.master);
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines().map(Result::unwrap);

    assert_eq!(lines.next().unwrap(), "ready ");
    keyboard.write_all(b"typed\n").unwrap();
    assert_eq!(lines.next().unwrap(), "ready typed");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["interrupted"; 2]);
    assert_eq!(launcher.wait().unwrap().signal(), Some(Signal::SIGINT as i32));
}

#[test]
fn what_cannot_start_is_explained() {
    Ended::of(udma_run(2).arg("no-such-program")).assert(1, "cannot start \"no-such-program\"");
    Ended::of(udma_run(2).arg("/dev/null")).assert(1, "Permission denied");
    Ended::of(udma_run(0).arg("true")).assert(1, "ask for 1 to 4096");
    // The first is refused at once, and the second when descriptors already in use run it short.
    for size in [100, 28] {
        let job = run_script(size, "sleep inf");
        let mut shell = Command::new("sh");
        shell.args(["-c", "ulimit -n 64; exec \"$@\" 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0", "sh"]);
        Ended::of(shell.arg(job.get_program()).args(job.get_args())).assert(1, "`ulimit -n`");
    }
}

#[test]
fn a_launcher_sleeps_after_some_ranks_have_gone() {
    let script = "[ $PMI_RANK = 0 ] || exit 0; eval \"exec $PMI_FD>&-\"; echo ready; read -r; true";
    let mut command = run_script(2, script);
    let mut launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(launcher.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // A launcher that spun would never be seen asleep so many times in a row.
    let stat = format!("/proc/{}/stat", launcher.id());
    while !(0..1000).all(|_| fs::read_to_string(&stat).unwrap().contains(") S ")) {}
    assert!(launcher.wait().unwrap().success());
}
