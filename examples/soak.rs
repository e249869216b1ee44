//! Long runs that check every result: `cargo run --release --example soak -- --help`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use fastrand::Rng;
use udma::device::soft::Fault;
use udma::queue::State;
use udma::{
    Completion, Device, Peer, QueueConfig, QueuePair, RemoteSegment, Rights, SharedBytes, Status,
    Work,
};
use zerocopy::IntoBytes;

/// Long runs that check every result.
#[derive(Parser)]
enum Soak {
    /// Puts numbers through one queue, and checks each one's completion and landing.
    Stream {
        /// By default, enough to wrap every 32-bit counter.
        #[arg(long, default_value_t = (1 << 32) + (1 << 20))]
        operations: u64,
        #[arg(long, default_value = "soft")]
        device: String,
    },
    /// Runs random operations on `soft:strict`, with injected faults, against a model.
    Mixed {
        #[arg(long, default_value = "10m")]
        duration: humantime::Duration,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
}

/// A bound that only a hang reaches.
const HANG: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let start = Instant::now();
    match Soak::parse() {
        Soak::Stream { operations, device } => stream(operations, &device)?,
        Soak::Mixed { duration, seed } => mixed(duration.into(), seed)?,
    }
    println!("no wrong result in {:.0?}", start.elapsed());
    Ok(())
}

/// Two devices, of which the near one posts.
struct Link {
    near: Device,
    far: Device,
    pair: QueuePair,
    receiver: QueuePair,
    peer: Peer,
}

impl Link {
    fn open(name: &str) -> Result<Self> {
        let (near, far) = (Device::open(name)?, Device::open(name)?);
        let pair = near.queue_pair(&QueueConfig::default())?;
        let receiver = far.queue_pair(&QueueConfig::default())?;
        Ok(Self { peer: near.connect(&receiver.address())?, near, far, pair, receiver })
    }
}

fn stream(operations: u64, device: &str) -> Result<()> {
    // Odd, so that batches fall everywhere in the rings.
    const BATCH: usize = 201;
    let mut link = Link::open(device)?;
    let segment = link.far.allocate(8 * BATCH, Rights::ReadWrite)?;
    let remote = link.peer.import(&segment.descriptor())?;
    let (mut landed, mut verified) = ([0_u64; BATCH], 0);
    while verified < operations {
        let numbers = verified + 1..verified + 1 + (operations - verified).min(BATCH as u64);
        let mut batch = link.pair.batch();
        for (slot, number) in numbers.clone().enumerate() {
            let bytes = number.to_ne_bytes();
            let put = Work::put(&bytes, remote.at(8 * slot)).id(number);
            batch.post(put).map_err(udma::Error::from)?;
        }
        batch.ring();

        let (mut next, mut is_right) = (numbers.start, true);
        while next < numbers.end {
            let mut check = |end: Completion| {
                is_right &= end.id == next && end.status.is_success();
                next += 1;
            };
            if link.pair.poll(BATCH, &mut check)? == 0 {
                check(link.pair.wait(HANG)?);
            }
        }
        ensure!(is_right && next == numbers.end, "wrong completions for {numbers:?}");
        segment.read(0, landed.as_mut_bytes())?;
        ensure!(numbers.clone().zip(landed).all(|(a, b)| a == b), "wrong data for {numbers:?}");
        verified = numbers.end - 1;
    }
    println!("{verified} operations verified");
    Ok(())
}

/// The most operations at once. Each has a slot of its own, so that its effect can be told apart.
const SLOTS: usize = 48;
const SLOT: usize = 2048;

/// What an operation must do if it succeeds.
#[derive(Default)]
struct Expected {
    /// Its slot, before and after.
    before: Vec<u8>,
    after: Vec<u8>,
    /// The first bytes of its buffer.
    fetched: Vec<u8>,
    message: Option<Vec<u8>>,
}

impl Expected {
    fn check(&self, end: &Completion, slot: &[u8], message: Option<&Vec<u8>>) -> Result<()> {
        let is_right = match end.status {
            Status::Success => {
                let buffer = end.buffer.as_deref().unwrap_or_default();
                slot == self.after
                    && message == self.message.as_ref()
                    && buffer.starts_with(&self.fetched)
            }
            // It may have run in whole, in part or not at all.
            Status::Flushed | Status::AckTimeout => {
                let mut bytes = slot.iter().zip(self.before.iter().zip(&self.after));
                bytes.all(|(now, (old, new))| now == old || now == new)
                    && (message.is_none() || message == self.message.as_ref())
            }
            _ => slot == self.before && message.is_none(),
        };
        ensure!(is_right && end.buffer.is_some(), "a wrong result after {end:?}");
        Ok(())
    }
}

/// Posts a random operation on a slot.
fn post(
    link: &mut Link,
    rng: &mut Rng,
    (memory, remote): (&SharedBytes, &RemoteSegment),
    slot: usize,
) -> Result<Expected> {
    let before = memory.range(slot * SLOT, SLOT)?.to_vec();
    let (at, signal) = (remote.at(slot * SLOT), remote.at(slot * SLOT + SLOT - 8));
    let (old, value) = (u64::from_le_bytes(before[..8].try_into()?), rng.u64(..));
    let most = if rng.bool() { 16 } else { SLOT - 8 };
    let (len, mut buffer) = (rng.usize(1..=most), link.near.buffer(SLOT)?);
    rng.fill(&mut buffer);
    let mut expected = Expected { after: before.clone(), before, ..Expected::default() };
    let work = match rng.u8(..6) {
        0 => {
            expected.after[..len].copy_from_slice(&buffer[..len]);
            Work::put((buffer, 0..len), at)
        }
        1 => {
            expected.after[..len].copy_from_slice(&buffer[..len]);
            expected.after[SLOT - 8..].copy_from_slice(&value.to_le_bytes());
            Work::put_signal((buffer, 0..len), at, signal, value)
        }
        2 => {
            expected.fetched = expected.before[..len].into();
            Work::get((buffer, 0..len), at)
        }
        3 => {
            expected.fetched = old.to_le_bytes().into();
            expected.after[..8].copy_from_slice(&old.wrapping_add(value).to_le_bytes());
            Work::fetch_add(buffer, at, value)
        }
        4 => {
            let (compare, new) = if rng.bool() { (old, value) } else { (!old, old) };
            expected.fetched = old.to_le_bytes().into();
            expected.after[..8].copy_from_slice(&new.to_le_bytes());
            Work::compare_swap(buffer, at, compare, value)
        }
        _ => {
            expected.message = Some(buffer[..len].into());
            Work::send_imm((buffer, 0..len), &link.peer, slot as u64)
        }
    };
    let work = if rng.bool() { work.relaxed() } else { work };
    link.pair.post(work.id(slot as u64)).map_err(udma::Error::from)?;
    Ok(expected)
}

/// Takes the messages that have come, by slot, and offers their buffers again.
fn messages(receiver: &mut QueuePair) -> Result<BTreeMap<u64, Vec<u8>>> {
    let mut all = BTreeMap::new();
    while let Some(message) = receiver.poll_message()? {
        let message = message.ok()?;
        let (udma::cq::Arrival::SendImm(slot), Some(buffer)) = (message.arrival, message.buffer)
        else {
            bail!("a message that nobody sent");
        };
        ensure!(all.insert(slot, buffer[..message.len].into()).is_none(), "a message came twice");
        receiver.post_receive(0, buffer).map_err(udma::Error::from)?;
    }
    Ok(all)
}

fn mixed(duration: Duration, seed: u64) -> Result<()> {
    let mut link = Link::open(&format!("soft:strict,seed={seed}"))?;
    let controls = link.near.controls().context("not a software device")?.clone();
    let allocated = link.far.allocate(SLOTS * SLOT, Rights::All)?;
    let in_place = link.far.register(vec![0_u64; SLOTS * SLOT / 8], Rights::All);
    let in_place = in_place.map_err(udma::Error::from)?;
    let memories: [(&SharedBytes, _); 2] = [
        (&allocated, &link.peer.import(&allocated.descriptor())?),
        (&in_place, &link.peer.import(&in_place.descriptor())?),
    ];
    for buffer in link.far.buffers(SLOTS, SLOT)? {
        link.receiver.post_receive(0, buffer).map_err(udma::Error::from)?;
    }

    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
    let (mut faults, mut ends) = (0_u64, BTreeMap::<_, u64>::new());
    while start.elapsed() < duration {
        let (count, memory) = (rng.usize(1..=SLOTS), memories[rng.usize(..2)]);
        let fault = match rng.u8(..12) {
            0 => Some(Fault::Cut),
            1 => Some(Fault::Stall(Duration::from_millis(rng.u64(..20)))),
            2 | 3 => rng.choice(&Status::DEFINED[1..]).copied().map(Fault::Fail),
            _ => None,
        };
        if let Some(fault) = fault {
            controls.inject(fault, rng.u64(..count as u64))?;
            faults += 1;
        }
        let posted = (0..count).map(|slot| post(&mut link, &mut rng, memory, slot));
        let posted = posted.collect::<Result<Vec<_>>>()?;
        let round = (0..count).map(|_| link.pair.wait(HANG)).collect::<Result<Vec<_>, _>>()?;
        let mut arrived = messages(&mut link.receiver)?;
        for ((slot, expected), end) in (0..).zip(posted).zip(&round) {
            ensure!(end.id == slot, "{end:?} came in place of {slot}");
            let now = memory.0.range(slot as usize * SLOT, SLOT)?.to_vec();
            expected.check(end, &now, arrived.remove(&slot).as_ref())?;
            *ends.entry(end.status.name()).or_default() += 1;
        }
        let failure = round.iter().map(|end| end.status).find(|status| !status.is_success());
        let injected = match fault {
            Some(Fault::Cut) => Some(Status::AckTimeout),
            Some(Fault::Fail(status)) => Some(status),
            _ => None,
        };
        ensure!(failure == injected && arrived.is_empty(), "{fault:?} led to {failure:?}");
        controls.set_port(link.near.info().id, link.near.info().eid, true)?;
        if link.pair.state() != State::Ready {
            link.pair.recover()?;
        }
    }
    println!("{} operations verified, with {faults} faults: {ends:?}", ends.values().sum::<u64>());
    Ok(())
}
