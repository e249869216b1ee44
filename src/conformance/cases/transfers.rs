//! Reads and writes in every form, at every edge of size, and in each kind of memory.

use zerocopy::IntoBytes;

use crate::conformance::case::Case;
use crate::conformance::rig::{DEPTH, Rig, SEGMENT_BYTES};
use crate::conformance::shape::{LOCAL_BYTES, Shape, UNTOUCHED, pattern};
use crate::conformance::stop::{Step, Stop, needs, returned, same, same_bytes};
use crate::cq::Arrival;
use crate::sqe::{Opcode, Token};
use crate::{Access, Protection, Rights, Segment, Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("transfer/nop", |rig| rig.queue.run(Work::nop()).map(drop)),
    Case::check("transfer/write", |rig| every_write(rig, Opcode::Write)),
    Case::check("transfer/write_notify", |rig| every_write(rig, Opcode::WriteNotify)),
    Case::check("transfer/write_imm", |rig| every_write(rig, Opcode::WriteImm)),
    Case::check("transfer/write_atomic_add", write_atomic_add),
    Case::check("transfer/read", read),
    Case::check("transfer/any_slice", any_slice),
    Case::check("memory/in_place", in_place),
    Case::check("memory/tokens", tokens),
    Case::check("long/largest_transfer", largest),
];

/// What each signal word holds at first. Adding to it carries between its halves.
const WORD_BEFORE: u64 = 0x0123_4567_ffff_fff0;

fn every_write(rig: &mut Rig<'_>, opcode: Opcode) -> Step {
    writes(rig, opcode, &Shape::all(opcode, &rig.limits))
}

fn write_atomic_add(rig: &mut Rig<'_>) -> Step {
    needs(rig.limits.atomic_add, "write_atomic_add")?;
    let eid = rig.peer.target().eid();
    if eid.0 > u32::MAX.into() {
        return Err(Stop::NotApplicable(format!(
            "it carries 32 bits of an EID, too few for {eid}"
        )));
    }
    every_write(rig, Opcode::WriteAtomicAdd)
}

/// Writes each shape to a place of its own, and checks the data, the bytes between, and whatever
/// else `opcode` does.
pub(super) fn writes(rig: &mut Rig<'_>, opcode: Opcode, shapes: &[Shape]) -> Step {
    let (remote, peer, source) = (rig.remote, rig.peer.clone(), pattern(1, LOCAL_BYTES));
    let mut buffer = Some(rig.buffer(&source)?);
    let short = Access { rights: Rights::All, protection: Protection::Short };
    let (words, remote_words) = rig.expose(DEPTH * 8, short)?;
    let value = |index: usize| 0x8000_0001_0000_0100 + index as u64;

    for shapes in shapes.chunks(DEPTH) {
        let mut expected = vec![UNTOUCHED; SEGMENT_BYTES];
        words.write(0, [WORD_BEFORE; DEPTH].as_bytes())?;
        rig.prepare(&expected)?;
        if opcode == Opcode::WriteImm {
            rig.offer(shapes.len(), 8)?;
        }
        let mut ends = Vec::new();
        for (index, shape) in shapes.iter().enumerate() {
            rig.trying = shape.to_string();
            // Gaps of changing length bring every alignment.
            let offset = ends.last().map_or(0, |end| end + 8 + index % 8);
            let (local, to) = (shape.local(&source, &mut buffer), remote.at(offset));
            let (word, value) = (remote_words.at(index * 8), value(index));
            let back = rig.queue.run(match opcode {
                Opcode::WriteNotify => Work::put_signal(local, to, word, value),
                Opcode::WriteAtomicAdd => Work::put_add(local, to, word, value),
                Opcode::WriteImm => Work::put_imm(local, to, &peer, value),
                _ => Work::put(local, to),
            })?;
            buffer = buffer.or(back);
            expected[offset..][..shape.len()].copy_from_slice(&shape.gather(&source));
            ends.push(offset + shape.len());
        }

        rig.meet()?;
        let (found, mut start) = (rig.segment.to_vec(), 0);
        for (index, (shape, end)) in shapes.iter().zip(ends).enumerate() {
            rig.trying = shape.to_string();
            let span = start..end + 8;
            same_bytes("its place and the gaps", &found[span.clone()], &expected[span])?;
            start = end;
            let word = match opcode {
                Opcode::WriteNotify => value(index),
                Opcode::WriteAtomicAdd => WORD_BEFORE + value(index),
                _ => WORD_BEFORE,
            };
            same_bytes("its signal word", &words.range(index * 8, 8)?.to_vec(), word.as_bytes())?;
            if opcode == Opcode::WriteImm {
                let message = rig.queue.received(index as u64, Status::Success)?;
                same("what arrived", message.arrival, Arrival::WriteImm(value(index)))?;
                same("the length reported", message.len, shape.len())?;
                same_bytes("its receive", &returned(message.buffer)?, &[0; 8])?;
            }
        }
        rig.trying.clear();
        same_bytes("the segment", &found, &expected)?;
    }
    rig.queue.is_silent()
}

fn read(rig: &mut Rig<'_>) -> Step {
    let (remote, source) = (rig.remote, pattern(2, SEGMENT_BYTES));
    let mut buffer = rig.device.buffer(LOCAL_BYTES)?;
    rig.prepare(&source)?;
    for (index, shape) in Shape::all(Opcode::Read, &rig.limits).iter().enumerate() {
        // Every other read ends with the segment's last byte.
        let offset = if index % 2 == 0 { index * 3 } else { SEGMENT_BYTES - shape.len() };
        rig.trying = format!("{shape} from offset {offset}");
        let mut expected = vec![UNTOUCHED; LOCAL_BYTES];
        buffer.copy_from_slice(&expected);
        let get = Work::get((buffer, shape.parts.as_slice()), remote.at(offset));
        buffer = returned(rig.queue.run(get)?)?;
        shape.scatter(&source[offset..], &mut expected);
        same_bytes("the buffer", &buffer, &expected)?;
    }
    rig.trying.clear();
    rig.landed(&source)
}

/// The blocking calls, which split a transfer and copy unregistered memory as the device needs.
fn any_slice(rig: &mut Rig<'_>) -> Step {
    let len = (SEGMENT_BYTES as u64).min(rig.limits.max_transfer.saturating_mul(100)) as usize - 3;
    let (written, mut read) = (pattern(3, len), vec![0; len]);
    rig.queue.put(&written, rig.remote.at(0))?;
    rig.queue.get(&mut read, rig.remote.at(0))?;
    same_bytes("what was read back", &read, &written)?;
    rig.landed(&written)
}

/// Has the previous rank read all of `segment`, and then overwrite it.
fn exchange<M>(rig: &mut Rig<'_>, segment: &Segment<M>) -> Step {
    let (before, after) = (pattern(4, segment.len()), pattern(5, segment.len()));
    segment.write(0, &before)?;
    let remote = rig.peer.import(&rig.next_segment(segment)?)?;
    let mut read = vec![0; segment.len()];
    rig.queue.get(&mut read, remote.at(0))?;
    same_bytes("what was read", &read, &before)?;
    rig.queue.put(&after, remote.at(0))?;
    rig.meet()?;
    same_bytes("the segment", &segment.to_vec(), &after)
}

/// Memory from the allocator, which neither starts nor ends with a page.
fn in_place(rig: &mut Rig<'_>) -> Step {
    let segment = rig.device.register(vec![0_u8; 10_001], Rights::ReadWrite)?;
    exchange(rig, &segment)?;
    Ok(segment.release().map(drop)?)
}

fn tokens(rig: &mut Rig<'_>) -> Step {
    for protection in [Protection::Open, Protection::Chosen(Token(u32::MAX))] {
        rig.trying = format!("{protection:?}");
        let segment = rig.device.allocate(100, Access { rights: Rights::ReadWrite, protection })?;
        exchange(rig, &segment)?;
    }
    Ok(())
}

/// One write and one read of the most that the device takes, up to the 256 MiB of known hardware.
fn largest(rig: &mut Rig<'_>) -> Step {
    const STRIDE: usize = 1 << 20;
    let len = rig.limits.max_transfer.min(256 << 20) as usize;
    rig.trying = format!("{len} bytes");
    let (segment, remote) = rig.expose(len, Rights::ReadWrite)?;
    let mut buffer = rig.device.buffer(len)?;
    let piece = |index: usize| pattern(index as u64, STRIDE.min(len - index * STRIDE));
    let pieces = 0..len.div_ceil(STRIDE);

    for (index, place) in buffer.chunks_mut(STRIDE).enumerate() {
        place.copy_from_slice(&piece(index));
    }
    buffer = returned(rig.queue.run(Work::put(buffer, remote.at(0)))?)?;
    buffer.fill(0);
    buffer = returned(rig.queue.run(Work::get(buffer, remote.at(0)))?)?;
    rig.meet()?;
    for (index, read) in pieces.zip(buffer.chunks(STRIDE)) {
        let (written, expected) = (segment.range(index * STRIDE, read.len())?, piece(index));
        same_bytes(&format!("MiB {index} of the segment"), &written.to_vec(), &expected)?;
        same_bytes(&format!("MiB {index} of what was read"), read, &expected)?;
    }
    Ok(())
}
