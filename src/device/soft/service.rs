//! The device's one thread. It answers peers, notices their deaths, and runs the queue groups that
//! are lent to it. With none of that to do it sleeps in `epoll_wait`.

#[cfg(all(test, feature = "loom"))]
mod models;

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::Schedule;
use super::group::Shared;
use super::node::{Cause, Node};
use super::send::Turn;
use super::serve::Server;
use crate::error::{Doing, Result};
use crate::shim::fence;

/// How long the engine stays awake after its last WQE, since a wake-up costs as much.
const LINGER: Duration = Duration::from_micros(100);
/// How long peers may go unheard while the engine is busy.
const ATTENTION: Duration = Duration::from_micros(20);
/// The time between looks at what can wake nobody, which grows while nothing happens.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// The running thread. Dropping this ends it.
pub(super) struct Service {
    node: Arc<Node>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub(super) fn start(node: &Arc<Node>) -> Result<Self> {
        const ACTION: &str = "start the device's thread";
        let engine = Engine { server: Server::new(node)?, node: node.clone(), groups: Vec::new() };
        // The thread inherits this mask, so that the program's signals go to the program's threads.
        let mut blocked = SigSet::all();
        for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE] {
            blocked.remove(fault);
        }
        let mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).doing(ACTION)?;
        let thread = thread::Builder::new().name("udma-soft".into()).spawn(move || engine.run());
        let service = thread.map(|thread| Self { node: node.clone(), thread: Some(thread) });
        mask.thread_set_mask().doing(ACTION)?;
        service.doing(ACTION)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.node.opener.is_forked() {
            return std::mem::forget(thread);
        }
        self.node.closing.store(true, SeqCst);
        self.node.wake();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the device's thread panicked");
        }
    }
}

struct Engine {
    node: Arc<Node>,
    server: Server,
    groups: Vec<Weak<Shared>>,
}

impl Engine {
    fn run(mut self) {
        let linger =
            if self.node.config.schedule == Schedule::Async { LINGER } else { Duration::ZERO };
        let (mut worked, mut listened) = (Instant::now(), Instant::now());
        let backoff = Backoff::new();
        while !self.node.closing.load(Relaxed) {
            let moved = self.run_groups();
            let now = Instant::now();
            if moved {
                worked = now;
                backoff.reset();
            } else if now - worked < linger {
                backoff.snooze();
            } else {
                self.sleep(now - worked);
                continue;
            }
            if now - listened > ATTENTION {
                self.listen(EpollTimeout::ZERO);
                listened = now;
            }
        }
    }

    /// Returns whether any queue moved.
    fn run_groups(&mut self) -> bool {
        self.node.take_arrivals(|group| {
            if !self.groups.iter().any(|known| known.ptr_eq(&group)) {
                self.groups.push(group);
            }
        });
        self.groups.iter().filter_map(Weak::upgrade).filter(|group| group.run_lent().0).count() > 0
    }

    /// Stops watching doorbells, and looks at them once more. Returns how the worst group fared.
    fn unwatch(&mut self) -> Turn {
        let mut worst = if self.server.is_behind { Turn::Stalled } else { Turn::Drained };
        self.groups.retain(|group| {
            let turn = group.upgrade().map_or(Turn::Drained, |group| {
                group.watched.store(false, Relaxed);
                // Pairs with the fence in `Shared::summon`.
                fence(SeqCst);
                group.run_lent().1
            });
            worst = worst.max(turn);
            turn != Turn::Drained
        });
        worst
    }

    /// Sleeps for as long as the groups that are not drained allow.
    fn sleep(&mut self, idle: Duration) {
        let nap = match self.unwatch() {
            Turn::Drained => return self.listen(EpollTimeout::NONE),
            Turn::Polled | Turn::Stalled => (idle / 8).clamp(SHORTEST_NAP, LONGEST_NAP),
            Turn::Delayed => SHORTEST_NAP,
        };
        // `epoll_wait` counts only milliseconds. A nap that is interrupted is merely shorter.
        let _woken = ppoll(
            &mut [PollFd::new(self.node.epoll.0.as_fd(), PollFlags::POLLIN)],
            Some(nap.into()),
            None,
        );
        self.listen(EpollTimeout::ZERO);
    }

    fn listen(&mut self, timeout: EpollTimeout) {
        let mut events = [EpollEvent::empty(); 32];
        // A wait fails only if it is interrupted.
        let count = self.node.epoll.wait(&mut events, timeout).unwrap_or(0);
        for event in &events[..count] {
            match Cause::from(event.data()) {
                Cause::Woken | Cause::Answer => {}
                Cause::Caller => self.server.accept(),
                Cause::Question(line) => self.server.serve(line),
                Cause::Death(path) => self.node.paths.lock().bury(path),
            }
        }
        if self.server.is_behind {
            self.server.accept();
        }
    }
}
