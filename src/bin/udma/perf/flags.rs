//! Plain atomic flags between the ranks, with no driver: the limit for any message.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::TIMEOUT;
use super::ranks::Ranks;
use super::shared_words::SharedWords;
use super::two_sided::TwoSided;

/// Two cache lines, since some CPUs fetch them in pairs.
const WORDS_PER_CELL: usize = 16;
/// The cells that numbers take in turn.
const NUMBER_CELLS: usize = 2;
/// Looks before the core is first given away: a few microseconds.
const SPINS: u32 = 4096;
/// Yields between looks at whether the other rank is still there.
const YIELDS: u32 = 256;

/// A cell holds a word from each rank, so a ping-pong bounces one cache line.
///
/// A word's low half counts its stores, and its high half is the number that the last one told.
pub struct Flags {
    shared: SharedWords,
    me: usize,
    other: usize,
    batch: usize,
    /// The stores made and seen, of batches and of numbers.
    sent: u32,
    received: u32,
    told: u32,
    heard: u32,
}

impl Flags {
    /// `None` if the ranks are on different hosts.
    pub fn connect(ranks: &mut Ranks<'_>, batch: usize) -> Result<Option<Self>> {
        let shared = SharedWords::new(ranks, (batch + NUMBER_CELLS) * WORDS_PER_CELL)?;
        let (me, other) = (ranks.me(), ranks.other());
        Ok(shared.map(|shared| Self {
            shared,
            me,
            other,
            batch,
            sent: 0,
            received: 0,
            told: 0,
            heard: 0,
        }))
    }

    #[inline(always)]
    fn word(&self, cell: usize, rank: usize) -> &AtomicU64 {
        &self.shared.words()[cell * WORDS_PER_CELL + rank]
    }

    fn number_cell(&self, count: u32) -> usize {
        self.batch + count as usize % NUMBER_CELLS
    }

    /// Waits for the other rank's word in `cell` to show `count`, and returns its number.
    #[inline(always)]
    fn wait(&self, cell: usize, count: u32) -> Result<u32> {
        let word = self.word(cell, self.other);
        // Pairs with the other rank's store, as a flag that announced data would have to.
        let look = || Some(word.load(Acquire)).filter(|&word| word as u32 == count);
        // No spin hint, which would delay the sighting by tens of cycles.
        let found = match (0..SPINS).find_map(|_| look()) {
            Some(found) => found,
            None => self.wait_yielding(look)?,
        };
        Ok((found >> 32) as u32)
    }

    /// The other rank may need this core, or may have died.
    #[cold]
    fn wait_yielding(&self, look: impl Fn() -> Option<u64>) -> Result<u64> {
        let start = Instant::now();
        loop {
            for _ in 0..YIELDS {
                thread::yield_now();
                if let Some(found) = look() {
                    return Ok(found);
                }
            }
            ensure!(self.shared.is_still_shared(), "rank {} has gone", self.other);
            ensure!(start.elapsed() < TIMEOUT, "rank {} was silent for {TIMEOUT:?}", self.other);
        }
    }
}

impl TwoSided for Flags {
    fn pieces(&self) -> usize {
        self.batch
    }

    #[inline(always)]
    fn send(&mut self, cells: Range<usize>) -> Result<()> {
        self.sent = self.sent.wrapping_add(1);
        cells.for_each(|cell| self.word(cell, self.me).store(self.sent.into(), Release));
        Ok(())
    }

    /// Only the right value ends a wait, so every flag is verified.
    #[inline(always)]
    fn receive(&mut self, mut cells: Range<usize>, _verify: bool) -> Result<()> {
        self.received = self.received.wrapping_add(1);
        cells.try_for_each(|cell| self.wait(cell, self.received).map(drop))
    }

    fn tell(&mut self, number: u32) -> Result<()> {
        self.told = self.told.wrapping_add(1);
        let word = u64::from(number) << 32 | u64::from(self.told);
        self.word(self.number_cell(self.told), self.me).store(word, Release);
        Ok(())
    }

    fn hear(&mut self) -> Result<u32> {
        self.heard = self.heard.wrapping_add(1);
        self.wait(self.number_cell(self.heard), self.heard)
    }
}
