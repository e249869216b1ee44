//! The settings, and the far side, that the ring tests share with the fuzz targets.

use std::time::Duration;

use udma::sqe::{Counter, Eid, Id};
use udma::{
    Device, GroupConfig, Peer, QueueAddress, QueueConfig, QueueGroup, RemoteSegment, Rights,
    SegmentDescriptor,
};

use crate::support::plain::Settings;

pub const DEPTH: u32 = 64;
pub const REMOTE_ADDR: u64 = 0x10_0000;
pub const REMOTE_LEN: usize = 1 << 20;
/// Starts that put each narrower copy of a counter just short of its wrap.
pub const STARTS: [u32; 5] = [0, (1 << 16) - 3, (1 << 22) - 3, (1 << 24) - 3, u32::MAX - 2];

/// Nothing arrives while a test waits, so its waits can be short.
pub fn config() -> QueueConfig {
    QueueConfig { send_depth: DEPTH, timeout: Duration::from_millis(5), ..QueueConfig::default() }
}

pub fn starting_at(first: u32) -> Settings {
    Settings { first: Counter(first), ..Settings::default() }
}

/// A peer and a segment of its, neither of which exists.
pub fn far_side(device: &Device) -> (Peer, RemoteSegment) {
    let (id, token, device_id) = (Id::new(9).unwrap(), None, device.info().id);
    let peer = device.connect(&QueueAddress { device: device_id, eid: Eid(2), id, token }).unwrap();
    let (addr, len, rights) = (REMOTE_ADDR, REMOTE_LEN as u64, Rights::All);
    let descriptor = SegmentDescriptor { device: device_id, id, token, addr, len, rights };
    let remote = peer.import(&descriptor).unwrap();
    (peer, remote)
}

/// A group with the smallest CQs that serve two queues.
pub fn group_of_two(device: &Device) -> (QueueGroup, [Id; 2]) {
    let depths = GroupConfig { send_depth: 4 * DEPTH, receive_depth: 4 * DEPTH, events: true };
    let mut group = device.queue_group(&depths).unwrap();
    let ids = [(); 2].map(|()| group.add(&config()).unwrap());
    (group, ids)
}

/// The `len`-byte little-endian field at `offset` of a WQE.
pub fn field(wqe: &[u8], offset: usize, len: usize) -> u64 {
    wqe[offset..][..len].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn asks_for_cqe(wqe: &[u8]) -> bool {
    wqe[2] & 0x20 != 0
}
