//! Setting, reading and awaiting a run of flags.

use std::ops::Range;
use std::sync::atomic::{self, Ordering};

use super::{Epoch, Stamp};
use crate::qp_table::Routing;
use crate::rma::{Awaited, Context, Result, Strides, Sym};

const UNIT_WORDS: usize = 4;
/// The most flags of another rank that are read behind one doorbell.
const PER_READ: usize = 32;

/// A flag's 32 bytes, of which only the first word is used.
pub(super) type Unit = [u64; UNIT_WORDS];

/// A run of flags that every rank has: one, some, or a whole area of a [`Window`](super::Window).
///
/// Each call names the rank whose copy it means. A look at this rank's copy is a load, and one at
/// another's is a read through the device. A wait ends with an error as any wait of its context
/// does, and also when a flag turns out to be two or more epochs ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags {
    even: Sym<Unit>,
    odd: Sym<Unit>,
}

impl Flags {
    pub(super) fn halves_of(units: Sym<Unit>) -> Result<Self> {
        let len = units.len() / 2;
        Ok(Self { even: units.part(0, len)?, odd: units.part(len, len)? })
    }

    pub(super) fn start(self) -> Sym<Unit> {
        self.even
    }

    /// The number of flags.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.even.len()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.even.is_empty()
    }

    /// The `len` flags from `start` on.
    #[inline(always)]
    pub fn run(self, start: usize, len: usize) -> Result<Self> {
        Ok(Self { even: self.even.part(start, len)?, odd: self.odd.part(start, len)? })
    }

    /// The flag at `index`.
    #[inline(always)]
    pub fn at(self, index: usize) -> Result<Self> {
        self.run(index, 1)
    }

    /// The memory that `epoch` uses: 32 bytes for each flag, whose first word is its
    /// [`Stamp::to_word`]. A put can set a flag there as its signal.
    #[inline(always)]
    pub fn words(self, epoch: Epoch) -> Result<Sym<u64>> {
        if epoch.get().is_multiple_of(2) { self.even } else { self.odd }.cast()
    }

    /// Completes the context's operations, on every rank, and then sets each flag on `rank`.
    ///
    /// If one of those operations has failed, no flag is set. The flags are there on return.
    #[inline(always)]
    pub fn set<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
        rank: usize,
    ) -> Result<()> {
        self.set_on(context, stamp, [rank])
    }

    /// [`Self::set`] on all ranks at once, so that each can wait on its own copy.
    pub fn set_everywhere<R: Routing>(self, context: &mut Context<R>, stamp: Stamp) -> Result<()> {
        let (me, size) = (context.rank(), context.size());
        self.set_on(context, stamp, (me..size).chain(0..me))
    }

    #[inline(always)]
    fn set_on<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
        ranks: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let (words, word) = (self.words(stamp.epoch)?, stamp.to_word());
        // A fence would not do: the flag may announce data that went to a third rank.
        context.quiet()?;
        // Pairs with the waiter's acquiring load, for data that this thread wrote itself.
        atomic::fence(Ordering::Release);
        for rank in ranks {
            for index in 0..self.len() {
                context.put(words.at(index * UNIT_WORDS)?, &[word], rank)?;
            }
        }
        // Otherwise a later read of the flag could pass the write.
        context.quiet()
    }

    /// What the first flag on `rank` holds, if it was ever set. `epoch` only picks between the odd
    /// and the even epochs' flag, so the stamp may be of another.
    #[inline]
    pub fn get<R: Routing>(
        self,
        context: &mut Context<R>,
        epoch: Epoch,
        rank: usize,
    ) -> Result<Option<Stamp>> {
        context.progress()?;
        read(context, self.at(0)?.words(epoch)?, rank).map(Stamp::from_word)
    }

    /// Whether each flag on `rank` has reached `stamp` now.
    #[inline]
    pub fn check<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
        rank: usize,
    ) -> Result<bool> {
        context.progress()?;
        self.advance(context, stamp, rank, &mut self.indices())
    }

    /// [`Self::check`] on all ranks.
    pub fn check_everywhere<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
    ) -> Result<bool> {
        context.progress()?;
        Ok(self.tour(stamp)(context)?.is_some())
    }

    /// Waits until each flag on `rank` has been seen to reach `stamp`.
    #[inline(always)]
    pub fn wait<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
        rank: usize,
    ) -> Result<()> {
        let mut unmet = self.indices();
        context.wait_with(
            Awaited::Anyone,
            #[inline(always)]
            move |context| Ok(self.advance(context, stamp, rank, &mut unmet)?.then_some(())),
        )
    }

    /// [`Self::wait`] on all ranks, within one time-out.
    pub fn wait_everywhere<R: Routing>(self, context: &mut Context<R>, stamp: Stamp) -> Result<()> {
        context.wait_with(Awaited::Anyone, self.tour(stamp))
    }

    #[inline(always)]
    fn indices(self) -> Range<usize> {
        0..self.len()
    }

    /// A look at all ranks that resumes where the last one stopped. Each rank starts with itself,
    /// so that they do not all read the same one.
    fn tour<R: Routing>(self, stamp: Stamp) -> impl FnMut(&mut Context<R>) -> Result<Option<()>> {
        let (mut visited, mut unmet) = (0, self.indices());
        move |context| {
            while visited < context.size() {
                let rank = (context.rank() + visited) % context.size();
                if !self.advance(context, stamp, rank, &mut unmet)? {
                    return Ok(None);
                }
                (visited, unmet) = (visited + 1, self.indices());
            }
            Ok(Some(()))
        }
    }

    /// Drops the flags that have reached `stamp` from the front of `unmet`. Returns whether that
    /// was all of them.
    #[inline(always)]
    fn advance<R: Routing>(
        self,
        context: &mut Context<R>,
        stamp: Stamp,
        rank: usize,
        unmet: &mut Range<usize>,
    ) -> Result<bool> {
        let words = self.words(stamp.epoch)?;
        if rank != context.rank() && self.len() != 1 {
            return advance_in_bulk(context, words, stamp, rank, unmet);
        }
        while unmet.start < unmet.end
            && stamp.is_reached_by(read(context, words.at(unmet.start * UNIT_WORDS)?, rank)?)?
        {
            unmet.start += 1;
        }
        Ok(unmet.start == unmet.end)
    }
}

/// [`Flags::advance`] with a round trip for many flags. Each word has a WQE of its own, since a
/// longer read could tear one, and pair a new epoch with an old value.
fn advance_in_bulk<R: Routing>(
    context: &mut Context<R>,
    words: Sym<u64>,
    stamp: Stamp,
    rank: usize,
    unmet: &mut Range<usize>,
) -> Result<bool> {
    let mut seen = [0; PER_READ];
    loop {
        let seen = &mut seen[..unmet.len().min(PER_READ)];
        let strides = Strides::elements(seen.len(), UNIT_WORDS, 1);
        context.get_strided(seen, words.slice(unmet.start * UNIT_WORDS..)?, strides, rank)?;
        for &word in &*seen {
            if !stamp.is_reached_by(word)? {
                return Ok(false);
            }
            unmet.start += 1;
        }
        if unmet.start == unmet.end {
            return Ok(true);
        }
    }
}

/// The first of `words` on `rank`.
#[inline(always)]
pub(super) fn read<R: Routing>(
    context: &mut Context<R>,
    words: Sym<u64>,
    rank: usize,
) -> Result<u64> {
    if rank == context.rank() {
        return context.heap().view(words)?.get(0);
    }
    let mut word = [0];
    context.get(&mut word, words, rank)?;
    Ok(word[0])
}
