//! The hardware's driver against the recorded trace, and against the fake kernel.

mod discovery;
mod dump;
mod events;
mod failures;
mod replay;
mod suite;
mod trace;

use std::time::Duration;

use crate::{Device, QueueConfig, QueuePair, RemoteSegment, Rights, Segment};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A queue pair, and a segment of its own device to reach with it.
fn loopback(device: &Device) -> (QueuePair, Segment, RemoteSegment) {
    let queue = device.queue_pair(&QueueConfig::default()).unwrap();
    let segment = device.allocate(4096, Rights::All).unwrap();
    let remote = device.connect(&queue.address()).unwrap().import(&segment.descriptor()).unwrap();
    (queue, segment, remote)
}

#[track_caller]
fn assert_says<T>(result: crate::Result<T>, words: &str) {
    let message = result.map(drop).expect_err("it should fail").to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
