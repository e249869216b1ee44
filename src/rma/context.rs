//! A thread's own queues to the other ranks.

use std::sync::Arc;
use std::time::Duration;

use super::express::{Failed, Posted};
use super::lane::{Books, Lane, Mode, Open};
use super::liveness::Prober;
use super::sym::Span;
use super::{Error, Heap, Result};
use crate::Device;
use crate::hint::rarely;
use crate::qp_table::{
    DefaultRouting, Directory, Exported, Link, QpTable, Route, Routing, TableConfig,
};
use crate::queue::QueueConfig;
use crate::sqe::{Flags, MAX_BLOCKS};

/// The free blocks that are enough for any operation's first WQE and its signal.
const ROOM: u32 = 2 * MAX_BLOCKS as u32;

/// What the contexts of one rank share.
pub(super) struct World {
    pub(super) heap: Heap,
    pub(super) directory: Arc<Directory>,
    pub(super) prober: Prober,
    pub(super) table: TableConfig,
    /// Whether ranks outnumber cores, so that spinning would only delay the awaited peer.
    pub(super) is_crowded: bool,
}

/// A set of queues to the other ranks, with its own order and its own completion.
///
/// Each thread uses its own, and so takes no lock. Dropping one waits for its operations.
pub struct Context<R: Routing = DefaultRouting> {
    /// Declared first, so that the device stops before the memory that it uses is freed.
    pub(super) table: QpTable<R, Lane>,
    pub(super) books: Books,
    pub(super) me: usize,
    pub(super) timeout: Option<Duration>,
    pub(super) world: Arc<World>,
}

/// An open batch. A panic ends it too, or no later operation would ring.
struct Batch<'a, R: Routing> {
    context: &'a mut Context<R>,
    outer: bool,
}

impl<R: Routing> Drop for Batch<'_, R> {
    #[inline(always)]
    fn drop(&mut self) {
        self.context.hold(self.outer);
    }
}

impl<R: Routing> Context<R> {
    pub(super) fn new(world: Arc<World>, timeout: Option<Duration>) -> Result<Self> {
        let mut table = QpTable::new(world.directory.clone(), world.table)?;
        // A queue that cannot be destroyed leaks this, and with it the heap and the ledger.
        let lender: Arc<dyn Send + Sync> = Arc::new(world.clone());
        let books = Books::new(world.directory.device(), Arc::downgrade(&lender))?;
        table.lender = Some(lender);
        Ok(Self { table, books, me: world.directory.me(), timeout, world })
    }

    /// Another context of this rank, with queues of its own.
    pub fn context(&self) -> Result<Self> {
        Self::new(self.world.clone(), self.timeout)
    }

    /// This rank's number, which is its PE.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.me
    }

    /// The number of ranks.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.table.size()
    }

    /// This rank's own symmetric memory.
    #[inline(always)]
    pub fn heap(&self) -> &Heap {
        &self.world.heap
    }

    /// The device, for making buffers.
    pub fn device(&self) -> &Device {
        self.world.directory.device()
    }

    /// The job's endpoints and ports.
    pub fn directory(&self) -> &Arc<Directory> {
        &self.world.directory
    }

    /// Every route to `pe`, the plain one first.
    pub fn routes(&self, pe: usize) -> Vec<Route> {
        if pe == self.me { vec![Route::to(pe)] } else { self.table.routes(pe).collect() }
    }

    /// Makes every queue pair now, instead of on first use.
    pub fn connect_all(&mut self) -> Result<()> {
        Ok(self.table.connect_all()?)
    }

    /// A new table of queues to the other ranks' heaps, for another driver to use. It keeps this
    /// rank's heap alive. No fence, quiet or barrier knows of its work.
    pub fn export(&self) -> Result<Exported> {
        let queue = QueueConfig { stop_on_error: false, ..self.world.table.queue };
        let config = TableConfig { queue, ..self.world.table };
        let mut table = QpTable::<R>::new(self.world.directory.clone(), config)?;
        table.lender = Some(self.world.clone());
        Ok(table.export().map_err(|rejected| rejected.error)?)
    }

    /// Sets how long a wait for other ranks may last. With `None` it lasts while they do.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// The state of each of this context's queues as text, by route; see
    /// [`QueueGroup::dump`](crate::QueueGroup::dump).
    pub fn dump(&self) -> String {
        let (info, links) = (self.device().info(), self.table.links());
        let head = format!(
            "rank {} of {} on {}, {} queues\n",
            self.me,
            self.size(),
            info.name,
            links.len()
        );
        let queues = links.fold(head, |text, Link { route, state, pair, .. }| {
            let mode = match state.mode {
                Mode::Idle => "quiet".into(),
                Mode::Streaming => "active".into(),
                Mode::Fenced(_) | Mode::Behind(_) => "behind a fence".into(),
                Mode::Failed(failure) => failure.to_string(),
            };
            text + &format!("{route}: {mode}\n{}", pair.dump_queues())
        });
        queues + &self.device().provider().dump()
    }

    /// Cuts or mends the link between two ranks of a software device. Any rank may call this.
    pub fn set_link(&self, a: usize, b: usize, up: bool) -> Result<()> {
        let directory = &self.world.directory;
        let what = format!("{} is not a software device", self.device().info().name);
        let controls =
            self.device().controls().ok_or(Error::Misuse { what, cure: "pull the cable" })?;
        for (near, far) in [(a, b), (b, a)] {
            let port = directory.port(near, far)?;
            controls.set_port(directory.endpoints()[near].address.device, port, up)?;
        }
        Ok(())
    }

    /// Runs `f`, and rings one doorbell for each queue that it posted to.
    ///
    /// A call within it that has to wait rings earlier.
    #[inline(always)]
    pub fn batch<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> T {
        let batch = Batch { outer: self.hold(true), context: self };
        f(batch.context)
    }

    /// Starts or ends a batch that is not a closure. Returns whether one was open.
    #[inline(always)]
    pub fn hold(&mut self, held: bool) -> bool {
        let was_held = std::mem::replace(&mut self.books.is_holding, held);
        if !held {
            self.ring_all();
        }
        was_held
    }

    #[inline]
    pub(super) fn ring_all(&mut self) {
        while let Some(place) = self.books.held.pop() {
            let link = self.table.at(place);
            link.state.is_held = false;
            link.pair.end_batch();
        }
    }

    /// Whether an operation and its signal can start on a route without waiting for room in its
    /// send queue. A transfer that the device takes in pieces may still wait for the later ones.
    #[inline]
    pub(crate) fn has_room(&mut self, route: Route) -> Result<bool> {
        if self.is_local(route)? {
            return Ok(true);
        }
        let place = self.table.place(route)?;
        let mut lane = self.lane(place);
        if lane.link.pair.free_blocks() < ROOM {
            lane.link.pair.ring_held();
            lane.reap()?;
            lane.check()?;
        }
        Ok(lane.link.pair.free_blocks() >= ROOM)
    }

    /// Whether `route` leads to this rank, which is reached without the device.
    #[inline(always)]
    pub(super) fn is_local(&self, route: Route) -> Result<bool> {
        if route.pe != self.me {
            return Ok(false);
        }
        self.table.entry(route)?;
        Ok(true)
    }

    /// Runs `operation` by `express` if that can, which is compiled into the caller.
    ///
    /// Otherwise it runs `remote` on the queue of the route, which has room for a WQE and knows the
    /// flags that it must have; or else, if the route leads to this rank, `local`.
    #[inline(always)]
    pub(super) fn on<O: Copy, T>(
        &mut self,
        (route, operation): (Route, O),
        express: impl FnOnce(&mut Open<'_>, O) -> Option<Posted<T>>,
        remote: impl FnOnce(&mut Open<'_>, O) -> Result<T>,
        local: impl FnOnce(&mut Self, O) -> Result<T>,
    ) -> Result<T> {
        if let Some(mut lane) = self.express(route)
            && let Some(posted) = express(&mut lane, operation)
        {
            return match posted {
                Ok(value) => Ok(value),
                Err(Failed) => Err(self.take_express_error()),
            };
        }
        let operation = &(route, operation);
        rarely(move || self.on_any(operation, remote, local))
    }

    #[cold]
    #[inline(never)]
    fn take_express_error(&mut self) -> Error {
        self.books.express_error.take().expect("`Failed` is made only as its error is kept")
    }

    #[inline(never)]
    fn on_any<O: Copy, T>(
        &mut self,
        &(route, operation): &(Route, O),
        remote: impl FnOnce(&mut Open<'_>, O) -> Result<T>,
        local: impl FnOnce(&mut Self, O) -> Result<T>,
    ) -> Result<T> {
        if self.is_local(route)? {
            local(self, operation)
        } else {
            remote(&mut self.open(route)?, operation)
        }
    }

    /// Where a route's queue is, which is made now if this is its first use.
    #[inline(always)]
    pub(super) fn place(&mut self, route: Route) -> Result<usize> {
        self.table.place(route).map_err(|error| match error.into() {
            Error::Driver(crate::Error::Unreachable { .. }) => Error::PeerGone { pe: route.pe },
            other => other,
        })
    }

    /// The queue of a route in any state, with room for a WQE and the flags that it must have.
    pub(super) fn open(&mut self, route: Route) -> Result<Open<'_>> {
        let place = self.place(route)?;
        let link = self.table.at(place);
        if matches!(link.state.mode, Mode::Idle)
            && let Some(other) = self.books.agenda.fenced(link.route.pe)
        {
            // Two queues have no order, so what was fenced on the other must end first.
            self.lane(other).complete()?;
            self.lane(other).check()?;
        }
        let mut lane = self.lane(place);
        lane.flags = lane.admit()?;
        Ok(lane)
    }

    #[inline(always)]
    pub(super) fn lane(&mut self, place: usize) -> Open<'_> {
        let link = self.table.at(place);
        Open { link, flags: Flags::RELAXED, books: &mut self.books, world: &self.world }
    }

    /// This rank's own bytes of a span.
    #[inline(always)]
    pub(super) fn own(&self, span: Span) -> Result<&crate::SharedBytes> {
        self.world.heap.bytes(span)
    }
}

impl<R: Routing> Drop for Context<R> {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && !self.world.prober.is_forked()
            && let Err(error) = self.quiet()
        {
            tracing::error!(%error, "a context was dropped with a failed operation");
        }
    }
}
