//! A dissemination barrier made of writes alone, since some chips have no atomics.
//!
//! In round `k` each rank writes to the rank `2^k` ahead and waits for the one `2^k` behind. A flag
//! holds the barrier's number and the sender's verdict so far, so every rank also learns whether all
//! came for the same reason. A rank can be only one barrier ahead, so each round has two flags.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, Hash};

use super::express::or_detour;
use super::liveness::Awaited;
use super::remote::Remote;
use super::sym::Span;
use super::{Context, Error, Result, Sym};
use crate::hint::rare;
use crate::qp_table::Routing;
use crate::queue::QueuePair;
use crate::sqe::{Flags, Payload, Request};

/// The distance between the flags of two rounds, which keeps them off each other's cache lines.
const ROUND_BYTES: usize = 128;

/// Why a rank is in a barrier; or, merged, how the ranks' reasons compare.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Verdict(u32);

impl Verdict {
    pub(super) const PLAIN: Self = Self(0);
    const DIVERGED: Self = Self(u32::MAX - 3);
    pub(super) const LEAVING: Self = Self(u32::MAX - 2);
    pub(super) const DESERTED: Self = Self(u32::MAX - 1);
    pub(super) const FAILED: Self = Self(u32::MAX);

    /// A digest of a collective call's arguments.
    pub(super) fn of(call: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(call) as u32 >> 1 | 1)
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        match self.max(other) {
            _ if self == other => self,
            Self::LEAVING => Self::DESERTED,
            worst => worst.max(Self::DIVERGED),
        }
    }

    #[inline(always)]
    pub(super) fn check(self) -> Result<()> {
        if self < Self::DIVERGED {
            return Ok(());
        }
        rare();
        match self {
            Self::DIVERGED => Err(Error::Diverged),
            Self::DESERTED => Err(Error::Deserted { who: "another rank has".into() }),
            Self::FAILED => Err(Error::FailedElsewhere),
            _ => Ok(()),
        }
    }
}

/// The flag at `offset` in the heap's segment.
#[inline(always)]
fn flag(offset: usize) -> Span {
    Span { segment: 0, offset, len: size_of::<u64>() }
}

/// Posts a flag and rings for it, even within a batch. `QUICK` is as for [`QueuePair::write`].
#[inline(always)]
fn write_flag<const QUICK: bool>(
    pair: &mut QueuePair,
    far: Remote,
    value: u64,
) -> crate::Result<()> {
    let bytes = value.to_le_bytes();
    let request = Request::write(far.target, far.addr, Payload::Inline(&bytes));
    // SAFETY: an inline request names no memory.
    unsafe { pair.write::<QUICK>(0, request.with_flags(Flags::RELAXED.unsignalled())) }?;
    pair.ring_even_if_held();
    Ok(())
}

impl<R: Routing> Context<R> {
    /// Barrier number `epoch`, from 1. Returns the merged verdict of all ranks.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn disseminate(&mut self, epoch: u32, mut verdict: Verdict) -> Result<Verdict> {
        let (me, size, is_last) = (self.me, self.size(), verdict == Verdict::LEAVING);
        let mut offset = epoch as usize % 2 * size_of::<u64>();
        let mut distance = 1;
        while distance < size {
            let ahead = if me + distance < size { me + distance } else { me + distance - size };
            self.raise(offset, u64::from(epoch) << 32 | u64::from(verdict.0), ahead)?;

            let awaited = if is_last {
                Awaited::Farewell((me + size - distance) % size)
            } else {
                Awaited::Everyone
            };
            let flag = Sym::from_span(flag(offset)).cast::<u64>()?;
            let seen = self.wait_on(
                awaited,
                #[inline(always)]
                move |heap| {
                    Ok(Some(heap.view(flag)?.get(0)?).filter(|word| word >> 32 == u64::from(epoch)))
                },
            )?;
            verdict = verdict.merge(Verdict(seen as u32));
            (distance, offset) = (2 * distance, offset + ROUND_BYTES);
        }
        Ok(verdict)
    }

    /// Writes a flag without making its queue active: the next `quiet` need not wait for it, since
    /// the peer's leaving the barrier shows that it arrived.
    #[inline(always)]
    fn raise(&mut self, offset: usize, value: u64, pe: usize) -> Result<()> {
        if let Some(lane) = self.express(pe.into())
            && lane.admits_quickly()
            && let Some(far) = lane.known_remote(flag(offset))
            && or_detour(write_flag::<true>(&mut lane.link.pair, far, value)).is_some()
        {
            return Ok(());
        }
        rare();
        self.raise_slowly(offset, value, pe)
    }

    #[inline(never)]
    fn raise_slowly(&mut self, offset: usize, value: u64, pe: usize) -> Result<()> {
        let place = self.place(pe.into())?;
        let mut lane = self.lane(place);
        lane.check()?;
        lane.make_room()?;
        let (far, bytes) = (lane.remote(flag(offset))?, value.to_le_bytes());
        if usize::from(lane.link.pair.limits().max_inline) < bytes.len() {
            let put = lane.link.pair.put(&bytes, lane.link.heap.at(offset));
            return put.map_err(|error| lane.explain(error));
        }
        Ok(write_flag::<false>(&mut lane.link.pair, far, value)?)
    }

    /// Waits for the flags too, so that the queues can be destroyed.
    pub(super) fn deliver_flags(&mut self) -> Result<()> {
        self.table.places().to_vec().iter().try_for_each(|&place| self.lane(place).complete())
    }
}
