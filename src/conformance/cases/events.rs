//! Waking through the event descriptor. A device may wake too often, so only silence is a fault.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout};

use crate::conformance::case::Case;
use crate::conformance::rig::Rig;
use crate::conformance::stop::{Step, ensure, needs};
use crate::error::Doing;
use crate::{Status, Wake, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("event/completion", |rig| wakes(rig, Wake::Completion)),
    Case::check("event/message", |rig| wakes(rig, Wake::Message)),
    Case::check("event/solicited", |rig| wakes(rig, Wake::Solicited)),
];

/// More than the two bits of an arm's sequence number can count.
const ROUNDS: u64 = 6;

fn wakes(rig: &mut Rig<'_>, wake: Wake) -> Step {
    needs(rig.queue.event_fd().is_some(), "completion events")?;
    rig.offer(ROUNDS as usize, 8)?;
    for round in 0..ROUNDS {
        rig.trying = format!("event {round}");
        ensure(rig.queue.arm(wake)?, "arming found something to poll in an idle queue")?;
        rig.meet()?;
        let send = Work::send(rig.device.buffer(8)?, &rig.peer);
        rig.queue.post(if wake == Wake::Solicited { send.solicited() } else { send })?;
        ensure(becomes_readable(rig)?, "the descriptor did not become readable in time")?;
        rig.queue.ended(0, Status::Success)?;
        rig.queue.received(round, Status::Success)?;
    }
    Ok(())
}

fn becomes_readable(rig: &Rig<'_>) -> Step<bool> {
    let timeout = PollTimeout::try_from(rig.config.timeout).unwrap_or(PollTimeout::MAX);
    let mut watched = rig.queue.event_fd().map(|events| PollFd::new(events, PollFlags::POLLIN));
    loop {
        match nix::poll::poll(watched.as_mut_slice(), timeout) {
            Err(Errno::EINTR) => {}
            ready => return Ok(ready.doing("wait for an event")? > 0),
        }
    }
}
