//! Times and verifies the operations that need nothing of their target, which sleeps meanwhile.

use std::time::Duration;

use anyhow::{Result, bail};
use udma::SharedBytes;

use super::layout::Shape;
use super::pattern::{Pattern, compare};
use super::plan::Op;
use super::ranks::Ranks;
use super::timing;

/// One level of the library, with local and exposed memory for one [`Shape`], both zeroed.
///
/// An operation's method runs it once on each slot, between the local memory and the other rank's
/// exposed memory, and returns when the whole batch has completed.
pub trait OneSided: Sized {
    /// Both ranks call this together.
    fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self>;
    /// Both ranks call this together, if all went well.
    fn close(self) -> Result<()> {
        Ok(())
    }
    /// The [`Shape::bytes`] that the other rank reaches.
    fn exposed(&self) -> Result<&SharedBytes>;
    /// The local data, in parts, each with the offset that it goes to or comes from.
    fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])>;

    fn put(&mut self) -> Result<()>;
    fn get(&mut self) -> Result<()>;
    /// A put that then stores `value` at [`Shape::signal`].
    fn put_signal(&mut self, value: u64) -> Result<()>;
    /// A put that applies [`REDUCE`](super::plan::REDUCE).
    fn reduce(&mut self) -> Result<()>;
    /// The old value lands in the local data.
    fn fetch_add(&mut self, add: u64) -> Result<()>;
    /// The old value lands in the local data.
    fn compare_swap(&mut self, compare: u64, swap: u64) -> Result<()>;
    /// The copies of a put, made by the CPU into this rank's own exposed memory.
    fn memcpy(&mut self) -> Result<()>;
}

/// The nanoseconds that one operation takes, or 0 on a rank that does not drive.
pub fn measure<A: OneSided>(
    ranks: &mut Ranks<'_>,
    op: Op,
    shape: Shape,
    budget: Duration,
) -> Result<f64> {
    let mut api = A::connect(ranks, shape)?;
    let drives = ranks.drives(ranks.me());
    let mine = Pattern::of(ranks.me());
    match op {
        Op::Get if ranks.drives(ranks.other()) => (0..shape.batch)
            .try_for_each(|slot| mine.fill_shared(api.exposed()?, shape.data(slot), shape.size))?,
        Op::Get => {}
        _ if drives => api.local().for_each(|(offset, bytes)| mine.fill(offset, bytes)),
        _ => {}
    }
    ranks.barrier()?;
    let (ns, turns) = if drives { drive(&mut api, op, budget)? } else { (0.0, 0) };
    let their_turns = u64::from_le_bytes(ranks.trade(turns.to_le_bytes())?);
    if turns != 0 {
        check_driver(&mut api, ranks, op, shape, turns)?;
    }
    if their_turns != 0 {
        check_target(api.exposed()?, ranks, op, shape, their_turns)?;
    }
    // No row is printed, and none begins, before both ranks are content.
    ranks.barrier()?;
    api.close()?;
    Ok(ns / shape.batch as f64)
}

/// Returns the nanoseconds of a batch, and how many batches ran.
fn drive(api: &mut impl OneSided, op: Op, budget: Duration) -> Result<(f64, u64)> {
    match op {
        Op::Put => repeat(budget, |_| api.put()),
        Op::Get => repeat(budget, |_| api.get()),
        Op::PutSignal => repeat(budget, |turn| api.put_signal(turn + 1)),
        Op::Reduce => repeat(budget, |_| api.reduce()),
        Op::FetchAdd => repeat(budget, |_| api.fetch_add(1)),
        Op::CompareSwap => repeat(budget, |turn| api.compare_swap(turn, turn + 1)),
        Op::Memcpy => repeat(budget, |_| api.memcpy()),
        Op::Send | Op::Barrier | Op::Register | Op::FlagPingpong => bail!("{op} is not one-sided"),
    }
}

fn repeat(budget: Duration, mut turn: impl FnMut(u64) -> Result<()>) -> Result<(f64, u64)> {
    let mut done = 0;
    let ns = timing::median(budget, |turns| {
        timing::time(turns, || {
            done += 1;
            turn(done - 1)
        })
    })?;
    Ok((ns, done))
}

/// Checks what this rank's `turns` batches left in its own memory.
fn check_driver(
    api: &mut impl OneSided,
    ranks: &Ranks<'_>,
    op: Op,
    shape: Shape,
    turns: u64,
) -> Result<()> {
    match op {
        Op::Get => {
            let theirs = Pattern::of(ranks.other());
            api.local().try_for_each(|(offset, bytes)| theirs.check(offset, bytes))
        }
        Op::FetchAdd | Op::CompareSwap => api
            .local()
            .try_for_each(|(offset, old)| compare(offset, old, &(turns - 1).to_le_bytes())),
        Op::Memcpy => check_slots(api.exposed()?, shape, &Pattern::of(ranks.me())),
        _ => Ok(()),
    }
}

/// Checks what the other rank's `turns` batches left in this rank's exposed memory.
fn check_target(
    exposed: &SharedBytes,
    ranks: &Ranks<'_>,
    op: Op,
    shape: Shape,
    turns: u64,
) -> Result<()> {
    let (theirs, count) = (Pattern::of(ranks.other()), turns.to_le_bytes());
    let check_counts = |place: fn(Shape, usize) -> usize| {
        (0..shape.batch).map(|slot| place(shape, slot)).try_for_each(|offset| {
            compare(offset, &exposed.range(offset, count.len())?.to_vec(), &count)
        })
    };
    match op {
        Op::Put => check_slots(exposed, shape, &theirs),
        Op::PutSignal => check_slots(exposed, shape, &theirs).and(check_counts(Shape::signal)),
        Op::Reduce => check_slots(exposed, shape, &theirs.times(turns)),
        Op::FetchAdd | Op::CompareSwap => check_counts(Shape::data),
        _ => Ok(()),
    }
}

fn check_slots(memory: &SharedBytes, shape: Shape, expected: &Pattern) -> Result<()> {
    (0..shape.batch)
        .try_for_each(|slot| expected.check_shared(memory, shape.data(slot), shape.size))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use udma::Device;
    use udma::job::Job;

    use super::super::queue::Queue;
    use super::{Duration, OneSided, Op, Ranks, Result, Shape, SharedBytes, measure};

    /// Reports success and moves nothing.
    struct Lossy(Queue);

    macro_rules! lossy {
        ($($name:ident($($operand:ty),*)),*) => {$(
            fn $name(&mut self $(, _: $operand)*) -> Result<()> {
                Ok(())
            }
        )*};
    }

    impl OneSided for Lossy {
        fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self> {
            Queue::connect(ranks, shape).map(Self)
        }

        fn exposed(&self) -> Result<&SharedBytes> {
            self.0.exposed()
        }

        fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])> {
            self.0.local()
        }

        lossy!(put(), get(), put_signal(u64), reduce(), memcpy());
        lossy!(fetch_add(u64), compare_swap(u64, u64));
    }

    #[test]
    fn a_lost_operation_is_a_mismatch() {
        use Op::{CompareSwap, FetchAdd, Get, Memcpy, Put, PutSignal, Reduce};
        let device = Device::open("soft").unwrap();
        let mut ranks = Ranks { job: Arc::new(Job::solo().into()), device: &device, both: false };
        let shape = Shape::plain(8, 3);
        for op in [Put, Get, PutSignal, Reduce, FetchAdd, CompareSwap, Memcpy] {
            measure::<Queue>(&mut ranks, op, shape, Duration::ZERO).unwrap();
            let error = measure::<Lossy>(&mut ranks, op, shape, Duration::ZERO).unwrap_err();
            assert!(error.to_string().starts_with("data mismatch"), "{op}: {error}");
        }
    }
}
