//! Builds C programs against the library, and runs them under the launcher.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use udma::job::Outcome;

/// The three software schedules.
pub const SCHEDULES: [&str; 3] = ["soft", "soft:async", "soft:strict,seed=1"];

/// A path within this crate.
pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A C program, linked to the shared library that Cargo built beside this test.
pub struct Program(TempDir);

impl Program {
    /// Compiles a file of this crate as strict C99.
    pub fn build(source: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let built = Command::new("cc")
            .args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"])
            .args([in_crate("include"), in_crate(source)])
            .arg(env::current_exe().unwrap().with_file_name("libudma_capi.so"))
            .arg("-o")
            .arg(folder.path().join("program"))
            .output()
            .expect("a C compiler must be installed as `cc`");
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Self(folder)
    }

    /// Runs `ranks` ranks on `device`, and returns how the job ended and all that it printed.
    pub fn launch(&self, ranks: usize, device: &str, arguments: &[&str]) -> (Outcome, String) {
        let log = tempfile::NamedTempFile::new_in(&self.0).unwrap();
        let append = || File::options().append(true).open(&log).unwrap();
        let outcome = udma::job::launch(ranks, |_| {
            let mut command = Command::new(self.0.path().join("program"));
            command.args(arguments).env("UDMA_DEVICE", device).current_dir(&self.0);
            command.stdout(append()).stderr(append());
            command
        });
        (outcome.unwrap(), fs::read_to_string(log).unwrap())
    }

    /// Runs it on each schedule, where every rank must succeed, and returns what each job printed.
    #[track_caller]
    pub fn run_on_each_schedule(&self, ranks: usize) -> [String; 3] {
        SCHEDULES.map(|device| {
            let (outcome, printed) = self.launch(ranks, device, &[]);
            assert!(matches!(outcome, Outcome::Finished), "on {device}, {outcome}:\n{printed}");
            printed
        })
    }
}
