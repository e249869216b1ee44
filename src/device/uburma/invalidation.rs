//! Emptying a UMMU's cache of permissions through rings, where the kernel does not do it.
//!
//! Each UMMU has a ring of commands, a ring of completions and a page of indices. An index has a
//! wrap bit just above it. A token id sends a dozen commands in its life, so no ring can fill.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::doorbell::barrier;
use crate::error::{Doing, Error, Result};
use crate::mapping::Mapping;
use crate::queue::Patience;

const COMMAND_BYTES: usize = 16;
const COMPLETION_BYTES: usize = 4;
const COMMAND_PRODUCER: usize = 0;
const COMPLETION_PRODUCER: usize = 8;
const COMPLETION_CONSUMER: usize = 12;
/// The most entries that a 16-bit index with a wrap bit can count.
const MAX_ENTRIES: u64 = 1 << 15;

const OP_ALL: u64 = 0x10;
const OP_RANGE: u64 = 0x11;
/// Completes once the commands before it have taken effect.
const SYNC: [u64; 2] = [0x01 | 1 << 8, 0];
const STATUS_GOOD: u32 = 1;

/// The unit in which permissions may be cached.
const GRANULE: u64 = 2 << 20;
/// A UMMU answers in microseconds.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The permissions to forget.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    All,
    Range { addr: u64, len: u64 },
}

impl Scope {
    /// Whatever may be cached for `len` bytes at `addr`.
    pub(super) fn around(addr: u64, len: u64) -> Self {
        let start = addr - addr % GRANULE;
        Self::Range { addr: start, len: (addr + len).next_multiple_of(GRANULE) - start }
    }

    fn command(self) -> [u64; 2] {
        match self {
            Self::All => [OP_ALL, 0],
            Self::Range { addr, len } => {
                [OP_RANGE | u64::from(len.next_power_of_two().ilog2()) << 32, addr]
            }
        }
    }
}

/// The rings of one token id, on every UMMU.
pub(super) struct Rings {
    units: Vec<Unit>,
    /// Whether these UMMUs need each command twice.
    repeats: bool,
}

struct Unit {
    commands: Mapping,
    completions: Mapping,
    indices: Mapping,
}

impl Rings {
    /// `orders` are those of the two rings' lengths in pages. `map` maps that many bytes of rings.
    pub(super) fn new(
        count: u32,
        orders: [u8; 2],
        page_size: usize,
        repeats: bool,
        map: impl FnOnce(usize) -> Result<Mapping>,
    ) -> Result<Self> {
        Error::check_setting("the number of UMMUs", count.into(), 1, u16::MAX.into())?;
        let [commands, completions] = orders.map(|order| page_size << order.min(32));
        let entries = (commands / COMMAND_BYTES).max(completions / COMPLETION_BYTES);
        Error::check_setting("the depth of a UMMU's ring", entries as u64, 1, MAX_ENTRIES)?;
        let stride = commands + completions + page_size;
        let memory = map(count as usize * stride)?;
        let unit = |start| {
            Ok(Unit {
                commands: memory.part(start, commands)?,
                completions: memory.part(start + commands, completions)?,
                indices: memory.part(start + commands + completions, page_size)?,
            })
        };
        let units = (0..memory.len()).step_by(stride).map(unit).collect::<Result<_>>()?;
        Ok(Self { units, repeats })
    }

    /// Returns once every UMMU has forgotten `scope`.
    pub(super) fn invalidate(&mut self, scope: Scope) -> Result<()> {
        let commands = [scope.command(), SYNC].repeat(1 + usize::from(self.repeats));
        let syncs: Vec<_> = self.units.iter().map(|unit| unit.submit(&commands)).collect();
        self.units.iter().zip(syncs).try_for_each(|(unit, sync)| unit.wait(sync?))
    }
}

/// The index after `index` in a ring of `entries`.
fn after(index: u16, entries: usize) -> u16 {
    ((usize::from(index) + 1) % (2 * entries)) as u16
}

impl Unit {
    fn index(&self, offset: usize) -> Result<&AtomicU16> {
        self.indices.bytes().atomic(offset)
    }

    fn command_entries(&self) -> usize {
        self.commands.len() / COMMAND_BYTES
    }

    /// Returns the slot of the last command.
    fn submit(&self, commands: &[[u64; 2]]) -> Result<usize> {
        let (producer, entries) = (self.index(COMMAND_PRODUCER)?, self.command_entries());
        let (mut pi, mut slot) = (producer.load(Relaxed), 0);
        for command in commands {
            slot = usize::from(pi) % entries;
            for (offset, &word) in (slot * COMMAND_BYTES..).step_by(8).zip(command) {
                self.commands.bytes().atomic::<AtomicU64>(offset)?.store(word, Relaxed);
            }
            pi = after(pi, entries);
        }
        // Without it the UMMU may fetch stale commands, or cache the old entry again.
        barrier::publish();
        producer.store(pi, Release);
        Ok(slot)
    }

    /// Takes completions up to that of the command in `slot`.
    fn wait(&self, slot: usize) -> Result<()> {
        let (producer, consumer) =
            (self.index(COMPLETION_PRODUCER)?, self.index(COMPLETION_CONSUMER)?);
        let entries = self.completions.len() / COMPLETION_BYTES;
        let mut patience = Patience::new("the UMMU to forget a permission", TIMEOUT);
        loop {
            let ci = consumer.load(Relaxed);
            if ci != producer.load(Acquire) {
                // Pairs with the UMMU's writing of the completion before its index.
                barrier::consume();
                let offset = usize::from(ci) % entries * COMPLETION_BYTES;
                let word = self.completions.bytes().atomic::<AtomicU32>(offset)?.load(Relaxed);
                consumer.store(after(ci, entries), Release);
                if word & 0xf != STATUS_GOOD {
                    let problem = format!("the UMMU answers with status {}", word & 0xf);
                    return Err(io::Error::other(problem)).doing("invalidate cached permissions");
                }
                if (word >> 16) as usize % self.command_entries() == slot {
                    return Ok(());
                }
            }
            if let Some(drowsy) = patience.pause()? {
                drowsy.nap();
            }
        }
    }
}
