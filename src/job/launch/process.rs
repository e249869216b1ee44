//! The launcher's handle on one rank's processes.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{fork, keeper};

/// A rank and whatever it starts. Dropping it ends them all, and waits until they are gone.
pub(super) struct RankProcess {
    keeper: Child,
    /// Where the keeper writes the rank's wait status.
    report: PipeReader,
}

impl RankProcess {
    /// Starts `command` as `rank` of `size`, and gives the launcher's end of its PMI connection.
    pub fn spawn(mut command: Command, rank: usize, size: usize) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (report, reporter) = io::pipe()?;
        command
            .env("PMI_FD", theirs.as_raw_fd().to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", size.to_string())
            // These would lead to an outer launcher.
            .env_remove("PMI_PORT")
            .env_remove("PMI_ID")
            .env_remove("PMI_SPAWNED");
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        fork::run_under_keeper(&mut command, theirs.into(), reporter);
        Ok((Self { keeper: command.spawn()?, report }, ours))
    }

    /// Becomes readable when the rank has ended.
    pub fn exit_event(&self) -> BorrowedFd<'_> {
        self.report.as_fd()
    }

    /// How the rank ended. Call it once, after the exit event.
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        let mut status = [0; 4];
        match self.report.read_exact(&mut status) {
            Ok(()) => Ok(ExitStatus::from_raw(i32::from_ne_bytes(status))),
            // The keeper was killed, and took the rank with it.
            Err(_) => self.keeper.wait(),
        }
    }

    /// Gives the rank a moment to exit by itself.
    pub fn await_exit(&self) {
        let timeout = PollTimeout::try_from(keeper::GRACE).unwrap_or(PollTimeout::ZERO);
        let _ = poll(&mut [PollFd::new(self.exit_event(), PollFlags::POLLIN)], timeout);
    }

    /// Tells the keeper to end everything below it, and does not wait.
    pub fn end(&mut self) {
        // Once the keeper is reaped, its number may be another process's.
        if matches!(self.keeper.try_wait(), Ok(None)) {
            let _ = kill(Pid::from_raw(self.keeper.id().cast_signed()), keeper::END);
        }
    }
}

impl Drop for RankProcess {
    fn drop(&mut self) {
        self.end();
        // It fails only if the program has reaped it, and then too the keeper has gone.
        let _ = self.keeper.wait();
    }
}
