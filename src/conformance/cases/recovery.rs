//! Stopping a queue, what becomes of its work, and making it ready again.

use super::errors::locked;
use crate::conformance::case::Case;
use crate::conformance::queue::Queue;
use crate::conformance::rig::{DEPTH, Rig};
use crate::conformance::stop::{Step, Stop, has_status, returned, same, same_bytes};
use crate::queue::State;
use crate::sqe::Eid;
use crate::{QueueConfig, Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("recovery/flush_requests", flush_requests),
    Case::check("recovery/flush_receives", flush_receives),
    Case::check("recovery/restart", restart),
    Case::check("recovery/stop_on_error", stop_on_error),
    Case::check("recovery/link_down", link_down),
];

/// Requests in flight each end once, in order: done up to some point, and flushed from there on.
fn flush_requests(rig: &mut Rig<'_>) -> Step {
    let (remote, buffers) = (rig.remote, rig.device.buffers(DEPTH / 2, rig.slow_len())?);
    let posted =
        rig.queue.post_all(buffers.into_iter().map(|data| Work::put(data, remote.at(0))))?;
    rig.queue.flush()?;
    same("the queue's state", rig.queue.state(), State::Stopped)?;
    let mut expected = Status::Success;
    for id in 0..posted {
        let completion = rig.queue.wait(rig.config.timeout)?;
        if completion.status == Status::Flushed {
            expected = Status::Flushed;
        }
        same("the next request to end", completion.id, id)?;
        has_status(completion.opcode, completion.status, expected)?;
        returned(completion.buffer)?;
    }
    rig.queue.is_silent()
}

/// A message that came before the flush is kept, and the receives behind it come back empty.
fn flush_receives(rig: &mut Rig<'_>) -> Step {
    rig.offer(5, 8)?;
    rig.queue.send(b"just now", &rig.peer)?;
    rig.meet()?;
    rig.queue.flush()?;
    let message = rig.queue.received(0, Status::Success)?;
    same_bytes("the receive", &returned(message.buffer)?, b"just now")?;
    for id in 1..5 {
        returned(rig.queue.received(id, Status::Flushed)?.buffer)?;
    }
    rig.queue.is_silent()
}

/// Both rings start again from 0, wherever they were, and peers keep the queue's address.
fn restart(rig: &mut Rig<'_>) -> Step {
    for (round, count) in [(1_u64, 5), (2, DEPTH), (3, 1)] {
        rig.offer(count, 8)?;
        for id in 0..count as u64 {
            rig.queue.send(&(round << 32 | id).to_le_bytes(), &rig.peer)?;
        }
        for id in 0..count as u64 {
            let buffer = returned(rig.queue.received(id, Status::Success)?.buffer)?;
            same_bytes("the receive", &buffer, &(round << 32 | id).to_le_bytes())?;
        }
        rig.meet()?;
        rig.trying = format!("after restart {round}");
        rig.queue.recover()?;
    }
    rig.meet()?;
    rig.still_works()
}

/// A failure stops a queue that asked for that, and ordered work behind it never runs.
fn stop_on_error(rig: &mut Rig<'_>) -> Step {
    let (remote, locked) = (rig.remote, locked(rig)?);
    let mut queue = Queue::new(rig.device, &QueueConfig { stop_on_error: true, ..rig.config })?;
    queue.post_all([
        Work::put(rig.buffer(b"in front")?, remote.at(0)),
        Work::put(rig.buffer(b"the flaw")?, locked.at(0)),
        Work::put(rig.buffer(b"too late")?, remote.at(0)),
        Work::nop(),
    ])?;
    let ends = [Status::Success, Status::RemoteAccessAbort, Status::Flushed, Status::Flushed];
    (0..).zip(ends).try_for_each(|(id, status)| queue.ended(id, status).map(drop))?;
    rig.landed(b"in front")?;
    rig.meet()?;
    rig.trying = "after the restart".into();
    queue.recover()?;
    queue.put(b"restored", remote.at(0))?;
    rig.landed(b"restored")
}

/// A transport error stops any queue. It is provoked on a port that nothing else uses.
fn link_down(rig: &mut Rig<'_>) -> Step {
    let cannot = || Stop::NotApplicable("software cannot take this device's link down".into());
    let controls = rig.device.controls().ok_or_else(cannot)?;
    let port = rig.device.port(Eid(rig.info.eid.0 ^ 1))?;
    let mut queue = Queue::new(&port, &rig.config)?;
    let peer = port.connect(&rig.next_queue(&rig.queue)?)?;
    let remote = peer.import(&rig.next_segment(&rig.segment)?)?;
    let lost = Work::put(rig.buffer(b"cut off.")?, remote.at(0));

    controls.set_port(rig.info.id, port.info().eid, false)?;
    let ended = queue.post_all([lost, Work::nop()]).and_then(|_| {
        queue.ended(0, Status::AckTimeout)?;
        queue.ended(1, Status::Flushed)
    });
    controls.set_port(rig.info.id, port.info().eid, true)?;
    ended?;
    rig.trying = "after the restart".into();
    queue.recover()?;
    queue.put(b"restored", remote.at(0))?;
    rig.landed(b"restored")
}
