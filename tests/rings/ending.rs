//! Errors, time-outs, flushes and drops: nothing is freed while the device may touch it.

use std::time::Duration;

use udma::Status::{AckTimeout, Flushed, RemoteAccessAbort, Success};
use udma::cq::Arrival;
use udma::queue::State;
use udma::{Error, QueueConfig, Rights, Work};

use crate::support::plain::Settings;
use crate::{DEPTH, Rig, config, source_of, starting_at};

#[test]
fn only_the_failures_that_suspend_a_queue_stop_it() {
    for (stop_on_error, status, state) in [
        (false, RemoteAccessAbort, State::Ready),
        (false, AckTimeout, State::Flushing),
        (true, RemoteAccessAbort, State::Flushing),
    ] {
        let mut rig = Rig::with(Settings::default(), &QueueConfig { stop_on_error, ..config() });
        rig.pair.post(Work::nop().id(1)).unwrap();
        rig.complete(1, status);
        assert_eq!((rig.ends(), rig.pair.state()), (vec![(1, status)], state));
        assert_eq!(rig.plain.hardware().queues[0].stops, u32::from(state != State::Ready));
        assert_eq!(rig.pair.post(Work::nop()).is_ok(), state == State::Ready);
    }
}

#[test]
fn a_flush_ends_everything_once_and_recovery_restarts_at_zero() {
    let mut rig = Rig::with(starting_at(1000), &config());
    for id in 1..=3 {
        rig.post_receive(id, 8);
        rig.pair.post(Work::put(&[0; 17], rig.remote.at(0)).id(id)).unwrap();
    }
    rig.pair.post(Work::nop().id(4).unsignalled()).unwrap();
    rig.complete(1002, Success);
    rig.complete(1004, Flushed);

    assert_err!(rig.pair.flush(), Error::TimedOut { .. });
    assert_eq!(rig.ends(), [(1, Success), (2, Flushed)], "the device may still run the rest");
    assert_err!(rig.pair.post(Work::nop()), Error::QueueStopped { .. });
    assert_err!(
        rig.pair.post_receive(0, rig.device.buffer(8).unwrap()),
        Error::QueueStopped { .. }
    );

    rig.deliver(rig.message(0, Arrival::Send, 8, None));
    rig.plain.hardware().end_flush(0);
    rig.pair.recover().unwrap();
    assert_eq!(rig.ends(), [(3, Flushed), (4, Flushed)]);
    let messages = std::iter::from_fn(|| rig.pair.poll_message().unwrap());
    let messages: Vec<_> = messages.map(|end| (end.id, end.status, end.buffer.is_some())).collect();
    assert_eq!(messages, [(1, Success, true), (2, Flushed, true), (3, Flushed, true)]);

    let [.., record] = rig.plain.hardware().queues[0].receive.clone().unwrap();
    assert_eq!((record.read::<u32>(0), rig.plain.hardware().queues[0].stops), (0, 1));
    rig.post_receive(5, 8);
    rig.pair.post(Work::nop().id(5)).unwrap();
    assert_eq!((record.read::<u32>(0), rig.doorbell()), (1, 1));
    rig.complete(1, Success);
    assert_eq!((rig.ends(), rig.pair.free_blocks()), (vec![(5, Success)], DEPTH));
}

#[test]
fn the_device_may_flush_a_queue_unasked() {
    let mut rig = Rig::new();
    rig.pair.post(Work::nop().id(1)).unwrap();
    rig.plain.hardware().end_flush(0);
    assert_eq!((rig.ends(), rig.pair.state()), (vec![(1, Flushed)], State::Stopped));
    rig.pair.recover().unwrap();
    assert_eq!(rig.pair.state(), State::Ready);
}

#[test]
fn a_wait_that_times_out_leaves_the_request_running() {
    let mut rig = Rig::new();
    rig.pair.post(Work::get(rig.device.buffer(8).unwrap(), rig.remote.at(0)).id(1)).unwrap();
    assert_err!(rig.pair.wait(Duration::ZERO), Error::TimedOut { .. });
    assert_err!(rig.pair.wait_message(Duration::from_millis(2)), Error::TimedOut { .. });
    assert_err!(rig.pair.drain(), Error::TimedOut { .. });
    assert_eq!((rig.pair.state(), rig.plain.hardware().releases), (State::Ready, 0));
    rig.complete(1, Success);
    assert_eq!(rig.pair.wait(Duration::MAX).unwrap().id, 1);
}

#[test]
fn a_put_after_a_time_out_leaves_the_data_of_the_earlier_one_alone() {
    let mut rig = Rig::new();
    assert_err!(rig.pair.put(&[1; 1000], rig.remote.at(0)), Error::TimedOut { .. });
    assert_eq!(rig.pair.state(), State::Flushing);
    assert_err!(rig.pair.put(&[2; 1000], rig.remote.at(4096)), Error::QueueStopped { .. });
    // SAFETY: the queue keeps its bounce buffers, which the device may still read.
    assert!(unsafe { source_of(&rig.blocks(0, 1)) } == [1; 1000]);
}

#[test]
fn buffers_leak_only_if_the_queue_cannot_be_destroyed() {
    for (clings, released) in [(false, 3), (true, 0)] {
        let mut rig = Rig::new();
        rig.post_receive(0, 8);
        rig.pair.post(Work::get(rig.device.buffer(8).unwrap(), rig.remote.at(0))).unwrap();
        assert_err!(rig.pair.get(&mut [0; 8], rig.remote.at(0)), Error::TimedOut { .. });
        rig.plain.hardware().clings = clings;
        drop(rig.pair);
        assert_eq!(rig.plain.hardware().releases, released);
    }
}

#[test]
fn memory_that_cannot_be_released_is_not_handed_back_or_unmapped() {
    let rig = Rig::new();
    let in_place = rig.device.register(vec![7_u8; 1 << 20], Rights::All).unwrap();
    let allocated = rig.device.allocate(1 << 20, Rights::All).unwrap();
    allocated.write(0, &[7]).unwrap();
    let starts = [in_place.as_ptr(), allocated.as_ptr()];
    rig.plain.hardware().clings = true;
    assert_err!(in_place.release(), Error::System { .. });
    drop(allocated);
    // SAFETY: both have leaked, or this test is right to crash.
    assert_eq!(starts.map(|start| unsafe { start.cast::<u8>().read() }), [7, 7]);
    assert_eq!(rig.plain.hardware().releases, 2);
}
