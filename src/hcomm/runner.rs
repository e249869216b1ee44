//! Carrying out a stream's tasks, each after the one before.
//!
//! The device keeps the order of transfers on one queue. Before a task that is not on that queue,
//! what is in flight is completed. A wait needs nothing completed: it only holds back what follows.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::transfer::Untyped;
use super::{Channel, Error, Notify, Result, notify};
use crate::memory::reduce::{Reduction, reduce_in_bulk};
use crate::rma::{Context, Local};

/// A task whose arguments have been checked.
pub(super) enum Task {
    Local {
        to: Local<u8>,
        from: Local<u8>,
        reduction: Option<Reduction>,
    },
    Transfer(Channel, Untyped),
    /// A transfer on the channel's own queue.
    Start(Channel, Untyped),
    Record(Notify),
    Wait(Awaited, Duration),
    /// Completes what is on the channel's own queue.
    Fence(Channel),
    /// Completes all earlier tasks.
    Drain,
}

#[expect(unsafe_code, reason = "a task outlives its call")]
// SAFETY: only a `Local` that was borrowed is not `Send`, and whoever made it has given up its
// memory until the stream is joined, to a device that is no thread of theirs either.
unsafe impl Send for Task {}

pub(super) enum Awaited {
    Local(Notify),
    Remote(Channel, usize),
}

impl Awaited {
    fn word(&self) -> Result<&AtomicU64> {
        match self {
            Self::Local(notify) => Ok(notify.word()),
            Self::Remote(channel, index) => channel.word(*index),
        }
    }
}

pub(super) struct Runner {
    pub(super) context: Context,
    /// The PE to which the context has transfers in flight. While there is one, nothing else is in
    /// flight and nothing has failed.
    sending_to: Option<usize>,
    /// The channels on whose own queues transfers are in flight.
    started: Vec<Channel>,
    /// The first since the last join. Later tasks are dropped, so no notify outlives its data.
    pub(super) failure: Option<Error>,
}

impl Runner {
    pub(super) fn new(context: Context) -> Self {
        Self { context, sending_to: None, started: Vec::new(), failure: None }
    }

    #[inline(always)]
    pub(super) fn transfer(&mut self, channel: &Channel, transfer: Untyped) {
        if (self.sending_to == Some(channel.peer()) || self.turn_to(channel.peer()))
            && let Err(error) = channel.carry(&mut self.context, transfer)
        {
            self.fail(error);
        }
    }

    /// Returns whether transfers to `pe` may follow.
    #[inline(never)]
    fn turn_to(&mut self, pe: usize) -> bool {
        self.unless_failed(Self::drain);
        self.sending_to = self.failure.is_none().then_some(pe);
        self.sending_to.is_some()
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        // The failure's consequences are no news, but the device must let go of the memory.
        let _moot = self.drain();
    }

    #[inline]
    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none()
            && let Err(error) = work(self)
        {
            self.fail(error);
        }
    }

    /// Runs a task, unless it is a wait that would block, which is handed back.
    #[inline]
    pub(super) fn attempt(&mut self, task: Task) -> Option<Task> {
        match &task {
            Task::Transfer(channel, transfer) => self.transfer_apart(channel, transfer),
            Task::Wait(awaited, _) if self.failure.is_none() => {
                return (!awaited.word().is_ok_and(notify::take)).then_some(task);
            }
            Task::Wait(..) => {}
            &Task::Local { to, from, reduction } => self.unless_failed(|runner| {
                runner.drain()?;
                let heap = runner.context.heap();
                let (to, from) = (to.destination(heap)?, from.source(heap)?);
                match reduction {
                    Some(how) => reduce_in_bulk(to, from, how),
                    None => to.copy_from(from),
                }
                Ok(())
            }),
            Task::Start(channel, transfer) => self.unless_failed(|runner| {
                runner.drain_own()?;
                if !runner.started.iter().any(|started| started.is(channel)) {
                    runner.started.push(channel.clone());
                }
                channel.start_checked(*transfer)
            }),
            Task::Record(notify) => {
                self.unless_failed(|runner| runner.drain().map(|()| notify.record()))
            }
            Task::Fence(channel) => self.unless_failed(|_| channel.fence()),
            Task::Drain => self.unless_failed(Self::drain),
        }
        None
    }

    /// [`Self::transfer`], kept out of line.
    #[inline(never)]
    fn transfer_apart(&mut self, channel: &Channel, transfer: &Untyped) {
        self.transfer(channel, *transfer);
    }

    /// Runs any task. A wait that finds `is_cancelled` set fails.
    pub(super) fn run(&mut self, task: Task, is_cancelled: &AtomicBool) {
        let Some(Task::Wait(awaited, timeout)) = self.attempt(task) else { return };
        self.unless_failed(|Self { context, .. }| {
            let pe = match &awaited {
                Awaited::Local(_) => context.rank(),
                Awaited::Remote(channel, _) => channel.peer(),
            };
            let word = awaited.word()?;
            notify::wait_for(context, pe, timeout, || match notify::take(word) {
                true => Some(Ok(())),
                false => is_cancelled.load(Relaxed).then_some(Err(Error::Cancelled)),
            })?
        });
    }

    fn drain_own(&mut self) -> Result<()> {
        self.sending_to = None;
        Ok(self.context.quiet()?)
    }

    /// What a time-out leaves in flight is waited for again by the next drain.
    fn drain(&mut self) -> Result<()> {
        let mut outcome = self.drain_own();
        self.started.retain(|channel| {
            let fenced = channel.fence();
            let is_unsettled = fenced.is_err();
            if outcome.is_ok() {
                outcome = fenced;
            }
            is_unsettled
        });
        outcome
    }
}
