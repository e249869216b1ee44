//! What the device says only in an asynchronous event must reach a waiter.

use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{PATIENCE, assert_says, loopback};
use crate::device::uburma::fake::{Fake, Setup};
use crate::{Error, QueueConfig, QueuePair, Status, Wake, Work};

const CQ_ERROR: u32 = 0;
const JFR_ERROR: u32 = 2;
const JETTY_ERROR: u32 = 4;

fn is_readable(queue: &QueuePair) -> bool {
    let mut watched = [PollFd::new(queue.event_fd().unwrap(), PollFlags::POLLIN)];
    poll(&mut watched, PollTimeout::ZERO).unwrap() == 1
}

#[test]
fn a_suspended_queue_fails_its_waiter_and_can_be_recovered() {
    let fake = Fake::new(Setup::default());
    let device = fake.open("udma0").unwrap();
    let (with_events, _segment, remote) = loopback(&device);
    let polled = device.polled_queue_pair(&QueueConfig::default()).unwrap();
    for (mut queue, event) in [(with_events, JETTY_ERROR), (polled, JFR_ERROR)] {
        let id = queue.address().id;
        fake.suspend(id, event);
        queue.post(Work::put(device.buffer(8).unwrap(), remote.at(0))).unwrap();
        assert!(matches!(queue.wait(PATIENCE), Err(Error::Suspended { queue }) if queue == id));
        let completion = queue.wait(PATIENCE).unwrap();
        assert_eq!((completion.status, completion.buffer.is_some()), (Status::Flushed, true));

        // This event is about the life that has ended.
        fake.suspend(id, event);
        queue.recover().unwrap();
        queue.put(b"again", remote.at(0)).unwrap();
        assert!(queue.arm(Wake::Any).unwrap());
    }
}

#[test]
fn a_caller_that_only_polls_hears_of_events_too() {
    let polls: [fn(&mut QueuePair) -> crate::Result<()>; 3] = [
        |queue| queue.poll_one().map(drop),
        |queue| queue.poll(16, drop).map(drop),
        |queue| queue.poll_message().map(drop),
    ];
    for (event, problem) in [(JETTY_ERROR, "has suspended queue"), (CQ_ERROR, "completion queue")] {
        for poll in polls {
            let fake = Fake::new(Setup::default());
            let (mut queue, ..) = loopback(&fake.open("udma0").unwrap());
            fake.suspend(queue.address().id, event);
            let (start, mut outcome) = (Instant::now(), Ok(()));
            while outcome.is_ok() && start.elapsed() < PATIENCE {
                outcome = poll(&mut queue);
            }
            assert_says(outcome, problem);
        }
    }
}

#[test]
fn an_event_ends_a_sleep() {
    let fake = Fake::new(Setup::default());
    let (mut queue, ..) = loopback(&fake.open("udma0").unwrap());
    let id = queue.address().id;
    thread::scope(|scope| {
        let waiter = scope.spawn(|| queue.wait_message(PATIENCE));
        thread::sleep(Duration::from_millis(20));
        fake.suspend(id, JETTY_ERROR);
        assert_says(waiter.join().unwrap(), "has suspended queue");
    });
}

#[test]
fn an_event_that_another_group_takes_still_wakes_its_owner() {
    let fake = Fake::new(Setup::default());
    let device = fake.open("udma0").unwrap();
    let ((mut owner, ..), (mut other, ..)) = (loopback(&device), loopback(&device));
    assert!(owner.arm(Wake::Any).unwrap() && !is_readable(&owner));
    fake.suspend(owner.address().id, JETTY_ERROR);
    assert!(other.arm(Wake::Any).unwrap() && !is_readable(&other));
    assert!(is_readable(&owner));
    assert_says(owner.arm(Wake::Any), "has suspended queue");
}

#[test]
fn a_cq_error_fails_every_wait_of_its_group_and_no_other() {
    let fake = Fake::new(Setup::default());
    {
        let device = fake.open("udma0").unwrap();
        let ((mut broken, ..), (mut sound, _segment, remote)) =
            (loopback(&device), loopback(&device));
        fake.suspend(broken.address().id, CQ_ERROR);
        assert_says(broken.put(b"lost", remote.at(0)), "a completion queue has had an error");
        assert_says(broken.wait_message(PATIENCE), "a completion queue has had an error");
        sound.put(b"fine", remote.at(0)).unwrap();
    }
    fake.assert_clean();
}

#[test]
fn only_events_that_end_the_context_fail_all_its_waiters() {
    for (event, data, problem) in [(9, 0, "fatal"), (10, 1, "EID has changed"), (11, 0, "reset")] {
        let fake = Fake::new(Setup::default());
        let device = fake.open("udma0,eid=1").unwrap();
        let ((mut first, ..), (mut second, ..)) = (loopback(&device), loopback(&device));
        for (event, data) in [(8, 0), (7, 0), (10, 0), (JETTY_ERROR, u64::MAX), (99, 0)] {
            fake.announce(event, data);
        }
        assert!(first.arm(Wake::Any).unwrap());
        fake.announce(event, data);
        assert_says(first.wait(PATIENCE), problem);
        assert!(is_readable(&second));
        assert_says(second.wait(PATIENCE), problem);
    }
}
