//! Sends in every form, and the receives that they fill.

use crate::conformance::case::Case;
use crate::conformance::rig::{DEPTH, Rig};
use crate::conformance::shape::{LOCAL_BYTES, Shape, UNTOUCHED, pattern};
use crate::conformance::stop::{Step, needs, returned, same, same_bytes};
use crate::cq::Arrival;
use crate::sqe::{Opcode, Sge};
use crate::{Rights, Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("message/send", |rig| every_send(rig, Opcode::Send)),
    Case::check("message/send_imm", |rig| every_send(rig, Opcode::SendImm)),
    Case::check("message/send_inv", send_inv),
    Case::check("message/scatter", scatter),
];

fn every_send(rig: &mut Rig<'_>, opcode: Opcode) -> Step {
    sends(rig, opcode, &Shape::all(opcode, &rig.limits))
}

/// Sends each shape into a receive that the longest just fits, and checks all that is reported.
pub(super) fn sends(rig: &mut Rig<'_>, opcode: Opcode, shapes: &[Shape]) -> Step {
    let (peer, source) = (rig.peer.clone(), pattern(6, LOCAL_BYTES));
    let mut buffer = Some(rig.buffer(&source)?);
    let imm = |id| 0xfedc_ba98_7654_3200 + id;

    for shapes in shapes.chunks(DEPTH) {
        let blank = vec![UNTOUCHED; shapes.iter().map(Shape::len).fold(1, usize::max)];
        for (id, mut room) in (0..).zip(rig.device.buffers(shapes.len(), blank.len())?) {
            room.copy_from_slice(&blank);
            rig.queue.post_receive(id, room)?;
        }
        rig.meet()?;
        for (id, shape) in (0..).zip(shapes) {
            rig.trying = shape.to_string();
            let local = shape.local(&source, &mut buffer);
            let back = rig.queue.run(match opcode {
                Opcode::SendImm => Work::send_imm(local, &peer, imm(id)),
                _ => Work::send(local, &peer),
            })?;
            buffer = buffer.or(back);
        }
        for (id, shape) in (0..).zip(shapes) {
            rig.trying = shape.to_string();
            let message = rig.queue.received(id, Status::Success)?;
            let arrival =
                if opcode == Opcode::SendImm { Arrival::SendImm(imm(id)) } else { Arrival::Send };
            same("what arrived", message.arrival, arrival)?;
            same("the length reported", message.len, shape.len())?;
            same("the sender's port", message.sender_eid, rig.sender.eid)?;
            same("the sender's queue", message.sender_queue, rig.sender.id)?;
            let expected = [&shape.gather(&source), &blank[shape.len()..]].concat();
            same_bytes("the receive", &returned(message.buffer)?, &expected)?;
        }
    }
    rig.trying.clear();
    rig.queue.is_silent()
}

fn send_inv(rig: &mut Rig<'_>) -> Step {
    let (segment, remote) = rig.expose(8, Rights::ReadWrite)?;
    rig.queue.put(b"in time.", remote.at(0))?;
    rig.offer(1, 8)?;
    let message = rig.buffer(b"withdraw")?;
    rig.queue.run(Work::send_invalidate(message, &rig.peer, &remote))?;
    let message = rig.queue.received(0, Status::Success)?;
    same("what arrived", message.arrival, Arrival::SendInv(segment.descriptor().key()))?;
    same_bytes("the receive", &returned(message.buffer)?, b"withdraw")?;
    rig.meet()?;

    rig.trying = "a write to the invalidated segment".into();
    let late = Work::put(rig.buffer(b"too late")?, remote.at(0));
    rig.queue.run_to(late, Status::RemoteAccessAbort)?;
    rig.meet()?;
    same_bytes("the segment", &segment.to_vec(), b"in time.")
}

/// Receives of several SGEs, each with a message that fits a CQE and one that fills it.
fn scatter(rig: &mut Rig<'_>) -> Step {
    const STRIDE: usize = 1024;
    let most = usize::from(rig.info.max_receive_sges.get()).min(16);
    needs(most > 1, "receives of more than one SGE")?;
    let mut expected = vec![UNTOUCHED; 2 * most * STRIDE];
    rig.prepare(&expected)?;

    let mut messages = Vec::new();
    for (id, count) in (2..=most).flat_map(|count| [count; 2]).enumerate() {
        let shape = Shape::several(id * STRIDE, count);
        let place = |part: &std::ops::Range<usize>| {
            Sge::new(rig.segment.addr() + part.start as u64, part.len() as u32)
        };
        let sges: Vec<_> = shape.parts.iter().map(place).collect();
        #[expect(unsafe_code, reason = "a safe receive has one SGE")]
        // SAFETY: the SGEs lie in the rig's segment, which is registered, is only seen as
        // `SharedBytes`, and is dropped after the queue.
        unsafe { rig.queue.post_receive_raw(id as u64, &sges) }?;
        let len = if id % 2 == 0 { shape.len().min(20) - 1 } else { shape.len() };
        let message = pattern(id as u64, len.min(rig.limits.max_message as usize));
        shape.scatter(&message, &mut expected);
        messages.push(message);
    }
    rig.meet()?;
    messages.iter().try_for_each(|message| rig.queue.send(message, &rig.peer))?;
    for (id, message) in (0..).zip(&messages) {
        same("the length reported", rig.queue.received(id, Status::Success)?.len, message.len())?;
    }
    rig.landed(&expected)
}
