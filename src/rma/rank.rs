//! A rank of a job, and its collective calls.

use std::alloc::Layout;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::allocator::Allocator;
use super::barrier::Verdict;
use super::heap::{MAX_SEGMENTS, RESERVED, Symmetric};
use super::liveness::LEFT;
use super::sym::Span;
use super::{Config, Context, Error, Plain, Result, Sym, start};
use crate::Device;
use crate::job::Job;
use crate::mapping::page_size;
use crate::memory::{Access, Segment, SegmentDescriptor};
use crate::qp_table::{DefaultRouting, Routing};

/// This process's part in a job: its heap, its collective calls, and its first [`Context`], whose
/// methods it has too.
///
/// Every rank must make the same collective calls, in the same order and with the same arguments;
/// if they do not, all get an error. Dropping it is [`Self::finish`] with any error only logged.
// So that a value which is either this or a context has the context at one place.
#[repr(C)]
pub struct Rma<R: Routing = DefaultRouting> {
    context: Context<R>,
    allocator: Allocator,
    access: Access,
    /// The barriers so far, unless the ranks are out of step or this one has left.
    epoch: Option<u32>,
    job: Job,
}

impl<R: Routing> Rma<R> {
    /// Joins the job that the launcher describes, on the device that `UDMA_DEVICE` names. With no
    /// launcher the job has one rank.
    pub fn from_env(config: &Config) -> Result<Self> {
        let device = Device::open_default()?;
        Self::new(Job::from_env()?, &device, config)
    }

    /// Joins `job`. This is collective.
    pub fn new(mut job: Job, device: &Device, config: &Config) -> Result<Self> {
        let world = start::join(&mut job, device, config, R::KIND)?;
        let context = Context::new(world.into(), config.timeout)?;
        let allocator = Allocator::new(RESERVED..config.segment_len());
        Ok(Self { context, allocator, access: config.access(), epoch: Some(0), job })
    }

    /// The job, for exchanges through the launcher and for aborting.
    pub fn job(&mut self) -> &mut Job {
        &mut self.job
    }

    /// Completes this context's operations, then waits for every rank to do the same.
    ///
    /// If an operation has failed, its rank gets that error, and the others an error too.
    #[inline(always)]
    pub fn barrier(&mut self) -> Result<()> {
        self.collective(Verdict::PLAIN)
    }

    /// Waits for every rank, without completing any operation.
    #[inline]
    pub fn sync(&mut self) -> Result<()> {
        self.meet(Verdict::PLAIN)?.check()
    }

    #[inline(always)]
    fn collective(&mut self, reason: Verdict) -> Result<()> {
        match self.context.quiet() {
            Ok(()) => self.meet(reason)?.check(),
            Err(error) => Err(self.own_up(error)),
        }
    }

    /// Tells the other ranks that an operation has failed here. Its error outranks the barrier's.
    #[cold]
    fn own_up(&mut self, error: Error) -> Error {
        let _outranked = self.meet(Verdict::FAILED);
        error
    }

    #[inline(always)]
    fn meet(&mut self, reason: Verdict) -> Result<Verdict> {
        let Some(epoch) = self.epoch.take().map(|epoch| epoch.wrapping_add(1)) else {
            return Err(Error::OutOfStep);
        };
        let verdict = self.context.disseminate(epoch, reason)?;
        if verdict == Verdict::DESERTED {
            // There can be no further barrier, and the others still need the flags of this one.
            self.context.deliver_flags()?;
        } else {
            self.epoch = Some(epoch);
        }
        Ok(verdict)
    }

    /// Allocates `len` zeroed elements on every rank. This is collective, and ends in a barrier.
    pub fn alloc<T: Plain>(&mut self, len: usize) -> Result<Sym<T>> {
        self.allocate(len.saturating_mul(size_of::<T>()), align_of::<T>(), true)?.cast()
    }

    /// [`Self::alloc`] for bytes with an alignment of up to a page. Unless they are to be `zeroed`,
    /// they hold whatever was last there, and no page is touched.
    pub fn alloc_bytes(&mut self, layout: Layout, zeroed: bool) -> Result<Sym<u8>> {
        self.allocate(layout.size(), layout.align(), zeroed)
    }

    fn allocate(&mut self, len: usize, align: usize, zeroed: bool) -> Result<Sym<u8>> {
        self.check_process()?;
        let block =
            crate::Error::check_setting("an alignment", align as u64, 1, page_size() as u64)
                .map_err(Error::from)
                .and_then(|()| self.allocator.allocate(len, align));
        if let (&Ok((offset, dirty)), true) = (&block, zeroed) {
            let bytes = self.context.own(Span { segment: 0, offset, len: dirty })?;
            (0..dirty)
                .step_by(4096)
                .try_for_each(|at| bytes.write(at, &[0; 4096][..4096.min(dirty - at)]))?;
        }
        let met = self.collective(Verdict::of((
            "alloc",
            len,
            align,
            block.as_ref().ok().map(|block| block.0),
        )));
        if let (Err(_), Ok((offset, _))) = (&met, &block) {
            self.allocator.release(*offset);
        }
        met.and(block).map(|(offset, _)| Sym::from_span(Span { segment: 0, offset, len }))
    }

    /// The whole allocation that starts where `array` does, with its length rounded up.
    pub fn allocation<T>(&self, array: Sym<T>) -> Option<Sym<u8>> {
        let span = Some(array.span()).filter(|span| span.segment == 0)?;
        Some(Sym::from_span(Span { len: self.allocator.len_at(span.offset)?, ..span }))
    }

    /// Frees the allocation that starts where `array` does. This is collective, and begins with a
    /// barrier.
    pub fn free<T>(&mut self, array: Sym<T>) -> Result<()> {
        let Span { segment, offset, .. } = array.span();
        self.collective(Verdict::of(("free", segment, offset)))?;
        if self.allocation(array).is_none() {
            let what = format!("{array:?} is not the start of an allocation");
            return Err(Error::Misuse { what, cure: "free what `alloc` returned, once" });
        }
        self.allocator.release(offset);
        Ok(())
    }

    /// Adds a zeroed symmetric segment beside the heap, for as long as the job lasts. This is
    /// collective.
    pub fn add_segment(&mut self, len: usize) -> Result<Sym<u8>> {
        let segment = self.context.device().allocate(len, self.access);
        self.share(segment)
    }

    /// Makes each rank's `pages`, such as those of its static variables, a symmetric segment. They
    /// may lie anywhere, but must be equally long. This is collective.
    ///
    /// # Safety
    ///
    /// As for [`Device::adopt`]. The pages are released when this and all that was made from it
    /// are dropped: contexts, streams, channels and exported tables.
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn adopt(&mut self, pages: NonNull<[u8]>) -> Result<Sym<u8>> {
        // SAFETY: the caller's promise.
        let segment = unsafe { self.context.device().adopt(pages, self.access) };
        self.share(segment)
    }

    fn share(&mut self, segment: crate::Result<Segment>) -> Result<Sym<u8>> {
        let count = self.context.heap().count() as u64 + 1;
        let segment = crate::Error::check_setting(
            "the number of symmetric segments",
            count,
            1,
            MAX_SEGMENTS as u64,
        )
        .and(segment);
        // The barrier finds ranks that have died or diverged, for which the launcher would wait.
        self.collective(Verdict::of("share"))?;
        let mine = segment
            .as_ref()
            .map_or([0; SegmentDescriptor::LEN], |segment| segment.descriptor().to_bytes());
        let (all, local) = (self.job.all_gather(&mine)?, segment?);
        let parsed = all.chunks_exact(mine.len()).enumerate();
        let parsed = parsed.map(|(rank, bytes)| {
            SegmentDescriptor::from_bytes(bytes).map_err(|_| Error::SetupFailed { rank })
        });
        let descriptors = parsed.collect::<Result<Vec<_>>>()?;
        if let Some(rank) = descriptors.iter().position(|theirs| theirs.len != descriptors[0].len) {
            let [theirs, first] = [rank, 0].map(|rank| descriptors[rank].len.to_string());
            return Err(Error::Mismatch { rank, what: "a segment of length", theirs, first });
        }
        Ok(self.context.heap().add(Symmetric { local, descriptors }))
    }

    /// Leaves the job: completes this context's operations, and waits until every rank is leaving,
    /// so that none loses memory that another still uses.
    pub fn finish(mut self) -> Result<()> {
        self.leave()
    }

    /// A forked child shares the heap, so it must not zero a block there or mark the rank as gone.
    fn check_process(&self) -> Result<()> {
        match self.context.world.prober.is_forked() {
            true => Err(crate::Error::Forked.into()),
            false => Ok(()),
        }
    }

    fn leave(&mut self) -> Result<()> {
        self.check_process()?;
        let quiet = self.context.quiet();
        self.context.own(LEFT)?.write(0, &1_u64.to_le_bytes())?;
        let verdict = self.meet(Verdict::LEAVING);
        self.epoch = None;
        let delivered = self.context.deliver_flags();
        // A flag can fail only because its rank is gone, and then it is not needed.
        let _moot = self.context.quiet();
        quiet.and(verdict)?.check().and(delivered)
    }
}

impl<R: Routing> Drop for Rma<R> {
    fn drop(&mut self) {
        if self.epoch.is_some()
            && !std::thread::panicking()
            && !self.context.world.prober.is_forked()
            && let Err(error) = self.leave()
        {
            tracing::error!(%error, "the job did not end cleanly");
        }
    }
}

impl<R: Routing> Deref for Rma<R> {
    type Target = Context<R>;

    #[inline(always)]
    fn deref(&self) -> &Context<R> {
        &self.context
    }
}

impl<R: Routing> DerefMut for Rma<R> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context<R> {
        &mut self.context
    }
}
