//! Experiments on the points that the hardware's sources dispute or leave open.
//!
//! Whatever a device does here is an observation. A probe fails only if it cannot be carried out.

use std::time::Duration;

use half::{bf16, f16};

use super::bare::{Bare, DATA, Flaw, Story, request};
use super::case::Case;
use super::queue::Queue;
use super::rig::{DEPTH, Rig};
use super::shape::pattern;
use super::stop::{Step, Stop, has_status, needs, same_bytes};
use crate::sqe::{Element, Flags, JettyType, Op, Operator, Reduce, Request, Signal};
use crate::{Error, Rights, Status, Work};

pub(super) const ALL: &[Case] = &[
    Case::probe("probe/loopback", loopback),
    Case::probe("probe/entry_idx", entry_idx),
    Case::probe("probe/fence", fence),
    Case::probe("probe/reduce_overflow", reduce_overflow),
    Case::probe("probe/reduce_equal", reduce_equal),
    Case::probe("probe/spare_fields", spare_fields),
    Case::probe("probe/sq_owner", sq_owner),
    Case::probe("probe/alignment", alignment),
    Case::probe("probe/cq_doorbell", cq_doorbell),
];

const LAP: u32 = DEPTH as u32;

/// Whether a device reaches itself, whatever the number of ranks.
fn loopback(rig: &mut Rig<'_>) -> Step<String> {
    let segment = rig.device.allocate(DATA.len(), Rights::All)?;
    let attempt = |to_itself: bool| -> Step {
        let mut queue = Queue::new(rig.device, &rig.config)?;
        let mut other = Queue::new(rig.device, &rig.config)?;
        let peer = rig.device.connect(&if to_itself { &queue } else { &other }.address())?;
        segment.write(0, &[0; DATA.len()])?;
        queue.put(&DATA, peer.import(&segment.descriptor())?.at(0))?;
        same_bytes("the segment", &segment.to_vec(), &DATA)?;
        let buffer = rig.device.buffer(DATA.len())?;
        if to_itself { &mut queue } else { &mut other }.post_receive(0, buffer)?;
        queue.send(&DATA, &peer)?;
        if to_itself { queue } else { other }.received(0, Status::Success).map(drop)
    };
    let describe = |to_itself| match attempt(to_itself) {
        Ok(()) => Ok("works".into()),
        Err(Stop::Failed(why)) => Ok(format!("fails ({why})")),
        Err(other) => Err(other),
    };
    let (other, itself): (String, String) = (describe(false)?, describe(true)?);
    Ok(format!("to another queue of the device: {other}; to the same queue: {itself}"))
}

/// Which block a send CQE names. The driver takes any of the WQE's own, with or without its lap.
fn entry_idx(rig: &mut Rig<'_>) -> Step<String> {
    let (mut bare, timeout) = (Bare::new(rig.device)?, rig.config.timeout);
    bare.skip(LAP + 5, timeout)?;
    let (target, addr, first) = (rig.remote.target(), rig.remote.addr(), bare.pi());
    let notify = Signal { key: target.key(), addr: addr + 8, value: 1 };
    bare.post(request(Op::WriteNotify { addr, notify }, target), Flaw::None)?;
    let timed_out = Error::timed_out("a CQE", timeout);
    let head = bare.answer(timeout).ok_or(timed_out)?.head;
    has_status("the WQE", Status::from_codes(head.status(), head.substatus()), Status::Success)?;
    let index = head.entry_idx();
    let meaning = match u32::from(index).wrapping_sub(first.0) % LAP {
        0 => "its first block",
        1 => "its last block",
        2 => "the block after it, which the driver would misread",
        _ => "none of its blocks, which the driver would misread",
    };
    let width = if u32::from(index) < LAP { "within the ring" } else { "counted across laps" };
    let (first, last) = (first.0 as u16, (first + 1).0 as u16);
    Ok(format!(
        "a WQE in blocks {first} and {last} of a ring of {LAP} gave {index}: {meaning}, {width}"
    ))
}

/// Whether the fence flag holds a write back until earlier writes are done.
fn fence(rig: &mut Rig<'_>) -> Step<String> {
    const ROUNDS: usize = 32;
    let (len, remote) = (rig.slow_len(), rig.remote);
    let (mut long, mut short) = (rig.buffer(&pattern(1, len))?, rig.buffer(&DATA)?);
    let mut overtakes = [0; 2];
    for fence in [false, true].repeat(ROUNDS) {
        let buffers = rig.queue.run_all([
            Work::put(long, remote.at(0)).relaxed(),
            Work::put(short, remote.at(len - 8)).flags(Flags { fence, ..Flags::RELAXED }),
        ])?;
        [long, short] = buffers.try_into().map_err(|_| Stop::Failed("a buffer was lost".into()))?;
        let mut last = [0; 8];
        rig.queue.get(&mut last, remote.at(len - 8))?;
        overtakes[usize::from(fence)] += usize::from(last != DATA);
    }
    let verdict = match overtakes {
        [0, 0] => "undecided, as nothing was reordered",
        [_, 0] => "fence seems to cover writes",
        _ => "fence does not cover writes",
    };
    let [unfenced, fenced] = overtakes;
    Ok(format!(
        "{verdict}: a relaxed write overtook an earlier one {fenced} times in {ROUNDS} with the flag, and {unfenced} without"
    ))
}

/// What a reduce leaves of `before` and `operand`, or else how it failed.
fn reduced<const N: usize>(
    rig: &mut Rig<'_>,
    reduce: Reduce,
    [before, operand]: [[u8; N]; 2],
) -> Step<Result<[u8; N], Status>> {
    let (mut after, at) = ([0; N], rig.remote.at(0));
    rig.queue.put(&before, at)?;
    let work = Work::put(rig.buffer(&operand)?, at).reduce(reduce);
    rig.queue.post(work)?;
    match rig.queue.wait(rig.config.timeout)?.status {
        Status::Success => Ok(rig.queue.get(&mut after, at).map(|()| Ok(after))?),
        status => Ok(Err(status)),
    }
}

/// What sums do at the end of their range.
fn reduce_overflow(rig: &mut Rig<'_>) -> Step<String> {
    needs(rig.limits.reduce, "reduce")?;
    let doubled = [
        (Element::I16, i16::MAX.cast_unsigned()),
        (Element::U16, u16::MAX),
        (Element::F16, f16::MAX.to_bits()),
        (Element::Bf16, bf16::MAX.to_bits()),
        (Element::Bf16Sat, bf16::MAX.to_bits()),
    ];
    let seen = doubled.into_iter().map(|(element, max)| {
        let reduce = Reduce { element, operator: Operator::Add };
        Ok(match reduced(rig, reduce, [max.to_le_bytes(); 2])?.map(u16::from_le_bytes) {
            Ok(sum) if sum == max => format!("{element} saturates"),
            Ok(sum) => format!("{element} gives {sum:#06x}"),
            Err(status) => format!("{element} fails with {}", status.name()),
        })
    });
    Ok(format!("twice the largest value: {}", seen.collect::<Step<Vec<_>>>()?.join(", ")))
}

/// What the operator that no source defines computes.
fn reduce_equal(rig: &mut Rig<'_>) -> Step<String> {
    needs(rig.limits.reduce, "reduce")?;
    let reduce = Reduce { element: Element::U8, operator: Operator::Equal };
    let [before, operand] = [[5, 5, 9, 0], [5, 7, 3, 0]];
    Ok(match reduced(rig, reduce, [before, operand])? {
        Ok(after) => format!("{operand:?} into {before:?} gave {after:?}"),
        Err(status) => format!("refused with {}", status.name()),
    })
}

/// Runs a request that should leave [`DATA`] at `offset` in the peer's zeroed memory, and says what
/// came of it. `make` is given the address of that memory, which is aligned to a block.
fn effect(
    rig: &mut Rig<'_>,
    mut bare: Bare,
    (flaw, offset): (Flaw, usize),
    make: impl FnOnce(u64) -> Request<'static>,
) -> Step<String> {
    let mut after = [0; 32];
    rig.queue.put(&after, rig.remote.at(0))?;
    let status = bare.run(make(rig.remote.addr()), flaw, rig.config.timeout)?;
    drop(bare);
    rig.queue.get(&mut after, rig.remote.at(0))?;
    Ok(match (status, after.windows(DATA.len()).position(|bytes| bytes == DATA)) {
        (None, None) => "never ran".into(),
        (None, Some(_)) => "ran, but gave no CQE".into(),
        (Some(Status::Success), Some(at)) if at == offset => "worked".into(),
        (Some(Status::Success), Some(at)) => format!("landed at offset {at}, not {offset}"),
        (Some(Status::Success), None) => format!("succeeded, but left {after:02x?}"),
        (Some(status), _) => format!("refused with {}", status.name()),
    })
}

/// Whether a device minds the fields that the vendor's drivers fill in differently.
fn spare_fields(rig: &mut Rig<'_>) -> Step<String> {
    let target = rig.remote.target();
    let variants = [
        ("a hint", target.with_hint(1), Flaw::None),
        ("jetty_type jfr", target.with_jetty_type(JettyType::Jfr), Flaw::None),
        ("bb_idx in the ring", target, Flaw::BbIdx),
        ("a local token id", target, Flaw::SgeToken),
    ];
    let seen = variants.into_iter().map(|(what, target, flaw)| {
        let write = |addr| request(Op::Write { addr }, target);
        Ok(format!("{what} {}", effect(rig, Bare::new(rig.device)?, (flaw, 0), write)?))
    });
    Ok(format!("a write with {}", seen.collect::<Step<Vec<_>>>()?.join("; with ")))
}

/// Whether a device heeds a WQE's owner bit, or only the doorbell.
fn sq_owner(rig: &mut Rig<'_>) -> Step<String> {
    let target = rig.remote.target();
    let mut on_lap = |lap: u32| {
        let mut bare = Bare::new(rig.device)?;
        bare.skip(lap * LAP, rig.config.timeout)?;
        effect(rig, bare, (Flaw::Owner, 0), |addr| request(Op::Write { addr }, target))
    };
    let (first, second) = (on_lap(0)?, on_lap(1)?);
    Ok(format!("a write with the wrong bit {first} on the first lap, and {second} on the second"))
}

/// What a device does with the odd addresses that the driver refuses.
fn alignment(rig: &mut Rig<'_>) -> Step<String> {
    let (target, addr, limits) = (rig.remote.target(), rig.remote.addr(), rig.limits);
    let value = u64::from_le_bytes(DATA);
    let notify = Signal { key: target.key(), addr, value };
    let sum = Reduce { element: Element::U32, operator: Operator::Add };
    let (faa, cas) =
        (Op::Faa { addr, add: value }, Op::Cas { addr, compare: 0, swap: value.into() });
    let odd = (Flaw::OddRemote, 1);
    let variants = [
        ("notify", true, Op::WriteNotify { addr: addr + 64, notify }, None, (Flaw::OddSecond, 1)),
        ("faa", limits.faa, faa, None, odd),
        ("faa's result", limits.faa, faa, None, (Flaw::OddSecond, 0)),
        ("cas", limits.cas, cas, None, odd),
        ("reduce", limits.reduce, Op::Write { addr }, Some(sum), odd),
    ];
    let seen =
        variants.into_iter().filter(|variant| variant.1).map(|(what, _, op, reduce, flaw)| {
            let make = |_| Request { reduce, ..request(op, target) };
            Ok(format!("{what} {}", effect(rig, Bare::new(rig.device)?, flaw, make)?))
        });
    Ok(format!("at an odd address: {}", seen.collect::<Step<Vec<_>>>()?.join("; ")))
}

/// How many bits of a CQ's consumer index a device reads. It can only use the index to tell that
/// the ring is full, so a bit counts if flipping it changes when the CQEs stop.
fn cq_doorbell(rig: &mut Rig<'_>) -> Step<String> {
    let stale = cqes_despite(rig, Story { is_stale: true, flipped: 0 })?;
    if stale == 2 * LAP {
        return Ok("the device wrote two laps past a stale index, so its width is moot".into());
    }
    let mut heeds = |flipped| -> Step<bool> {
        Ok(cqes_despite(rig, Story { is_stale: false, flipped })? != 2 * LAP
            || cqes_despite(rig, Story { is_stale: true, flipped })? != stale)
    };
    let width = if heeds(3 << 22)? {
        "more than 22 bits"
    } else if heeds(1 << 21)? {
        "22 bits"
    } else {
        "fewer than 22 bits"
    };
    Ok(format!(
        "the device reads {width}; a stale index stopped a ring of {LAP} after {stale} CQEs"
    ))
}

/// How many NOPs of two laps complete, one at a time, while the device is told `story`.
fn cqes_despite(rig: &mut Rig<'_>, story: Story) -> Step<u32> {
    const MOMENT: Duration = Duration::from_millis(20);
    let mut bare = Bare::new(rig.device)?;
    bare.tell(story);
    for done in 0..2 * LAP {
        if bare.run(Request::nop(), Flaw::None, MOMENT)?.is_none() {
            // A device that is only slow gets to this queue while it serves another for a while.
            (0..16).try_for_each(|_| rig.queue.run(Work::nop()).map(drop))?;
            if bare.answer(MOMENT).is_none() {
                return Ok(done);
            }
        }
    }
    Ok(2 * LAP)
}
