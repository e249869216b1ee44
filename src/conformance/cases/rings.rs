//! The edges of rings: their ends, their depths, and the widths of their indices.

use zerocopy::IntoBytes;

use super::messages::sends;
use super::transfers::writes;
use crate::conformance::case::Case;
use crate::conformance::queue::Queue;
use crate::conformance::rig::{DEPTH, Rig};
use crate::conformance::shape::{Shape, pattern};
use crate::conformance::stop::{Step, has_status, needs, same};
use crate::cq::Arrival;
use crate::sqe::{BLOCK_BYTES, Depth, MAX_BLOCKS, Opcode, Sge};
use crate::{GroupConfig, QueueConfig, Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("ring/wrap", wrap),
    Case::check("ring/wrap_atomic", wrap_atomic),
    Case::check("ring/wrap_receives", wrap_receives),
    Case::check("ring/full", full),
    Case::check("ring/unsignalled", unsignalled),
    Case::check("ring/shared_cq", shared_cq),
    Case::check("long/deepest_send_ring", deepest_send_ring),
    Case::check("long/deepest_receive_ring", deepest_receive_ring),
];

/// More entries than the 16 bits of `entry_idx` and of a receive ring's record can count.
const PAST_16_BITS: u32 = (1 << 16) + 1;

/// WQEs of each length and form, starting at every block of the ring.
fn wrap(rig: &mut Rig<'_>) -> Step {
    let (limits, mut shapes) = (rig.limits, Vec::new());
    for blocks in 1..=MAX_BLOCKS {
        let room = blocks * BLOCK_BYTES - Opcode::Write.payload_offset();
        let count = room / size_of::<Sge>();
        let forms = [
            limits
                .max_inline(Opcode::Write)
                .filter(|&max| room <= max)
                .map(|_| Shape::inline(0, room)),
            (count <= limits.max_sges(Opcode::Write)).then(|| Shape::several(0, count)),
        ];
        for form in forms.iter().flatten().filter(|form| form.len() as u64 <= limits.max_transfer) {
            for turn in 0..DEPTH {
                shapes.push(form.shifted(turn));
                // An odd stride visits every block.
                shapes.extend((blocks % 2 == 0).then(|| Shape::one(turn, 1)));
            }
        }
    }
    writes(rig, Opcode::Write, &shapes)
}

/// An atomic's operand is in its second block, which may be the ring's first.
fn wrap_atomic(rig: &mut Rig<'_>) -> Step {
    needs(rig.limits.faa, "faa")?;
    let (remote, mut sum) = (rig.remote, 0);
    for add in 1..=DEPTH as u64 {
        same("the old value", rig.queue.fetch_add(remote.at(0), add)?, sum)?;
        rig.queue.run(Work::nop())?;
        sum += add;
    }
    rig.landed(sum.as_bytes())
}

/// Laps of the receive ring and of its CQ, with the ring full at the start of each.
fn wrap_receives(rig: &mut Rig<'_>) -> Step {
    let most = rig.limits.max_message.min(40) as usize;
    let shapes: Vec<_> = (0..5 * DEPTH).map(|turn| Shape::one(turn, 1 + turn % most)).collect();
    sends(rig, Opcode::Send, &shapes)
}

/// A whole ring with one doorbell, which leaves the masked index where it was.
fn full(rig: &mut Rig<'_>) -> Step {
    let (remote, data) = (rig.remote, pattern(7, 3 * DEPTH * 8));
    let mut buffers = rig.device.buffers(DEPTH, 8)?;
    for (lap, data) in data.chunks(DEPTH * 8).enumerate() {
        let puts = buffers.into_iter().zip(data.chunks(8)).enumerate();
        buffers = rig.queue.run_all(puts.map(|(index, (mut buffer, bytes))| {
            buffer.copy_from_slice(bytes);
            Work::put(buffer, remote.at((lap * DEPTH + index) * 8)).relaxed()
        }))?;
    }
    rig.landed(&data)
}

/// A later CQE frees the blocks of requests that asked for none, lap after lap.
fn unsignalled(rig: &mut Rig<'_>) -> Step {
    const SILENT: u64 = 22;
    for _ in 0..12 {
        let silent = (0..SILENT).map(|_| Work::nop().unsignalled());
        rig.queue.post_all(silent.chain([Work::nop()]))?;
        rig.queue.ended(SILENT, Status::Success)?;
        same("the number of free blocks", rig.queue.free_blocks(), DEPTH as u32)?;
    }
    rig.queue.is_silent()
}

/// Three queues complete on one CQ, each in its own order.
fn shared_cq(rig: &mut Rig<'_>) -> Step {
    const EACH: u64 = 40;
    let depths =
        GroupConfig { send_depth: 4 * DEPTH as u32, receive_depth: Depth::MIN, events: true };
    needs(rig.info.max_cq_depth >= depths.send_depth, "CQ deep enough for three queues")?;
    let mut group = rig.device.queue_group(&depths)?;
    let config = QueueConfig { receive_depth: 0, ..rig.config };
    let queues = [group.add(&config)?, group.add(&config)?, group.add(&config)?];
    for _ in 0..3 {
        for (id, queue) in (0..EACH).flat_map(|id| queues.map(|queue| (id, queue))) {
            group.pair(queue)?.post(Work::nop().id(id))?;
        }
        let mut ended = Vec::new();
        for _ in 0..EACH * 3 {
            let completion = group.wait(config.timeout)?;
            has_status(completion.opcode, completion.status, Status::Success)?;
            ended.push((completion.queue, completion.id));
        }
        for queue in queues {
            let ids = ended.iter().filter(|end| end.0 == queue).map(|end| end.1);
            same(
                "the order of one queue's completions",
                ids.collect(),
                (0..EACH).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}

/// The deepest ring that fits a `limit`, and half of a CQ.
fn deepest(rig: &Rig<'_>, limit: u32) -> u32 {
    1 << limit.min(rig.info.max_cq_depth / 2).min(Depth::MAX_QUEUE).ilog2()
}

fn deepest_send_ring(rig: &mut Rig<'_>) -> Step {
    let send_depth = deepest(rig, rig.info.max_send_depth);
    rig.queue = Queue::new(rig.device, &QueueConfig { send_depth, ..rig.config })?;
    for _ in 0..PAST_16_BITS.div_ceil(send_depth) {
        rig.queue.run_all((0..send_depth).map(|_| Work::nop()))?;
    }
    rig.queue.is_silent()
}

fn deepest_receive_ring(rig: &mut Rig<'_>) -> Step {
    let receive_depth = deepest(rig, rig.info.max_receive_depth);
    let mut receiver = Queue::new(rig.device, &QueueConfig { receive_depth, ..rig.config })?;
    let peer = rig.device.connect(&rig.next_queue(&receiver)?)?;
    let mut rooms = rig.device.buffers(receive_depth as usize, 1)?;
    let mut sources = rig.device.buffers(DEPTH, 1)?;
    let numbers: Vec<_> = (0..u64::from(PAST_16_BITS)).collect();
    for numbers in numbers.chunks(receive_depth as usize) {
        for (&id, room) in numbers.iter().zip(rooms.drain(..)) {
            receiver.post_receive(id, room)?;
        }
        rig.meet()?;
        for numbers in numbers.chunks(DEPTH) {
            let sends = numbers.iter().zip(sources.drain(..));
            sources =
                rig.queue.run_all(sends.map(|(&imm, byte)| Work::send_imm(byte, &peer, imm)))?;
        }
        for &id in numbers {
            let message = receiver.received(id, Status::Success)?;
            same("what arrived", message.arrival, Arrival::SendImm(id))?;
            rooms.extend(message.buffer);
        }
    }
    rig.meet()
}
