//! Each failure that software can provoke: its status, that it harms nothing, and that the queue
//! goes on. Poisoned data and a response of the wrong length need broken hardware.

use crate::conformance::bare::{Bare, Flaw, request};
use crate::conformance::case::Case;
use crate::conformance::rig::{Rig, SEGMENT_BYTES};
use crate::conformance::shape::UNTOUCHED;
use crate::conformance::stop::{Step, Stop, has_status, needs, returned, same_bytes};
use crate::sqe::{Op, Request, Token};
use crate::{Error, QueueAddress, RemoteSegment, Rights, SegmentDescriptor, Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("error/wrong_token", |rig| forged_token(rig, wrong)),
    Case::check("error/missing_token", |rig| forged_token(rig, |_| None)),
    Case::check("error/wrong_queue_token", wrong_queue_token),
    Case::check("error/out_of_range", out_of_range),
    Case::check("error/rights", rights),
    Case::check("error/released", released),
    Case::check("error/notify_token", notify_token),
    Case::check("error/unsignalled", unsignalled),
    Case::check("error/message_too_long", message_too_long),
    Case::check("error/no_receive", no_receive),
    Case::check("error/unregistered", unregistered),
    Case::check("error/unknown_opcode", unknown_opcode),
];

const DENIED: Status = Status::RemoteAccessAbort;

/// A token that differs in its top bit alone.
fn wrong(token: Option<Token>) -> Option<Token> {
    token.map(|token| Token(token.0 ^ 1 << 31))
}

/// The next rank's segment, under a token that does not open it.
pub(super) fn locked(rig: &Rig<'_>) -> Step<RemoteSegment> {
    forged(rig, |real| SegmentDescriptor { token: wrong(real.token), ..real })
}

fn forged(
    rig: &Rig<'_>,
    forge: impl FnOnce(SegmentDescriptor) -> SegmentDescriptor,
) -> Step<RemoteSegment> {
    Ok(rig.peer.import(&forge(rig.next_segment(&rig.segment)?))?)
}

/// Tries a read, a write and any atomic at `offset`. Those beyond `rights` must be denied, and
/// bring back nothing. Each would change the segment's zeroes, or the buffer.
fn allows_only(rig: &mut Rig<'_>, rights: Rights, remote: RemoteSegment, offset: usize) -> Step {
    let (at, blank) = (remote.at(offset), [UNTOUCHED; 8]);
    let mut works = vec![
        (Rights::Read, Work::get(rig.buffer(&blank)?, at)),
        (Rights::ReadWrite, Work::put(rig.buffer(&blank)?, at)),
    ];
    if rig.limits.faa {
        works.push((Rights::All, Work::fetch_add(rig.buffer(&blank)?, at, 1_u64)));
    }
    if rig.limits.cas {
        works.push((Rights::All, Work::compare_swap(rig.buffer(&blank)?, at, 0_u64, 1)));
    }
    for (needed, work) in works {
        if needed <= rights {
            rig.queue.run(work)?;
        } else {
            same_bytes("the buffer", &returned(rig.queue.run_to(work, DENIED)?)?, &blank)?;
        }
    }
    Ok(())
}

fn forged_token(rig: &mut Rig<'_>, forge: fn(Option<Token>) -> Option<Token>) -> Step {
    // Access that was granted once must not be remembered.
    rig.queue.put(&[0; 8], rig.remote.at(0))?;
    let remote = forged(rig, |real| SegmentDescriptor { token: forge(real.token), ..real })?;
    allows_only(rig, Rights::Local, remote, 0)?;
    rig.landed(&[0; 8])?;
    rig.still_works()
}

fn wrong_queue_token(rig: &mut Rig<'_>) -> Step {
    let real = rig.next_queue(&rig.queue)?;
    let stranger = rig.device.connect(&QueueAddress { token: wrong(real.token), ..real })?;
    rig.offer(1, 8)?;
    let (refused, welcome) = (rig.buffer(b"stranger")?, rig.buffer(b"a friend")?);
    rig.queue.run_to(Work::send(refused, &stranger), DENIED)?;
    rig.queue.run(Work::send(welcome, &rig.peer))?;
    let message = rig.queue.received(0, Status::Success)?;
    same_bytes("the receive", &returned(message.buffer)?, b"a friend")
}

fn out_of_range(rig: &mut Rig<'_>) -> Step {
    let widen = |real: SegmentDescriptor| SegmentDescriptor {
        addr: real.addr - 8,
        len: real.len + 16,
        ..real
    };
    let remote = forged(rig, widen)?;
    for (place, offset) in [("before the segment", 0), ("after the segment", 8 + SEGMENT_BYTES)] {
        rig.trying = place.into();
        allows_only(rig, Rights::Local, remote, offset)?;
    }
    rig.trying = "one byte over the segment's end".into();
    let across = Work::put(rig.device.buffer(8)?, remote.at(SEGMENT_BYTES + 1));
    rig.queue.run_to(across, DENIED)?;
    rig.still_works()
}

fn rights(rig: &mut Rig<'_>) -> Step {
    for rights in [Rights::Local, Rights::Read, Rights::ReadWrite] {
        rig.trying = format!("rights {rights:?}");
        let (segment, remote) = rig.expose(8, rights)?;
        allows_only(rig, rights, remote, 0)?;
        rig.meet()?;
        let expected = if rights == Rights::ReadWrite { UNTOUCHED } else { 0 };
        same_bytes("the segment", &segment.to_vec(), &[expected; 8])?;
    }
    rig.still_works()
}

fn released(rig: &mut Rig<'_>) -> Step {
    let (segment, remote) = rig.expose(8, Rights::All)?;
    rig.queue.put(&[0; 8], remote.at(0))?;
    rig.meet()?;
    segment.release()?;
    rig.meet()?;
    allows_only(rig, Rights::Local, remote, 0)?;
    rig.still_works()
}

/// A notify word has a token of its own. Whether the data lands is left open.
fn notify_token(rig: &mut Rig<'_>) -> Step {
    let (remote, locked) = (rig.remote, locked(rig)?);
    let work = Work::put_signal(rig.device.buffer(8)?, remote.at(8), locked.at(0), 1);
    rig.queue.run_to(work, DENIED)?;
    rig.landed(&[0; 8])?;
    rig.still_works()
}

/// A request that asked for no CQE gets one if it fails, and those around it do not.
fn unsignalled(rig: &mut Rig<'_>) -> Step {
    let locked = locked(rig)?;
    let denied = Work::put(rig.device.buffer(8)?, locked.at(0));
    let silent = [Work::nop(), denied, Work::nop()].map(Work::unsignalled);
    rig.queue.post_all(silent.into_iter().chain([Work::nop()]))?;
    rig.queue.ended(1, DENIED)?;
    rig.queue.ended(3, Status::Success)?;
    rig.queue.is_silent()
}

fn message_too_long(rig: &mut Rig<'_>) -> Step {
    // Too long for a CQE, where only the receiver's driver would notice.
    const ROOM: usize = 64;
    needs(rig.limits.max_message > ROOM as u64, "messages of more than 64 bytes")?;
    let mut buffers = rig.device.buffers(2, ROOM)?;
    let neighbour = returned(buffers.pop())?;
    rig.queue.post_receive(0, returned(buffers.pop())?)?;
    rig.meet()?;
    let send = Work::send(rig.buffer(&[UNTOUCHED; ROOM + 1])?, &rig.peer);
    rig.queue.run_to(send, Status::RemoteUnsupportedRequest)?;
    rig.queue.received(0, Status::LocalLength)?;
    same_bytes("the memory after the receive", &neighbour, &[0; ROOM])?;
    rig.still_works()
}

fn no_receive(rig: &mut Rig<'_>) -> Step {
    let send = Work::send(rig.device.buffer(8)?, &rig.peer);
    rig.queue.run_to(send, Status::RnrRetryExceeded)?;
    rig.queue.is_silent()
}

/// How a WQE ends that the driver would not write.
fn flawed(rig: &Rig<'_>, request: Request<'_>, flaw: Flaw) -> Step<Status> {
    let after = rig.config.timeout;
    let status = Bare::new(rig.device)?.run(request, flaw, after)?;
    Ok(status.ok_or(Error::timed_out("a CQE", after))?)
}

fn unregistered(rig: &mut Rig<'_>) -> Step {
    let takes_any = || Stop::NotApplicable("the device takes memory that is not registered".into());
    if rig.info.takes_any_memory {
        return Err(takes_any());
    }
    let write = request(Op::Write { addr: rig.remote.addr() }, rig.remote.target());
    // Registering is the driver's duty, and nothing obliges a device to notice its neglect.
    match flawed(rig, write, Flaw::Unregistered)? {
        Status::Success => Err(takes_any()),
        status => has_status("the write", status, Status::LocalAccess),
    }
}

fn unknown_opcode(rig: &mut Rig<'_>) -> Step {
    has_status("the WQE", flawed(rig, Request::nop(), Flaw::Opcode)?, Status::UnsupportedOpcode)
}
