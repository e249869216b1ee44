//! C programs that check their own results, built against the library and run as jobs.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use tempfile::{NamedTempFile, TempDir};

const DEVICES: [&str; 2] = ["soft", "soft:strict,seed=1"];

fn compiler(standard: &str) -> Command {
    let mut command = Command::new("cc");
    command.args([standard, "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"]);
    command.arg(concat!("-I", env!("OUT_DIR"), "/include"));
    command
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("a C compiler must be installed as `cc`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

struct Program(TempDir);

impl Program {
    fn build(name: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name);
        let library = env::current_exe().unwrap().with_file_name("libudma_shmem.so");
        let program = folder.path().join("program");
        succeed(compiler("-std=c11").args([source, library, "-o".into(), program]));
        Self(folder)
    }

    /// Returns the job's status and all that it printed.
    fn launch(&self, pes: usize, variables: &[(&str, &str)], argument: &str) -> (u8, String) {
        let log = NamedTempFile::new_in(&self.0).unwrap();
        let append = || File::options().append(true).open(&log).unwrap();
        let outcome = udma::job::launch(pes, |_| {
            let mut command = Command::new(self.0.path().join("program"));
            command.arg(argument).env_clear().envs(env::var_os("PATH").map(|it| ("PATH", it)));
            command.envs(variables.iter().copied()).stdout(append()).stderr(append());
            command
        });
        (outcome.unwrap().code(), fs::read_to_string(log).unwrap())
    }

    fn passes(&self, sizes: &[usize], argument: &str) {
        for (&pes, device) in sizes.iter().flat_map(|pes| DEVICES.map(|device| (pes, device))) {
            let (status, printed) = self.launch(pes, &[("UDMA_DEVICE", device)], argument);
            assert_eq!(status, 0, "{pes} PEs on {device}:\n{printed}");
        }
    }
}

#[test]
fn transfers_atomics_waits_and_locks_work() {
    Program::build("transfers.c").passes(&[1, 3], "");
}

#[test]
fn collectives_work_on_teams_of_any_size() {
    // A collect changes its method above 16 members.
    Program::build("collectives.c").passes(&[1, 6, 18], "");
}

#[test]
fn threads_share_the_library() {
    Program::build("threads.c").passes(&[2], "");
}

#[test]
fn a_forked_child_leaves_its_parent_alone() {
    Program::build("process.c").passes(&[2], "fork");
}

#[test]
fn a_job_ends_with_the_status_and_the_cause() {
    let cases = [
        ("exit0", 0, "last words"),
        ("exit9", 9, "PE 0 is up"),
        ("fail", 3, ""),
        ("die", 137, ""),
        ("leave", 1, "shmem_long_wait on PE 0: what this rank waits for cannot come"),
        ("early", 1, "shmem_quiet: the library has not been started"),
        ("stack", 1, "shmem_long_put on PE 1: the 8 bytes at 0x"),
        ("overrun", 1, "are not symmetric"),
        ("unaligned", 1, "shmem_int_atomic_inc on PE 1: "),
        ("negative", 1, "shmem_long_g on PE 1: there is no PE -1"),
        ("beyond", 1, "shmem_long_g on PE 1: "),
        ("stride", 1, "the strides are 0 and 1"),
        ("free", 1, "is no block of the heap"),
        ("unlock", 1, "the lock is not set"),
    ];
    let program = Program::build("process.c");
    thread::scope(|scope| {
        for device in DEVICES {
            let program = &program;
            scope.spawn(move || {
                for (how, wanted, words) in cases {
                    let (status, printed) = program.launch(2, &[("UDMA_DEVICE", device)], how);
                    let is_right = status == wanted && printed.contains(words);
                    assert!(is_right, "{how} on {device} ended with {status}:\n{printed}");
                }
            });
        }
    });
}

#[test]
fn the_environment_sets_the_heap() {
    let program = Program::build("process.c");
    let variables = [("SHMEM_SYMMETRIC_SIZE", "63.5G"), ("SMA_SYMMETRIC_SIZE", "1")];
    assert_eq!(program.launch(2, &variables, "large"), (0, String::new()));

    // The specification's own examples.
    for (size, bytes) in
        [("20m", 20_971_520), ("3.1M", 3_250_586), ("20kk", 20480), (".5m", 524_288)]
    {
        let variables = [("SMA_SYMMETRIC_SIZE", size), ("SHMEM_INFO", ""), ("SHMEM_VERSION", "")];
        let (status, printed) = program.launch(2, &variables, "exit0");
        assert!(status == 0 && printed.contains(&format!("(now {bytes})")), "{printed}");
        assert_eq!(printed.matches("OpenSHMEM 1.5").count(), 1);
    }
    for size in ["", "-1", "12x", "nan", "65T"] {
        let (status, printed) = program.launch(1, &[("SHMEM_SYMMETRIC_SIZE", size)], "exit0");
        assert!(status == 1 && printed.contains(&format!("SIZE is {size:?}")), "{printed}");
    }
}

#[test]
fn the_headers_are_c99() {
    let headers = ["mpp/shmem.h", "shmemx.h", "pshmem.h"].map(|name| ["-include", name]);
    let mut compiler = compiler("-std=c99");
    succeed(compiler.args(headers.as_flattened()).args(["-fsyntax-only", "-xc", "/dev/null"]));
}
