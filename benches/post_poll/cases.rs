//! What is measured. Ids, addresses and lengths change or are hidden from the compiler, and each
//! figure includes its loop.

use std::hint::black_box;
use std::mem::ManuallyDrop;

use udma::sqe::{Op, Payload, Request, Sge, Signal};
use udma::{Buffer, QueuePair, RemoteSegment, Result, Work};

/// The entries in one round of a case.
pub const ROUND: usize = 256;
const BATCH: usize = 32;

pub struct Pool {
    pub buffers: Vec<Buffer>,
    /// Where completions leave their buffers. The id of a safe request is its offset.
    pub shelf: [ManuallyDrop<Option<Buffer>>; ROUND],
}

impl Pool {
    pub fn restock(&mut self) {
        self.buffers.extend(self.shelf.iter_mut().filter_map(|place| place.take()));
    }
}

/// Posts or polls a round. Raw requests name the first buffer; safe ones take a buffer each.
pub type Step = fn(&mut QueuePair, &RemoteSegment, &mut Pool) -> Result<()>;

pub struct Case {
    pub name: &'static str,
    /// The most instructions that the raw level may take for an entry.
    pub target: f64,
    /// Whether polling is measured. Otherwise posting is.
    pub polls: bool,
    /// The raw level's posts and polls, then the safe level's.
    pub levels: [[Step; 2]; 2],
}

macro_rules! raw {
    (|$remote:ident, $addr:ident, $local:ident, $id:ident| $request:expr) => {
        |pair, $remote, Pool { buffers, .. }| {
            let $local = &[buffers[0].sge()];
            for $id in 0..ROUND as u64 {
                let $addr = $remote.addr() + 8 * $id;
                // SAFETY: the device touches no memory.
                unsafe { pair.post_raw($id, $request) }?;
            }
            Ok(())
        }
    };
}

macro_rules! safe {
    (|$remote:ident, $at:ident, $buffer:pat_param, $id:ident| $work:expr) => {
        |pair, $remote, Pool { buffers, .. }| {
            for ($id, $buffer) in (0_u64..).zip(buffers.drain(..)) {
                let $at = $remote.at(8 * $id as usize);
                pair.post($work.id(8 * $id))?;
            }
            Ok(())
        }
    };
}

const RAW_WRITE: Step =
    raw!(|remote, addr, local, id| Request::write(remote.target(), addr, Payload::Sges(local)));
const SAFE_WRITE: Step = safe!(|remote, at, buffer, id| Work::put(buffer, at));

fn safe_inline(pair: &mut QueuePair, remote: &RemoteSegment, _: &mut Pool) -> Result<()> {
    for id in 0..ROUND {
        pair.post(Work::put(&id.to_le_bytes(), remote.at(8 * id)).id(8 * id as u64))?;
    }
    Ok(())
}

fn raw_batch(
    pair: &mut QueuePair,
    remote: &RemoteSegment,
    Pool { buffers, .. }: &mut Pool,
) -> Result<()> {
    let (target, mut addr, local) = (remote.target(), remote.addr(), [buffers[0].sge()]);
    for _ in 0..ROUND / BATCH {
        let mut batch = pair.batch();
        for id in 0..BATCH as u64 {
            // SAFETY: the device touches no memory.
            unsafe { batch.post_raw(id, Request::write(target, addr, Payload::Sges(&local))) }?;
            addr += 8;
        }
    }
    Ok(())
}

fn safe_batch(
    pair: &mut QueuePair,
    remote: &RemoteSegment,
    Pool { buffers, .. }: &mut Pool,
) -> Result<()> {
    let mut offset = 0;
    while !buffers.is_empty() {
        let mut batch = pair.batch();
        // With a destructor it would live in memory, and its stores would count as the driver's.
        let mut taken = ManuallyDrop::new(buffers.drain(buffers.len() - BATCH..));
        for buffer in &mut *taken {
            batch.post(Work::put(buffer, remote.at(offset)).id(offset as u64))?;
            offset += 8;
        }
    }
    Ok(())
}

/// Takes each completion's id and status.
fn raw_poll<const LIMIT: usize>(
    pair: &mut QueuePair,
    _: &RemoteSegment,
    _: &mut Pool,
) -> Result<()> {
    let (mut left, mut sum) = (ROUND, 0_u64);
    while left > 0 {
        left -= pair
            .poll(LIMIT, |done| sum += if done.status.is_success() { done.id } else { 1 << 32 })?;
    }
    assert!(black_box(sum) < 1 << 32);
    Ok(())
}

/// Takes each completion's status, and puts its buffer away with no more work than a store.
fn safe_poll<const LIMIT: usize>(
    pair: &mut QueuePair,
    _: &RemoteSegment,
    Pool { shelf, .. }: &mut Pool,
) -> Result<()> {
    let mut left = ROUND;
    while left > 0 {
        left -= pair.poll(LIMIT, |done| {
            assert!(done.status.is_success());
            shelf[done.id as usize / 8 % ROUND] = ManuallyDrop::new(done.buffer);
        })?;
    }
    Ok(())
}

const fn posting(name: &'static str, target: f64, raw: Step, safe: Step) -> Case {
    Case { name, target, polls: false, levels: [[raw, raw_poll::<16>], [safe, safe_poll::<16>]] }
}

const fn polling<const LIMIT: usize>(name: &'static str, target: f64) -> Case {
    Case {
        name,
        target,
        polls: true,
        levels: [[RAW_WRITE, raw_poll::<LIMIT>], [SAFE_WRITE, safe_poll::<LIMIT>]],
    }
}

pub const CASES: [Case; 8] = [
    posting("write, own doorbell", 55.0, RAW_WRITE, SAFE_WRITE),
    posting("write, batch of 32", 35.0, raw_batch, safe_batch),
    posting(
        "write, 8 B inline",
        75.0,
        raw!(|remote, addr, _local, id| Request::write(
            remote.target(),
            addr,
            Payload::Inline(&id.to_le_bytes())
        )),
        safe_inline,
    ),
    posting(
        "write with notify",
        75.0,
        raw!(|remote, addr, local, id| {
            let notify = Signal { key: remote.target().key(), addr: addr + 8, value: id };
            Request::new(Op::WriteNotify { addr, notify }, remote.target(), Payload::Sges(local))
        }),
        safe!(|remote, at, buffer, id| Work::put_signal(
            buffer,
            at,
            remote.at(8 * id as usize + 8),
            id
        )),
    ),
    posting(
        "fetch and add",
        75.0,
        raw!(|remote, addr, local, id| Request::new(
            Op::Faa { addr, add: id },
            remote.target(),
            Payload::Sges(&[Sge::new(local[0].addr, 8)])
        )),
        safe!(|remote, at, buffer, id| Work::fetch_add(buffer, at, id)),
    ),
    posting(
        "compare and swap",
        75.0,
        raw!(|remote, addr, local, id| Request::new(
            Op::Cas { addr, compare: id.into(), swap: (id + 1).into() },
            remote.target(),
            Payload::Sges(&[Sge::new(local[0].addr, 8)])
        )),
        safe!(|remote, at, buffer, id| Work::compare_swap(buffer, at, id, id + 1)),
    ),
    polling::<1>("poll 1", 45.0),
    polling::<16>("poll 16", 20.0),
];
