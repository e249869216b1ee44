//! The driver's end of the rings, against a device that is only memory and is worked by hand.
#![allow(unsafe_code, reason = "raw posts are under test")]

#[macro_use]
#[path = "../support/expect.rs"]
mod expect;

mod bad_input;
mod completions;
mod ending;
mod model;
mod posting;
mod receiving;
mod setup;
#[path = "../support/mod.rs"]
mod support;
mod vendor_faults;
mod world;

use udma::cq::{Arrival, Cqe, Entry, InlineData, Side};
use udma::sqe::{Counter, Request};
use udma::{Completion, Device, Peer, QueueConfig, QueuePair, RemoteSegment, Result, Status};

use crate::setup::{
    DEPTH, REMOTE_LEN, STARTS, asks_for_cqe, config, far_side, field, group_of_two, starting_at,
};
use crate::support::plain::{Plain, Settings};

/// One queue pair, and the device's side of it.
struct Rig {
    device: Device,
    plain: Plain,
    pair: QueuePair,
    peer: Peer,
    remote: RemoteSegment,
}

impl Rig {
    fn new() -> Self {
        Self::with(Settings::default(), &config())
    }

    fn with(settings: Settings, config: &QueueConfig) -> Self {
        let (device, plain) = Plain::open(settings);
        let (peer, remote) = far_side(&device);
        Self { pair: device.queue_pair(config).unwrap(), device, plain, peer, remote }
    }

    fn post_raw(&mut self, id: u64, request: Request) -> Result<()> {
        // SAFETY: this device never follows an SGE, and nor does the driver's send side.
        unsafe { self.pair.post_raw(id, request) }
    }

    fn doorbell(&self) -> u32 {
        self.plain.hardware().queues[0].doorbell()
    }

    fn blocks(&self, first: u32, count: u32) -> Vec<u8> {
        self.plain.hardware().queues[0].blocks(Counter(first), count)
    }

    /// Ends the WQE that holds the block before `end`.
    fn complete(&self, end: u32, status: Status) {
        self.plain.hardware().complete(0, Counter(end), status);
    }

    /// The CQE of a message of `len` bytes for a slot.
    fn message(&self, slot: u16, arrival: Arrival, len: u32, inline: Option<&[u8]>) -> Cqe {
        let inline = inline.map(|bytes| InlineData::new(arrival, bytes).unwrap());
        let entry = self.plain.hardware().queues[0].completion(Counter(0), Status::Success);
        let side = Side::Receive { arrival, inline };
        Entry { side, entry_idx: slot, byte_count: len, ..entry }.encode()
    }

    fn deliver(&self, cqe: Cqe) {
        self.plain.hardware().cqs[1].push(cqe);
    }

    fn post_receive(&mut self, id: u64, len: usize) {
        self.pair.post_receive(id, self.device.buffer(len).unwrap()).unwrap();
    }

    fn polled(&mut self) -> Vec<Completion> {
        let mut all = Vec::new();
        while self.pair.poll(16, |completion| all.push(completion)).unwrap() != 0 {}
        all
    }

    /// The id and status of every completion that is ready.
    fn ends(&mut self) -> Vec<(u64, Status)> {
        self.polled().iter().map(|completion| (completion.id, completion.status)).collect()
    }
}

/// The local memory that the first SGE of a plain write or read names.
///
/// # Safety
///
/// It must still be mapped.
unsafe fn source_of(wqe: &[u8]) -> Vec<u8> {
    let start = std::ptr::with_exposed_provenance(field(wqe, 56, 8) as usize);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, field(wqe, 48, 4) as usize) }.to_vec()
}
