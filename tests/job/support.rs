//! Turns a closure in a test into a program, and runs programs.

use std::any::type_name;
use std::ffi::OsString;
use std::process::{self, Command, Output};
use std::{env, thread};

use udma::job::{Job, JobError};

/// Set when the test executable is run again as a rank.
const AS_RANK: &str = "UDMA_TEST_RANK";

/// A command line that runs a closure.
pub struct Program(pub Vec<OsString>);

impl Program {
    /// The program runs the calling test again, as far as this call, then `body`, and exits.
    pub fn new<F: FnOnce()>(body: F) -> Self {
        if env::var_os(AS_RANK).is_some() {
            body();
            process::exit(0);
        }
        let (_, closure) = type_name::<F>().split_once("::").unwrap();
        let test = closure.strip_suffix("::{{closure}}").unwrap();
        let mut words: Vec<OsString> = vec!["env".into(), format!("{AS_RANK}=1").into()];
        words.push(env::current_exe().unwrap().into());
        words.extend([test, "--exact", "--include-ignored", "--nocapture"].map(OsString::from));
        Self(words)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    /// Runs it under `udma run`.
    pub fn run(&self, size: usize) -> Ended {
        Ended::of(udma_run(size).args(&self.0))
    }
}

pub fn udma_run(size: usize) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_udma"));
    command.args(["run", "-n", &size.to_string()]);
    command
}

/// `udma run` on a bash script.
pub fn run_script(size: usize, script: &str) -> Command {
    let mut command = udma_run(size);
    command.args(["bash", "-c", script]);
    command
}

/// What a command left behind. Its pipes have closed, so all that it started has ended too.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(command: &mut Command) -> Self {
        command.output().expect("the program must be installed").into()
    }

    #[track_caller]
    pub fn assert(&self, code: i32, stderr: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(stderr), "{self:#?}");
    }

    /// Checks that exactly `size` ranks ran [`exchange`] to its end.
    #[track_caller]
    pub fn assert_exchanged(&self, size: usize) {
        self.assert(0, "");
        assert_eq!(self.stdout.matches("exchanged").count(), size, "{self:#?}");
        for rank in 0..size {
            assert!(self.stdout.contains(&format!("exchanged as {rank} of {size}.")), "{self:#?}");
        }
    }
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code();
        Self { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Lengths of every remainder modulo 3, from none to several PMI values.
pub const LENGTHS: [usize; 6] = [100, 0, 1, 2, 768, 5000];

/// Gathers records of each length, then unequal ones, and checks every result.
pub fn exchange(mut job: Job, lengths: &[usize]) {
    let (rank, size) = (job.rank(), job.size());
    let record = |rank: usize, len| (0..len).map(move |at| (at + 31 * rank + len) as u8);
    for &len in lengths {
        let all = job.all_gather(&record(rank, len).collect::<Vec<_>>()).unwrap();
        assert!(all.into_iter().eq((0..size).flat_map(|rank| record(rank, len))), "{len} bytes");
    }
    if size > 1 {
        let last = size - 1;
        let error = job.all_gather(&vec![0; if rank == last { 2000 } else { 3 }]).unwrap_err();
        assert!(
            matches!(error, JobError::LengthMismatch { rank, len: 2000, expected: 3 } if rank == last),
            "{error}"
        );
    }
    assert_eq!(job.all_gather(&[7]).unwrap(), vec![7; size]);
    println!("exchanged as {rank} of {size}.");
}

/// Ends a rank as a `main` that returns an error does.
pub fn fail(error: &JobError) -> ! {
    eprintln!("{error}");
    process::exit(2)
}

pub fn hang() -> ! {
    loop {
        thread::park();
    }
}
