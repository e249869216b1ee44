//! What is measured. Ids, addresses and lengths change or are hidden from the compiler, and each
//! figure includes its loop.

use std::hint::black_box;

use udma::sqe::{Op, Payload, Request, Sge, Signal};
use udma::{Buffer, QueuePair, RemoteSegment, Result, Work};

/// The entries in one round of a case.
pub const ROUND: usize = 256;
const BATCH: usize = 32;

pub struct Bench {
    pub pair: QueuePair,
    pub remote: RemoteSegment,
    /// The local side of raw requests.
    pub local: Sge,
    /// The local sides of safe requests, each put back under its id when it completes.
    pub buffers: Box<[Option<Buffer>; ROUND]>,
}

pub type Step = fn(&mut Bench) -> Result<()>;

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
        |Bench { pair, remote: $remote, local, .. }| {
            for $id in 0..ROUND as u64 {
                let ($addr, $local) = ($remote.addr() + 8 * $id, &[*local]);
                // SAFETY: the device touches no memory.
                unsafe { pair.post_raw($id, $request) }?;
            }
            Ok(())
        }
    };
}

macro_rules! safe {
    (|$remote:ident, $at:ident, $buffer:pat_param, $id:ident| $work:expr) => {
        |Bench { pair, remote: $remote, buffers, .. }| {
            for ($id, $buffer) in (0_u64..).zip(buffers.iter_mut()) {
                let $at = $remote.at(8 * $id as usize);
                pair.post($work.id($id))?;
            }
            Ok(())
        }
    };
}

#[inline(always)]
fn take(buffer: &mut Option<Buffer>) -> Buffer {
    buffer.take().expect("each buffer comes back")
}

const RAW_WRITE: Step =
    raw!(|remote, addr, local, id| Request::write(remote.target(), addr, Payload::Sges(local)));
const SAFE_WRITE: Step = safe!(|remote, at, buffer, id| Work::put(take(buffer), at));

fn raw_batch(Bench { pair, remote, local, .. }: &mut Bench) -> Result<()> {
    for first in (0..ROUND as u64).step_by(BATCH) {
        let (mut batch, target, base, local) =
            (pair.batch(), remote.target(), remote.addr(), [*local]);
        for id in first..first + BATCH as u64 {
            // SAFETY: the device touches no memory.
            unsafe {
                batch.post_raw(id, Request::write(target, base + 8 * id, Payload::Sges(&local)))
            }?;
        }
    }
    Ok(())
}

fn safe_batch(Bench { pair, remote, buffers, .. }: &mut Bench) -> Result<()> {
    for (first, buffers) in (0..).step_by(BATCH).zip(buffers.chunks_exact_mut(BATCH)) {
        let (mut batch, remote) = (pair.batch(), *remote);
        for (id, buffer) in (first..).zip(buffers) {
            batch.post(Work::put(take(buffer), remote.at(8 * id)).id(id as u64))?;
        }
    }
    Ok(())
}

/// Takes each completion's id and status.
fn raw_poll<const LIMIT: usize>(Bench { pair, .. }: &mut Bench) -> Result<()> {
    let (mut left, mut sum) = (ROUND, 0_u64);
    while left > 0 {
        left -= pair
            .poll(LIMIT, |done| sum += if done.status.is_success() { done.id } else { 1 << 32 })?;
    }
    assert_eq!(black_box(sum), (0..ROUND as u64).sum());
    Ok(())
}

/// Takes each completion's id and status, and puts its buffer away.
fn safe_poll<const LIMIT: usize>(Bench { pair, buffers, .. }: &mut Bench) -> Result<()> {
    let mut left = ROUND;
    while left > 0 {
        left -= pair.poll(LIMIT, |done| {
            assert!(done.status.is_success());
            if done.buffer.is_some() {
                buffers[done.id as usize % ROUND] = done.buffer;
            }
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
        safe!(|remote, at, _, id| Work::put(&id.to_le_bytes(), at)),
    ),
    posting(
        "write with notify",
        75.0,
        raw!(|remote, addr, local, id| {
            let notify = Signal { key: remote.target().key(), addr: addr + 8, value: id };
            Request::new(Op::WriteNotify { addr, notify }, remote.target(), Payload::Sges(local))
        }),
        safe!(|remote, at, buffer, id| Work::put_signal(
            take(buffer),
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
        safe!(|remote, at, buffer, id| Work::fetch_add(take(buffer), at, id)),
    ),
    posting(
        "compare and swap",
        75.0,
        raw!(|remote, addr, local, id| Request::new(
            Op::Cas { addr, compare: id.into(), swap: (id + 1).into() },
            remote.target(),
            Payload::Sges(&[Sge::new(local[0].addr, 8)])
        )),
        safe!(|remote, at, buffer, id| Work::compare_swap(take(buffer), at, id, id + 1)),
    ),
    polling::<1>("poll 1", 45.0),
    polling::<16>("poll 16", 20.0),
];
