//! The one-sided operations and the barrier by PE, from ordinary memory.
//!
//! A single operation is the blocking call. A batch starts all of its operations with one doorbell.
//! Either ends with a quiet.

use std::mem::ManuallyDrop;
use std::time::Duration;

use anyhow::Result;
use memmap2::MmapMut;
use udma::SharedBytes;
use udma::rma::{self, Amo, Config, Context, Local, Pending, Rma, Signal, Sym};
use udma::sqe::{MAX_BLOCKS, Opcode};
use zerocopy::{FromBytes, IntoBytes};

use super::apart::Apart;
use super::exposed::{Memory, Pages};
use super::layout::Shape;
use super::one_sided::OneSided;
use super::plan::{REDUCE, WORD};
use super::ranks::Ranks;
use super::{TIMEOUT, timing};

/// After an error the first three are leaked: leaving the job would wait for the other rank, and the device
/// may still be using the memory.
pub struct ByPe {
    rma: ManuallyDrop<Rma>,
    local: ManuallyDrop<MmapMut>,
    adopted: ManuallyDrop<Option<Pages>>,
    exposed: Sym<u8>,
    slots: Vec<Slot>,
    fetches: Vec<Pending<u64>>,
    shape: Shape,
    pe: usize,
}

/// One operation's places, typed before the clock starts.
struct Slot {
    offset: usize,
    bytes: Sym<u8>,
    elements: Sym<u32>,
    word: Sym<u64>,
    signal: Sym<u64>,
}

fn join(ranks: &Ranks<'_>, shape: Shape) -> Result<ManuallyDrop<Rma>> {
    let default = Config::default();
    let send_depth =
        ((shape.batch * MAX_BLOCKS) as u32).next_power_of_two().max(default.send_depth);
    let config = Config { heap_len: shape.bytes(), send_depth, timeout: Some(TIMEOUT), ..default };
    Ok(ManuallyDrop::new(Rma::new(ranks.share_job()?, ranks.device, &config)?))
}

#[inline(always)]
fn lend<T: rma::Plain>(values: *const [T]) -> Local<T> {
    // SAFETY: only `ByPe::local` is lent, by calls that touch a slot no more until their quiet. If
    // that fails, the run ends and the memory is leaked.
    unsafe { Local::borrowed(values) }
}

impl ByPe {
    /// Whether an operation is the blocking call, which for an inline source waits for nothing.
    #[inline(always)]
    fn blocks(&self, opcode: Opcode) -> bool {
        let inline = || self.rma.device().info().limits.max_inline(opcode);
        self.shape.batch == 1 || inline().is_some_and(|max| self.shape.size <= max)
    }

    /// Runs `start` on each slot and its local bytes, and then a quiet.
    #[inline(always)]
    fn each(
        &mut self,
        mut start: impl FnMut(&mut Context, &Slot, &mut [u8], usize) -> rma::Result<()>,
    ) -> Result<()> {
        let Self { rma, local, slots, shape, pe, .. } = self;
        let size = shape.size;
        if let [slot] = &slots[..] {
            start(rma, slot, &mut local[..size], *pe)?;
        } else {
            let mut places = slots.iter().zip(local.chunks_exact_mut(shape.stride()));
            rma.batch(
                #[inline(always)]
                |rma| {
                    places.try_for_each(|(slot, bytes)| start(rma, slot, &mut bytes[..size], *pe))
                },
            )?;
        }
        Ok(rma.quiet()?)
    }

    /// [`Self::each`] with the blocking call or the other.
    #[inline(always)]
    fn either(
        &mut self,
        blocks: bool,
        call: impl FnMut(&mut Context, &Slot, &mut [u8], usize) -> rma::Result<()>,
        start: impl FnMut(&mut Context, &Slot, &mut [u8], usize) -> rma::Result<()>,
    ) -> Result<()> {
        if blocks { self.each(call) } else { self.each(start) }
    }

    #[inline(always)]
    fn fetch(&mut self, amo: Amo<u64>) -> Result<()> {
        if self.shape.batch == 1 {
            return self.each(
                #[inline(always)]
                |rma, slot, old, pe| {
                    old.copy_from_slice(rma.fetch(slot.word, amo, pe)?.as_bytes());
                    Ok(())
                },
            );
        }
        let mut fetches = std::mem::take(&mut self.fetches);
        self.each(
            #[inline(always)]
            |rma, slot, _, pe| rma.fetch_nbi(slot.word, amo, pe).map(|fetch| fetches.push(fetch)),
        )?;
        for (old, fetch) in self.local.chunks_mut(self.shape.stride()).zip(fetches.drain(..)) {
            old[..WORD].copy_from_slice(self.rma.claim(fetch)?.as_bytes());
        }
        self.fetches = fetches;
        Ok(())
    }
}

impl OneSided for ByPe {
    fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self> {
        let mut rma = join(ranks, shape)?;
        let is_adopted = shape.memory == Memory::Adopted;
        let mut adopted =
            ManuallyDrop::new(is_adopted.then(|| Pages::new(shape.bytes())).transpose()?);
        let exposed = match &mut *adopted {
            // SAFETY: the pages are private and not used again, and stay mapped.
            Some(pages) => unsafe { rma.adopt(pages.bytes()) }?,
            None => rma.alloc::<u8>(shape.bytes())?,
        };
        let slot = |slot| {
            let offset = shape.data(slot);
            // Operations on elements and words have offsets that are aligned for them.
            let aligned = |unit| offset / unit * unit;
            Ok(Slot {
                offset,
                bytes: exposed.part(offset, shape.size)?,
                elements: exposed.part(aligned(4), shape.size / 4 * 4)?.cast()?,
                word: exposed.part(aligned(WORD), WORD)?.cast()?,
                signal: exposed.part(shape.signal(slot), WORD)?.cast()?,
            })
        };
        Ok(Self {
            slots: (0..shape.batch).map(slot).collect::<Result<_>>()?,
            local: ManuallyDrop::new(MmapMut::map_anon(shape.bytes())?),
            fetches: Vec::new(),
            pe: ranks.other(),
            rma,
            adopted,
            exposed,
            shape,
        })
    }

    fn close(self) -> Result<()> {
        ManuallyDrop::into_inner(self.rma).finish()?;
        drop((ManuallyDrop::into_inner(self.local), ManuallyDrop::into_inner(self.adopted)));
        Ok(())
    }

    fn exposed(&self) -> Result<&SharedBytes> {
        Ok(self.rma.heap().view(self.exposed)?.bytes())
    }

    fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])> {
        let places = self.slots.iter().zip(self.local.chunks_mut(self.shape.stride()));
        places.map(|(slot, bytes)| (slot.offset, &mut bytes[..slot.bytes.len()]))
    }

    #[inline(always)]
    fn put(&mut self) -> Result<()> {
        self.either(
            self.blocks(Opcode::Write),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.put(slot.bytes, bytes, pe),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.put_nbi(slot.bytes, lend(bytes), pe),
        )
    }

    #[inline(always)]
    fn get(&mut self) -> Result<()> {
        self.either(
            self.shape.batch == 1,
            #[inline(always)]
            |rma, slot, bytes, pe| rma.get(bytes, slot.bytes, pe),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.get_nbi(lend(&raw mut *bytes), slot.bytes, pe),
        )
    }

    #[inline(always)]
    fn put_signal(&mut self, value: u64) -> Result<()> {
        let signal = |slot: &Slot| Signal::set(slot.signal, value);
        self.either(
            self.blocks(Opcode::WriteNotify),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.put_signal(slot.bytes, bytes, signal(slot), pe),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.put_signal_nbi(slot.bytes, lend(bytes), signal(slot), pe),
        )
    }

    #[inline(always)]
    fn reduce(&mut self) -> Result<()> {
        // A slot is aligned and whole; if it were not, the check of the sums would say so.
        fn values(bytes: &[u8]) -> &[u32] {
            <[u32]>::ref_from_bytes(bytes).unwrap_or_default()
        }
        self.either(
            self.blocks(Opcode::Write),
            #[inline(always)]
            |rma, slot, bytes, pe| rma.reduce(slot.elements, values(bytes), REDUCE.operator, pe),
            #[inline(always)]
            |rma, slot, bytes, pe| {
                rma.reduce_nbi(slot.elements, lend(values(bytes)), REDUCE.operator, None, pe)
            },
        )
    }

    #[inline(always)]
    fn fetch_add(&mut self, add: u64) -> Result<()> {
        self.fetch(Amo::Add(add))
    }

    #[inline(always)]
    fn compare_swap(&mut self, expected: u64, value: u64) -> Result<()> {
        self.fetch(Amo::CompareSwap { expected, value })
    }

    #[inline(always)]
    fn memcpy(&mut self) -> Result<()> {
        let exposed = self.rma.heap().view(self.exposed)?.bytes();
        for (slot, bytes) in self.slots.iter().zip(self.local.chunks(self.shape.stride())) {
            exposed.write(slot.offset, &bytes[..self.shape.size])?;
        }
        Ok(())
    }
}

/// The nanoseconds that one barrier takes, or 0 on rank 1. Each checks its number and its reason.
pub fn measure_barrier(ranks: &mut Ranks<'_>, budget: Duration) -> Result<f64> {
    let mut rma = join(ranks, Shape::plain(WORD, 1))?;
    let (announced, _apart) = (rma.alloc::<u32>(1)?, Apart::new(ranks.me()));
    // Rank 0 announces the turns of each round, and then 0.
    let mut round = |turns: Option<u32>| -> Result<(u32, Duration)> {
        turns.iter().try_for_each(|&turns| rma.put(announced, &[turns], ranks.other()))?;
        rma.barrier()?;
        let turns = turns.map_or_else(|| rma.heap().view(announced)?.get(0), Ok)?;
        Ok((turns, timing::time(turns, || Ok(rma.barrier()?))?))
    };
    let mut ns = 0.0;
    if ranks.me() == 0 {
        ns = timing::median(budget, |turns| Ok(round(Some(turns))?.1))?;
        round(Some(0))?;
    } else {
        while round(None)?.0 != 0 {}
    }
    ManuallyDrop::into_inner(rma).finish()?;
    Ok(ns)
}
