//! What the ordering flags promise. In each round a slow request comes before a quick one, which
//! gives a device every reason to swap them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use crate::conformance::case::Case;
use crate::conformance::rig::{DEPTH, Rig};
use crate::conformance::shape::pattern;
use crate::conformance::stop::{Step, returned, same, same_bytes};
use crate::cq::Arrival;
use crate::queue::Patience;
use crate::sqe::{Flags, Order};
use crate::{Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("order/strong_write", strong_write),
    Case::check("order/strong_read", strong_read),
    Case::check("order/fence", fence),
    Case::check("order/notify", |rig| signal_follows_data(rig, true)),
    Case::check("order/flag", |rig| signal_follows_data(rig, false)),
    Case::check("order/completions", completions),
    Case::check("order/messages", messages),
];

const ROUNDS: u64 = 16;
/// Strong order, with no help from the other flags.
const STRONG: Flags = Flags { order: Order::Strong, ..Flags::RELAXED };

/// Runs `round` with a slow transfer's worth of new data each time.
fn rounds(rig: &mut Rig<'_>, round: impl Fn(&mut Rig<'_>, u64, &[u8]) -> Step) -> Step {
    (1..=ROUNDS).try_for_each(|number| {
        rig.trying = format!("round {number}");
        round(rig, number, &pattern(number, rig.slow_len()))
    })
}

/// A strong write lands on top of an earlier relaxed one.
fn strong_write(rig: &mut Rig<'_>) -> Step {
    rounds(rig, |rig, number, data| {
        let (remote, last, mut found) = (rig.remote, data.len() - 8, [0; 8]);
        let (slow, quick) = (rig.buffer(data)?, rig.buffer(&number.to_le_bytes())?);
        rig.queue.run_all([
            Work::put(slow, remote.at(0)).relaxed(),
            Work::put(quick, remote.at(last)).flags(STRONG),
        ])?;
        rig.queue.get(&mut found, remote.at(last))?;
        same_bytes("the word that both wrote", &found, &number.to_le_bytes())
    })
}

/// A strong read sees an earlier relaxed write.
fn strong_read(rig: &mut Rig<'_>) -> Step {
    rounds(rig, |rig, _, data| {
        let (remote, last) = (rig.remote, data.len() - 8);
        let (slow, quick) = (rig.buffer(data)?, rig.device.buffer(8)?);
        let mut buffers = rig.queue.run_all([
            Work::put(slow, remote.at(0)).relaxed(),
            Work::get(quick, remote.at(last)).flags(STRONG),
        ])?;
        same_bytes("what was read", &returned(buffers.pop())?, &data[last..])
    })
}

/// A fenced write leaves an earlier read alone, though both are relaxed.
fn fence(rig: &mut Rig<'_>) -> Step {
    rounds(rig, |rig, number, data| {
        let (remote, last) = (rig.remote, data.len() - 8);
        let (slow, quick) = (rig.device.buffer(data.len())?, rig.buffer(&number.to_le_bytes())?);
        rig.queue.put(data, remote.at(0))?;
        let buffers = rig.queue.run_all([
            Work::get(slow, remote.at(0)).relaxed(),
            Work::put(quick, remote.at(last)).flags(Flags { fence: true, ..Flags::RELAXED }),
        ])?;
        same_bytes("what was read", &returned(buffers.into_iter().next())?, data)
    })
}

/// A CPU that sees a notify word, or a strong write, sees the data before it too.
fn signal_follows_data(rig: &mut Rig<'_>, by_notify: bool) -> Step {
    rounds(rig, |rig, number, data| {
        let (remote, word) = (rig.remote, data.len());
        let (slow, quick) = (rig.buffer(data)?, rig.buffer(&number.to_le_bytes())?);
        rig.meet()?;
        let posted = rig.queue.post_all(match by_notify {
            true => vec![Work::put_signal(slow, remote.at(0), remote.at(word), number).relaxed()],
            false => vec![
                Work::put(slow, remote.at(0)).relaxed(),
                Work::put(quick, remote.at(word)).flags(STRONG),
            ],
        })?;
        let mut patience = Patience::new("the signal word", rig.config.timeout);
        while rig.segment.atomic::<AtomicU64>(word)?.load(Acquire) != number {
            if let Some(drowsy) = patience.pause()? {
                drowsy.nap();
            }
        }
        same_bytes("the data before the signal", &rig.segment.range(0, word)?.to_vec(), data)?;
        (0..posted).try_for_each(|id| rig.queue.ended(id, Status::Success).map(drop))
    })
}

/// Completions come in posting order, however the requests ran, and only once their data is there.
fn completions(rig: &mut Rig<'_>) -> Step {
    const COUNT: usize = 16;
    let (remote, data) = (rig.remote, pattern(8, rig.slow_len()));
    let len = |id: usize| if id.is_multiple_of(4) { data.len() } else { 8 };
    let mut buffers = rig.device.buffers(COUNT, data.len())?;
    rig.prepare(&data)?;
    for order in [Order::Relaxed, Order::None] {
        rig.trying = format!("order {order}");
        rig.queue.post_all(buffers.drain(..).enumerate().map(|(id, buffer)| {
            Work::get((buffer, 0..len(id)), remote.at(0)).flags(Flags { order, ..Flags::RELAXED })
        }))?;
        for id in 0..COUNT {
            let mut buffer = returned(rig.queue.ended(id as u64, Status::Success)?.buffer)?;
            same_bytes("what was read", &buffer[..len(id)], &data[..len(id)])?;
            buffer.fill(0);
            buffers.push(buffer);
        }
    }
    Ok(())
}

/// Messages in program order fill the receives in the order of both.
fn messages(rig: &mut Rig<'_>) -> Step {
    let slow = rig.limits.max_message.min(4096) as usize;
    rig.offer(DEPTH, slow)?;
    let sends = (0..).zip(rig.device.buffers(DEPTH, slow)?).map(|(imm, buffer)| {
        Work::send_imm((buffer, 0..if imm % 4 == 0 { slow } else { 1 }), &rig.peer, imm)
    });
    rig.queue.run_all(sends)?;
    (0..DEPTH as u64).try_for_each(|id| {
        same("what arrived", rig.queue.received(id, Status::Success)?.arrival, Arrival::SendImm(id))
    })
}
