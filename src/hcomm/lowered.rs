//! A reduce that the engine lacks: the CPU combines a chunk at a time, under a lock at the
//! destination's rank.
//!
//! A loop of compare and swap would need a round trip for every word, and could not hold an `i128`
//! on every device. A lock needs four for a chunk.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Result;
use super::transfer::Untyped;
use crate::mapping::SharedBytes;
use crate::memory::reduce::{Reduction, reduce_in_bulk};
use crate::queue::Patience;
use crate::rma::{self, Atlas, Context, Direction, Sym};

/// Chunks start at multiples of this in the destination's address space, so every rank takes the
/// same lock for an element, and none is split.
const CHUNK: usize = 64 << 10;
/// A lock's word, on a cache line of its own.
type Lock = [u64; 8];
/// A lock is held for microseconds, so a holder that takes this long is stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// The time between two looks at whether a holder is still there.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// Carries out the data of `transfer` after all of the context's earlier work, and completes it.
pub(super) fn reduce(
    context: &mut Context,
    peer: usize,
    &Untyped { far, near, direction, .. }: &Untyped,
    how: Reduction,
) -> Result<()> {
    context.quiet()?;
    let atlas = context.atlas();
    let (owner, start) = match direction {
        Direction::Put => (peer, atlas.address(peer, far)? as usize),
        Direction::Get => (context.rank(), near.source(atlas.heap())?.as_ptr().addr()),
    };
    let mut scratch = vec![0; far.len().min(CHUNK)];
    let mut offset = 0;
    while offset < far.len() {
        let len = (CHUNK - (start + offset) % CHUNK).min(far.len() - offset);
        let (far, scratch) = (far.part(offset, len)?, &mut scratch[..len]);
        locked(context, owner, (start + offset) / CHUNK, |context| {
            context.get(scratch, far, peer)?;
            if direction == Direction::Get {
                let destination = near.destination(atlas.heap())?.range(offset, len)?;
                reduce_in_bulk(destination, (&*scratch).into(), how);
                return Ok(());
            }
            let source = near.source(atlas.heap())?.part(offset, len);
            reduce_in_bulk(SharedBytes::from_mut(scratch), source, how);
            context.put(far, scratch, peer)
        })?;
        offset += len;
    }
    Ok(())
}

/// Runs and completes `work` under the lock of a chunk of `owner`.
fn locked(
    context: &mut Context,
    owner: usize,
    chunk: usize,
    work: impl FnOnce(&mut Context) -> rma::Result<()>,
) -> rma::Result<()> {
    static TURNS: AtomicU32 = AtomicU32::new(0);
    let locks = Atlas::locks().cast::<Lock>()?;
    let lock = locks.at(chunk % locks.len())?.cast::<u64>()?;
    let holder = (context.rank() as u64 + 1) << 32 | u64::from(TURNS.fetch_add(1, Relaxed));
    let outcome = acquire(context, lock, holder, owner).and_then(|()| work(context));
    // The quiet also revives a queue on which the work failed, so that the lock can be given back.
    let outcome = outcome.and(context.quiet());
    // A swap that is reported as failed may have happened. Only its holder's value opens a lock, so
    // it is safe to release one that may not have been taken, or twice.
    let mut release = || context.compare_swap(lock, holder, 0, owner).map(drop);
    outcome.and(release().inspect_err(|_| drop(release())))
}

fn acquire(context: &mut Context, lock: Sym<u64>, holder: u64, owner: usize) -> rma::Result<()> {
    let mut patience = Patience::new("another rank's reduce into the same place", LOCK_TIMEOUT);
    let (mut next_probe, mut lost) = (PROBE_INTERVAL, None);
    while let rival @ 1.. = context.compare_swap(lock, 0, holder, owner)? {
        // It may have let go before it went. If not, the lock is not taken from it: it may only be
        // cut off from this rank, and still write.
        if let Some((_, error)) = lost.take_if(|(gone, _)| *gone == rival) {
            return Err(error);
        }
        let Some(drowsy) = patience.pause()? else { continue };
        let pe = ((rival >> 32) as usize).wrapping_sub(1);
        if drowsy.waited >= next_probe && pe < context.size() {
            next_probe = drowsy.waited + PROBE_INTERVAL;
            lost = context.atlas().check_alive(pe).err().map(|error| (rival, error));
        }
        drowsy.nap();
    }
    Ok(())
}
