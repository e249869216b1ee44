//! The tasks of a stalled stream, and the thread that runs them.
//!
//! A stream's owner keeps its runner, and so needs no lock, until a wait stalls. It then leaves the
//! runner here, and takes it back once it finds that every task has run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Result;
use super::runner::{Runner, Task};
use crate::error::Doing;

/// The most tasks that can queue behind a wait.
pub const STREAM_DEPTH: usize = 16_384;

#[derive(Default)]
pub(super) struct Backlog {
    shared: Arc<Shared>,
    /// Started by the first stall.
    worker: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// For the worker: a stream has stalled, or is ending.
    work: Condvar,
    /// For the owner: there is room, or the runner is back.
    progress: Condvar,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Unless the owner has it, or a thread is running the tasks with it.
    runner: Option<Box<Runner>>,
    tasks: VecDeque<Task>,
    is_ending: bool,
}

impl Shared {
    /// Runs the tasks until none is left, unless another thread does.
    fn run(&self, state: &mut MutexGuard<'_, State>) {
        let Some(mut runner) = state.runner.take() else { return };
        while !state.tasks.is_empty() {
            runner.context.hold(true);
            while let Some(task) = state.tasks.pop_front() {
                if state.tasks.len() + 1 == STREAM_DEPTH {
                    self.progress.notify_one();
                }
                MutexGuard::unlocked(state, || runner.run(task, &self.is_cancelled));
            }
            MutexGuard::unlocked(state, || runner.context.hold(false));
        }
        state.runner = Some(runner);
        self.progress.notify_one();
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        while !state.is_ending {
            self.run(&mut state);
            self.work.wait_while(&mut state, |state| {
                !state.is_ending && (state.tasks.is_empty() || state.runner.is_none())
            });
        }
    }
}

impl Backlog {
    /// Takes the runner and the wait that stalls it. On an error the runner stays where it is.
    pub(super) fn stall(&mut self, runner: &mut Option<Box<Runner>>, wait: Task) -> Result<()> {
        if self.worker.is_none() {
            let (shared, builder) = (self.shared.clone(), thread::Builder::new());
            let worker = builder.name("udma-stream".into()).spawn(move || shared.serve());
            self.worker = Some(worker.doing("start a stream's thread")?);
        }
        let mut state = self.shared.state.lock();
        state.runner = runner.take();
        state.tasks.push_back(wait);
        drop(state);
        self.shared.work.notify_one();
        Ok(())
    }

    /// Adds a task; or hands it back with the runner, if the stream is no longer stalled.
    pub(super) fn push(
        &self,
        task: Task,
        timeout: Duration,
    ) -> Result<Option<(Box<Runner>, Task)>> {
        let mut state = self.shared.state.lock();
        let is_full = |state: &mut State| state.tasks.len() >= STREAM_DEPTH;
        if is_full(&mut state) {
            self.shared.progress.wait_while_for(&mut state, is_full, timeout);
        }
        if is_full(&mut state) {
            return Err(crate::Error::timed_out("room in a stream", timeout).into());
        }
        if state.tasks.is_empty()
            && let Some(runner) = state.runner.take()
        {
            return Ok(Some((runner, task)));
        }
        state.tasks.push_back(task);
        Ok(None)
    }

    /// Waits until every task has run. If the worker has not woken yet, this thread runs them.
    pub(super) fn finish(&self) -> Box<Runner> {
        let mut state = self.shared.state.lock();
        loop {
            self.shared.run(&mut state);
            match state.runner.take() {
                Some(runner) => return runner,
                None => self.shared.progress.wait(&mut state),
            }
        }
    }

    /// While this is set, a wait that would block fails.
    pub(super) fn set_cancelled(&self, is_cancelled: bool) {
        self.shared.is_cancelled.store(is_cancelled, Relaxed);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.shared.state.lock().is_ending = true;
        self.shared.work.notify_one();
        if let Some(worker) = self.worker.take() {
            // Its panic, if any, has been printed.
            let _moot = worker.join();
        }
    }
}
