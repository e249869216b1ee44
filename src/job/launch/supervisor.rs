//! The launcher's event loop: it serves the ranks, sees them exit, and judges the job.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::Outcome;
use super::keeper::GRACE;
use super::process::RankProcess;
use super::server::Server;

/// Set beside the rank in an event's data if the rank has exited, and clear if it has spoken.
const EXITED: u64 = 1 << 32;

/// The ranks of a running job. Dropping it ends them.
pub(super) struct Supervisor {
    // Dropped before the server, so that no rank lives to complain of a closed connection.
    processes: Vec<RankProcess>,
    server: Server,
    events: Epoll,
    /// By rank.
    exited: Vec<bool>,
    unfinished: usize,
    /// When to stop waiting for a deserter to exit and so tell why it left.
    deadline: Option<Instant>,
}

impl Supervisor {
    pub fn new(size: usize) -> io::Result<Self> {
        Ok(Self {
            processes: Vec::new(),
            server: Server::new(size),
            events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            exited: vec![false; size],
            unfinished: size,
            deadline: None,
        })
    }

    /// Takes on the next rank.
    pub fn add(&mut self, process: RankProcess, socket: UnixStream) -> io::Result<()> {
        let rank = self.processes.len() as u64;
        // Neither kind of event repeats, so a rank that has gone costs nothing.
        let spoke = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, rank);
        let exited = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, rank | EXITED);
        self.events.add(&socket, spoke)?;
        self.events.add(process.exit_event(), exited)?;
        self.server.add(socket);
        self.processes.push(process);
        Ok(())
    }

    /// Handles what has already happened, and breaks if the job is over.
    pub fn catch_up(&mut self) -> io::Result<ControlFlow<Outcome>> {
        self.step(Some(Duration::ZERO))
    }

    /// Sleeps between events until the job is over.
    pub fn run(&mut self) -> io::Result<Outcome> {
        loop {
            let timeout = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
            if let Break(outcome) = self.step(timeout)? {
                return Ok(outcome);
            }
        }
    }

    fn step(&mut self, timeout: Option<Duration>) -> io::Result<ControlFlow<Outcome>> {
        let timeout = timeout.and_then(|time| time.try_into().ok()).unwrap_or(PollTimeout::NONE);
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.events.wait(&mut events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        for event in &events[..count] {
            let rank = (event.data() & !EXITED) as usize;
            // A rank's last words, such as an abort, count before its exit does.
            let mut flow = self.server.serve(rank);
            if flow.is_continue() && event.data() & EXITED != 0 {
                let status = self.processes[rank].status()?;
                flow = self.judge_exit(rank, status);
            }
            if let Break(Outcome::Aborted { rank, .. }) = flow {
                self.let_exit(rank);
            }
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(self.judge_barrier())
    }

    fn judge_exit(&mut self, rank: usize, status: ExitStatus) -> ControlFlow<Outcome> {
        if !status.success() {
            return Break(Outcome::Failed { rank, status });
        }
        if self.server.owes_finalize(rank) {
            return Break(Outcome::Unfinalized { rank });
        }
        self.server.disconnect(rank);
        self.exited[rank] = true;
        self.unfinished -= 1;
        if self.unfinished == 0 { Break(Outcome::Finished) } else { Continue(()) }
    }

    /// A deserter is often about to print an error and fail, which explains more than we can.
    fn judge_barrier(&mut self) -> ControlFlow<Outcome> {
        let Some(rank) = self.server.deserter() else {
            self.deadline = None;
            return Continue(());
        };
        let now = Instant::now();
        if self.exited[rank] || now >= *self.deadline.get_or_insert(now + GRACE) {
            return Break(Outcome::Deserted { rank });
        }
        Continue(())
    }

    /// Ends the other ranks, while `rank` runs its exit handlers and flushes its files.
    fn let_exit(&mut self, rank: usize) {
        for (_, process) in self.processes.iter_mut().enumerate().filter(|(n, _)| *n != rank) {
            process.end();
        }
        self.server.disconnect(rank);
        self.processes[rank].await_exit();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // All are told before any is waited for, so that their grace periods overlap.
        self.processes.iter_mut().for_each(RankProcess::end);
    }
}
