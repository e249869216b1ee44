//! A way to one peer, with notifies in both directions.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;

use super::transfer::{Untyped, check_apart, check_elements};
use super::{Error, MAX_NOTIFIES, Result, Transfer, lowered, notify};
use crate::hint::rare;
use crate::memory::reduce::Reduction;
use crate::rma::{Atlas, Context, Direction, Plain, Rma, Signal, Sym};
use crate::sqe::{Limits, Reduce};

/// A notify's word, on a cache line of its own.
type Line = [u64; 8];

/// A way to one peer, with notifies in both directions. Any stream of its rank, and any thread, may
/// use it. Clones are the same channel.
///
/// Its own methods need no stream: they post at once, in order, on a queue of the channel's own.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    atlas: Atlas,
    me: usize,
    peer: usize,
    limits: Limits,
    /// The peer's heap and its address there, kept near.
    heap: (u64, Sym<u8>),
    /// The notifies that the peer sets here.
    inbox: Sym<Line>,
    /// Those that this rank sets there.
    outbox: Sym<Line>,
    /// Taken on first use: each context has a slot for every rank, and each rank a channel.
    queue: Mutex<Option<Context>>,
    spares: Arc<Mutex<Spares>>,
}

/// Idle contexts, for the channels' queues and for their waits, which must not hold those up.
struct Spares {
    original: Context,
    idle: Vec<Context>,
}

impl Spares {
    fn take(&mut self) -> Result<Context> {
        Ok(self.idle.pop().map_or_else(|| self.original.context(), Ok)?)
    }
}

impl Channel {
    /// Makes a channel to each rank, this one included, in rank order. This is collective.
    ///
    /// Each has `notifies` notifies, which keep 64 bytes of the heap apiece until the job ends.
    pub fn to_each_rank(rma: &mut Rma, notifies: usize) -> Result<Vec<Self>> {
        let (me, size) = (rma.rank(), rma.size());
        // A rank with a bad count still takes part, so that no other is left waiting.
        let most = MAX_NOTIFIES as u64;
        let count = crate::Error::check_setting("the number of notifies", notifies as u64, 0, most);
        let lines = rma.alloc::<Line>(if count.is_ok() { size * notifies } else { 0 });
        let ((), lines) = (count?, lines?);
        let spares = Arc::new(Mutex::new(Spares { original: rma.context()?, idle: Vec::new() }));
        let channel = |peer| {
            let atlas = rma.atlas();
            let heap = atlas.regions(peer).next().unwrap_or((0, lines.part(0, 0)?.cast()?));
            Ok(Self(Arc::new(Shared {
                atlas,
                me,
                peer,
                limits: rma.device().info().limits,
                heap,
                inbox: lines.part(peer * notifies, notifies)?,
                outbox: lines.part(me * notifies, notifies)?,
                queue: Mutex::default(),
                spares: spares.clone(),
            })))
        };
        (0..size).map(channel).collect()
    }

    /// The rank at the other end.
    #[inline(always)]
    pub fn peer(&self) -> usize {
        self.0.peer
    }

    /// Where the peer has its copy of this rank's symmetric byte at `local`.
    pub fn remote_address(&self, local: *const u8) -> Result<u64> {
        let place = self.0.atlas.heap().locate(std::ptr::slice_from_raw_parts(local, 0));
        let outside = Error::NotSymmetric { pe: self.0.me, address: local.addr() as u64, len: 1 };
        Ok(self.0.atlas.address(self.peer(), place.ok_or(outside)?)?)
    }

    /// The symmetric name of `len` bytes at an address in the peer's process.
    #[inline(always)]
    pub fn locate(&self, address: u64, len: usize) -> Result<Sym<u8>> {
        let within = |(start, region): (u64, Sym<u8>)| {
            region.part(address.wrapping_sub(start) as usize, len).ok()
        };
        if let Some(bytes) = within(self.0.heap) {
            return Ok(bytes);
        }
        rare();
        let pe = self.peer();
        self.0.atlas.regions(pe).find_map(within).ok_or(Error::NotSymmetric { pe, address, len })
    }

    /// Starts a transfer, whose local side is in use until [`Self::fence`].
    pub fn start<T: Plain>(&self, transfer: Transfer<T>) -> Result<()> {
        self.start_checked(self.checked(transfer)?)
    }

    /// Sets the peer's notify `index`, after the transfers started so far.
    pub fn record(&self, index: usize) -> Result<()> {
        self.start(self.notification(index)?)
    }

    /// Blocks until this end's notify `index` is set, and resets it.
    pub fn wait(&self, index: usize, timeout: Duration) -> Result<()> {
        let word = self.word(index)?;
        if notify::take(word) {
            return Ok(());
        }
        let mut context = self.0.spares.lock().take()?;
        let look = || notify::take(word).then_some(());
        let outcome = notify::wait_for(&mut context, self.peer(), timeout, look);
        self.0.spares.lock().idle.push(context);
        outcome
    }

    /// Blocks until the transfers started so far are complete, and reports the first that failed.
    pub fn fence(&self) -> Result<()> {
        Ok(self.0.queue.lock().as_mut().map_or(Ok(()), Context::quiet)?)
    }

    /// The transfer that only sets the peer's notify `index`.
    #[inline]
    pub fn notification(&self, index: usize) -> Result<Transfer> {
        let nothing = self.0.outbox.part(0, 0)?.cast()?;
        Ok(Transfer::write(nothing, nothing).notify(index))
    }

    /// Makes the checks that starting `transfer` would, so that a batch can be refused whole.
    #[inline(always)]
    pub fn check<T: Plain>(&self, transfer: Transfer<T>) -> Result<()> {
        self.checked(transfer).map(drop)
    }

    #[inline(always)]
    pub(super) fn checked<T: Plain>(&self, transfer: Transfer<T>) -> Result<Untyped> {
        let transfer = transfer.untyped()?;
        if let Some(index) = transfer.notify {
            notify_at(self.0.outbox, index)?;
        }
        if let Some(how) = transfer.reduction {
            self.check_reduce(&transfer, how)?;
        }
        Ok(transfer)
    }

    fn check_reduce(&self, transfer: &Untyped, how: Reduction) -> Result<()> {
        let (heap, Reduction { data_type, op }) = (self.0.atlas.heap(), how);
        // Segments start on a page, so this rank's copy is aligned as the peer's is.
        let far = heap.view(transfer.far)?.as_ptr().cast_const();
        let sides = [far, transfer.near.source(heap)?.as_ptr()];
        check_elements(sides, data_type)?;
        if self.peer() == self.0.me {
            check_apart(sides)?;
        }
        // A read is combined under this rank's own lock, which needs no device.
        let needs_cas = transfer.direction == Direction::Put && self.peer() != self.0.me;
        if needs_cas && !self.0.limits.cas && self.for_engine(how).is_none() {
            return Err(Error::CannotReduce { data_type, op });
        }
        Ok(())
    }

    fn for_engine(&self, how: Reduction) -> Option<Reduce> {
        how.for_engine().filter(|_| self.0.limits.reduce)
    }

    #[inline(always)]
    pub(super) fn atlas(&self) -> &Atlas {
        &self.0.atlas
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// This end's notify `index`.
    pub(super) fn word(&self, index: usize) -> Result<&AtomicU64> {
        Ok(self.0.atlas.heap().view(notify_at(self.0.inbox, index)?)?.bytes().atomic(0)?)
    }

    pub(super) fn start_checked(&self, transfer: Untyped) -> Result<()> {
        let mut queue = self.0.queue.lock();
        let context = match &mut *queue {
            Some(context) => context,
            none => none.insert(self.0.spares.lock().take()?),
        };
        self.carry(context, transfer)
    }

    /// Starts a checked transfer after all that `context` has sent to the peer.
    #[inline(always)]
    pub(super) fn carry(&self, context: &mut Context, transfer: Untyped) -> Result<()> {
        let Untyped { far, near, direction, reduction, notify } = transfer;
        if reduction.is_some() || notify.is_some() {
            return self.carry_compound(context, transfer);
        }
        Ok(context.move_in_order((far, near, direction), None, None, self.peer())?)
    }

    #[inline(never)]
    fn carry_compound(&self, context: &mut Context, transfer: Untyped) -> Result<()> {
        let Untyped { far, near, direction, reduction, notify } = transfer;
        let mut notify = notify;
        let reduce = reduction.and_then(|how| self.for_engine(how));
        match reduction {
            Some(how) if reduce.is_none() || self.is_bounced(context, &transfer)? => {
                lowered::reduce(context, self.peer(), &transfer, how)?
            }
            _ => {
                let fused = notify.take_if(|_| direction == Direction::Put);
                let word = fused.map(|index| notify_at(self.0.outbox, index)).transpose()?;
                let signal = word.map(|word| Signal::set(word, 1));
                context.move_in_order((far, near, direction), reduce, signal, self.peer())?
            }
        }
        notify.map_or(Ok(()), |index| self.carry(context, self.notification(index)?.untyped()?))
    }

    /// Whether this is a read into memory that the engine cannot reach, and so cannot combine into.
    fn is_bounced(&self, context: &Context, transfer: &Untyped) -> Result<bool> {
        let heap = self.0.atlas.heap();
        Ok(transfer.direction == Direction::Get
            && !context.device().info().takes_any_memory
            && heap.locate(transfer.near.source(heap)?.as_ptr()).is_none())
    }
}

#[inline]
fn notify_at(lines: Sym<Line>, index: usize) -> Result<Sym<u64>> {
    let line = lines.at(index).map_err(|_| Error::NoSuchNotify { index, count: lines.len() })?;
    Ok(line.cast()?)
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel(to PE {}, {} notifies)", self.peer(), self.0.inbox.len())
    }
}
