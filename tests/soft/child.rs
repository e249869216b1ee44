//! Unrelated processes: the running test, started again with a part to play.

use std::process::{self, Command, Stdio};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use udma::device::soft::Config;

use crate::rig::Card;

const DEVICE: &str = "UDMA_TEST_CHILD_DEVICE";
const CARD: &str = "UDMA_TEST_CHILD_CARD";
/// Not 0, which is also what running no test would give.
const PLAYED: i32 = 42;

/// In a child, plays `part` on the parent's kind of device and exits. Elsewhere, does nothing.
pub fn in_child(part: impl FnOnce(&Config)) {
    if let Ok(device) = env::var(DEVICE) {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
        part(&device.parse().unwrap());
        process::exit(PLAYED);
    }
}

/// The card that this child was started with.
pub fn parents_card() -> Card {
    Card::from_bytes(&hex::decode(env::var(CARD).unwrap()).unwrap())
}

/// Killed when it is dropped.
pub struct Child(process::Child);

impl Child {
    /// What starts the running test again.
    pub fn command(config: &Config) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        // The harness names each thread after its test.
        command.args([
            "--exact",
            "--nocapture",
            "--include-ignored",
            thread::current().name().unwrap(),
        ]);
        let seed = config.seed.map(|seed| format!(",seed={seed}")).unwrap_or_default();
        command.env(DEVICE, format!("{}{seed}", config.schedule));
        command
    }

    pub fn start(config: &Config, card: Option<Card>) -> Self {
        let mut command = Self::command(config);
        command.envs(card.map(|card| (CARD, hex::encode(card.to_bytes()))));
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    /// Returns once all of its threads have stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        waitpid(Pid::from_raw(self.0.id().cast_signed()), Some(WaitPidFlag::WUNTRACED)).unwrap();
    }

    pub fn join(mut self) {
        assert_eq!(self.0.wait().unwrap().code(), Some(PLAYED));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _gone = self.0.kill().and_then(|()| self.0.wait());
    }
}
