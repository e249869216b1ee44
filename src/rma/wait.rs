//! Waiting for other ranks to change this rank's memory.

use std::cmp::Ordering;
use std::time::Duration;

use super::liveness::Awaited;
use super::{Context, Error, Heap, Plain, Result, Sym};
use crate::doorbell::barrier;
use crate::hint::rare;
use crate::qp_table::Routing;
use crate::queue::{EAGER_LOOKS, Patience};

/// How often a long wait asks whether its peers are still there.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// How a word is compared with a value: the word is on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of the operators")]
pub enum Compare {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
}

impl Compare {
    /// Whether `word` stands in this relation to `value`.
    #[inline(always)]
    pub fn holds<T: PartialOrd + Copy>(self, word: T, value: T) -> bool {
        // A bit for each outcome, so that a comparison known only at run time needs no jump.
        let [less, equal, greater, unordered] = [1_u8, 2, 4, 8];
        let wanted = match self {
            Self::Eq => equal,
            Self::Ne => less | greater | unordered,
            Self::Gt => greater,
            Self::Ge => greater | equal,
            Self::Lt => less,
            Self::Le => less | equal,
        };
        wanted
            & match word.partial_cmp(&value) {
                Some(Ordering::Less) => less,
                Some(Ordering::Equal) => equal,
                Some(Ordering::Greater) => greater,
                None => unordered,
            }
            != 0
    }
}

/// # Waits and tests
///
/// A wait spins, then yields, then sleeps. It ends with an error if an operation of this context has
/// failed, a rank has died, every other rank has left, or the context's time-out passes. Once a word
/// has been seen, so has everything that its writer ordered before it.
impl<R: Routing> Context<R> {
    /// Waits for the first element of `word`, and returns the value that satisfied the comparison.
    #[inline(always)]
    pub fn wait_until<T: Plain + PartialOrd>(
        &mut self,
        word: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<T> {
        self.wait_for(
            #[inline(always)]
            move |heap| {
                let word = heap.view(word)?.get(0)?;
                Ok(compare.holds(word, value).then_some(word))
            },
        )
    }

    /// Waits for any element, and returns the index of the first that satisfies the comparison.
    pub fn wait_any<T: Plain + PartialOrd>(
        &mut self,
        words: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<usize> {
        words.at(0)?;
        self.wait_for(|heap| {
            Ok(heap.view(words)?.iter().position(|word| compare.holds(word, value)))
        })
    }

    /// Waits until each element has been seen to satisfy the comparison.
    pub fn wait_all<T: Plain + PartialOrd>(
        &mut self,
        mut words: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<()> {
        self.wait_for(|heap| {
            let met =
                heap.view(words)?.iter().take_while(|&word| compare.holds(word, value)).count();
            words = words.slice(met..)?;
            Ok(words.is_empty().then_some(()))
        })
    }

    /// Whether the first element of `word` satisfies the comparison now.
    #[inline]
    pub fn test<T: Plain + PartialOrd>(
        &mut self,
        word: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<bool> {
        self.test_all(word.at(0)?, compare, value)
    }

    /// The index of the first element that satisfies the comparison now.
    pub fn test_any<T: Plain + PartialOrd>(
        &mut self,
        words: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<Option<usize>> {
        self.progress()?;
        Ok(self.heap().view(words)?.iter().position(|word| compare.holds(word, value)))
    }

    /// Whether every element satisfies the comparison now.
    #[inline]
    pub fn test_all<T: Plain + PartialOrd>(
        &mut self,
        words: Sym<T>,
        compare: Compare,
        value: T,
    ) -> Result<bool> {
        self.progress()?;
        Ok(self.heap().view(words)?.iter().all(|word| compare.holds(word, value)))
    }

    /// Waits until `look` finds something in this rank's memory.
    #[inline(always)]
    pub fn wait_for<T>(&mut self, look: impl FnMut(&Heap) -> Result<Option<T>>) -> Result<T> {
        self.wait_on(Awaited::Anyone, look)
    }

    /// [`Self::wait_for`] what only `pe` will write, so that it fails as soon as that PE has left,
    /// and does not care about the others.
    #[inline(always)]
    pub fn wait_for_pe<T>(
        &mut self,
        pe: usize,
        look: impl FnMut(&Heap) -> Result<Option<T>>,
    ) -> Result<T> {
        self.table.entry(pe.into())?;
        self.wait_on(Awaited::Only(pe), look)
    }

    /// Moves on what cannot move by itself: a batch's doorbells, and atomics that are loops.
    /// Waits and tests call this; so should any other loop that waits for a peer.
    #[inline(always)]
    pub fn progress(&mut self) -> Result<()> {
        if self.needs_progress() { self.reap_all() } else { Ok(()) }
    }

    #[inline(always)]
    pub(crate) fn needs_progress(&self) -> bool {
        self.books.looping > 0 || !self.books.held.is_empty()
    }

    #[cold]
    fn reap_all(&mut self) -> Result<()> {
        for index in 0..self.books.agenda.lists().active.len() {
            let place = self.books.agenda.lists().active[index];
            self.lane(place).reap()?;
        }
        self.ring_all();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn wait_on<T>(
        &mut self,
        awaited: Awaited,
        mut look: impl FnMut(&Heap) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_with(
            awaited,
            #[inline(always)]
            move |context| look(context.heap()),
        )
    }

    /// The wait itself, whose `look` may also read other ranks' memory. Its first looks are compiled
    /// into the caller, which then goes on soonest.
    #[inline(always)]
    pub(crate) fn wait_with<T>(
        &mut self,
        awaited: Awaited,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let is_eager = !(self.needs_progress() || self.world.is_crowded);
        for _ in 0..if is_eager { EAGER_LOOKS } else { 1 } {
            if let Some(found) = look(self)? {
                return Ok(found);
            }
            barrier::look_again();
        }
        rare();
        self.wait_patiently(awaited, look)
    }

    #[inline(never)]
    fn wait_patiently<T>(
        &mut self,
        awaited: Awaited,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut patience = Patience::new("another rank", self.timeout.unwrap_or(Duration::MAX));
        patience = match self.world.is_crowded {
            true => patience.without_spinning(),
            false => patience.after_eager_looks(),
        };
        let mut next_probe = PROBE_INTERVAL;
        loop {
            if let Some(found) = look(self)? {
                return Ok(found);
            }
            self.progress()?;
            let Some(drowsy) = patience.pause()? else { continue };
            if drowsy.is_newly_long {
                tracing::warn!("waited {:.0?} for another rank:\n{}", drowsy.waited, self.dump());
            }
            if drowsy.waited >= next_probe {
                next_probe = drowsy.waited + PROBE_INTERVAL;
                if let Err(error) = self.check_hope(awaited) {
                    // A peer may write and then leave.
                    return look(self)?.ok_or(error);
                }
            }
            drowsy.nap();
        }
    }

    /// Fails if what is awaited may never come.
    #[cold]
    fn check_hope(&mut self, awaited: Awaited) -> Result<()> {
        for place in self.table.places().to_vec() {
            if !self.table.at(place).pair.is_idle() {
                self.lane(place).reap()?;
            }
        }
        if let Some(failure) = self.books.agenda.first_failure() {
            return Err(Error::Failed(failure));
        }
        // This context holds the world twice: itself, and through its queues' lender.
        let has_siblings = std::sync::Arc::strong_count(&self.world) > 2;
        self.world.prober.probe(&self.world.directory, awaited, has_siblings)
    }
}
