//! A stream: the calls that add its tasks.

use std::time::Duration;

use super::backlog::Backlog;
use super::runner::{Awaited, Runner, Task};
use super::transfer::{check_apart, check_elements};
use super::{Channel, DataType, Error, Notify, Number, ReduceOp, Result, Transfer};
use crate::hint::rare;
use crate::memory::reduce::Reduction;
use crate::rma::{Atlas, Context, Local, Plain};

/// HCOMM's default for how long a call may wait for room in a stream.
pub const ROOM_TIMEOUT: Duration = Duration::from_secs(1856);

/// Tasks that take effect in order: what HCOMM calls a thread.
///
/// Until a wait stalls it, each task runs within its call. After that they queue, and a thread of
/// the stream's own runs them. A call fails only for its own arguments, or for want of room.
/// A task that fails stops the stream, which drops the tasks after it until [`Self::join`].
///
/// Dropping it is [`Self::cancel`] with any error only logged.
pub struct Stream {
    /// `None` while the backlog has it.
    runner: Option<Box<Runner>>,
    backlog: Backlog,
    atlas: Atlas,
    is_holding: bool,
    room_timeout: Duration,
}

impl Stream {
    /// A stream of the context's rank, with queues of its own.
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            runner: Some(Box::new(Runner::new(context.context()?))),
            backlog: Backlog::default(),
            atlas: context.atlas(),
            is_holding: false,
            room_timeout: ROOM_TIMEOUT,
        })
    }

    /// Sets how long a call may wait for room in a full stream. The default is [`ROOM_TIMEOUT`].
    #[inline]
    pub fn set_room_timeout(&mut self, timeout: Duration) {
        self.room_timeout = timeout;
    }

    /// Whether the next task may have to queue behind a wait.
    #[inline(always)]
    pub fn may_be_stalled(&self) -> bool {
        self.runner.is_none()
    }

    /// Copies `source` to the start of `destination`, which may overlap it.
    pub fn copy<T: Plain>(
        &mut self,
        destination: impl Into<Local<T>>,
        source: impl Into<Local<T>>,
    ) -> Result<()> {
        self.local(destination.into().bytes(), source.into().bytes(), None)
    }

    /// Combines `source` into the start of `destination`. It is not atomic.
    pub fn reduce<T: Plain + Number>(
        &mut self,
        destination: impl Into<Local<T>>,
        source: impl Into<Local<T>>,
        op: ReduceOp,
    ) -> Result<()> {
        self.reduce_as(destination, source, T::DATA_TYPE, op)
    }

    /// [`Self::reduce`] with the bytes read as `data_type`.
    pub fn reduce_as<T: Plain>(
        &mut self,
        destination: impl Into<Local<T>>,
        source: impl Into<Local<T>>,
        data_type: DataType,
        op: ReduceOp,
    ) -> Result<()> {
        let how = Reduction { data_type, op };
        self.local(destination.into().bytes(), source.into().bytes(), Some(how))
    }

    fn local(
        &mut self,
        to: Local<u8>,
        from: Local<u8>,
        reduction: Option<Reduction>,
    ) -> Result<()> {
        let heap = self.atlas.heap();
        let sides =
            [to.destination(heap)?.range(0, from.len())?.as_ptr(), from.source(heap)?.as_ptr()];
        if let Some(how) = reduction {
            check_elements(sides, how.data_type)?;
            check_apart(sides)?;
        }
        self.submit(Task::Local { to, from, reduction })
    }

    /// Writes to or reads from the channel's peer.
    #[inline(always)]
    pub fn transfer<T: Plain>(&mut self, channel: &Channel, transfer: Transfer<T>) -> Result<()> {
        let transfer = self.own(channel)?.checked(transfer)?;
        let Some(runner) = &mut self.runner else {
            rare();
            return self.submit(Task::Transfer(channel.clone(), transfer));
        };
        runner.transfer(channel, transfer);
        Ok(())
    }

    /// [`Channel::start`], once the stream gets here. A run of these on different channels has no
    /// order within it, and so can overlap.
    pub fn start<T: Plain>(&mut self, channel: &Channel, transfer: Transfer<T>) -> Result<()> {
        let transfer = self.own(channel)?.checked(transfer)?;
        self.submit(Task::Start(channel.clone(), transfer))
    }

    /// Sets a notify of this process.
    pub fn record(&mut self, notify: &Notify) -> Result<()> {
        self.submit(Task::Record(notify.clone()))
    }

    /// Stalls the stream until a notify of this process is set, and resets it. The time-out counts
    /// from when the stream gets here; `Duration::MAX` never passes.
    pub fn wait(&mut self, notify: &Notify, timeout: Duration) -> Result<()> {
        self.submit(Task::Wait(Awaited::Local(notify.clone()), timeout))
    }

    /// Sets the peer's notify `index`.
    pub fn record_remote(&mut self, channel: &Channel, index: usize) -> Result<()> {
        self.transfer(channel, channel.notification(index)?)
    }

    /// [`Self::wait`] for this end's notify `index`. It also fails if the peer leaves or dies.
    pub fn wait_remote(
        &mut self,
        channel: &Channel,
        index: usize,
        timeout: Duration,
    ) -> Result<()> {
        self.own(channel)?.word(index)?;
        self.submit(Task::Wait(Awaited::Remote(channel.clone(), index), timeout))
    }

    /// [`Channel::fence`], once the stream gets here. Unless the stream is stalled that is now, and
    /// this also returns any failure so far, which stays for [`Self::join`].
    pub fn fence(&mut self, channel: &Channel) -> Result<()> {
        self.submit(Task::Fence(self.own(channel)?.clone()))?;
        self.failure()
    }

    /// Completes every earlier task before any later one starts. It returns as [`Self::fence`] does.
    pub fn drain(&mut self) -> Result<()> {
        self.submit(Task::Drain)?;
        self.failure()
    }

    /// Runs `f`, and rings one doorbell for each run of transfers to one peer.
    ///
    /// A task that has to wait for them rings earlier, and so does a full ring.
    #[inline(always)]
    pub fn batch<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.hold(true);
        let result = f(self);
        self.hold(outer);
        result
    }

    /// Starts or ends a batch that is not a closure. Returns whether one was open.
    #[inline]
    pub fn hold(&mut self, held: bool) -> bool {
        if let Some(runner) = &mut self.runner {
            runner.context.hold(held);
        }
        std::mem::replace(&mut self.is_holding, held)
    }

    /// Whether a batch is open.
    #[inline(always)]
    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Blocks until every task so far is complete. Returns the first failure since the last join,
    /// after which the stream takes tasks again.
    pub fn join(&mut self) -> Result<()> {
        let runner = self.runner.take().unwrap_or_else(|| self.backlog.finish());
        let runner = self.resume(runner);
        runner.attempt(Task::Drain);
        runner.failure.take().map_or(Ok(()), Err)
    }

    /// [`Self::join`], but a wait whose notify is not set fails with [`Error::Cancelled`].
    pub fn cancel(&mut self) -> Result<()> {
        self.backlog.set_cancelled(true);
        let outcome = self.join();
        self.backlog.set_cancelled(false);
        outcome
    }

    #[inline(always)]
    fn own<'a>(&self, channel: &'a Channel) -> Result<&'a Channel> {
        if *channel.atlas() == self.atlas { Ok(channel) } else { Err(Error::ForeignChannel) }
    }

    fn failure(&self) -> Result<()> {
        self.runner.as_ref().and_then(|runner| runner.failure.clone()).map_or(Ok(()), Err)
    }

    fn resume(&mut self, mut runner: Box<Runner>) -> &mut Runner {
        runner.context.hold(self.is_holding);
        self.runner.insert(runner)
    }

    fn submit(&mut self, task: Task) -> Result<()> {
        let blocked = if let Some(runner) = &mut self.runner {
            runner.attempt(task)
        } else {
            let resumed = self.backlog.push(task, self.room_timeout)?;
            resumed.and_then(|(runner, task)| self.resume(runner).attempt(task))
        };
        blocked.map_or(Ok(()), |wait| self.backlog.stall(&mut self.runner, wait))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Err(error) = self.cancel() {
            tracing::error!(%error, "a stream was dropped with a failed task");
        }
    }
}
