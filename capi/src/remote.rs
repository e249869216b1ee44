//! Peers, and the segments that they expose.

use std::mem::MaybeUninit;

use udma::{Peer, QueueAddress, RemoteSegment, SegmentDescriptor};

use crate::boundary::{answer, end};
use crate::device::udma_device;
use crate::error::udma_result;
use crate::segment::udma_descriptor;

/// Where a queue can be reached, to be sent by any means. It holds the token.
#[repr(C)]
pub struct udma_address {
    /// Opaque.
    pub bytes: [u8; 40],
}

/// A remote queue, and the path to it. Any queue of the same device can use it.
pub struct udma_peer(pub(crate) Peer);

/// A peer's segment.
pub struct udma_remote {
    pub(crate) segment: RemoteSegment,
    /// Keeps the device open, unless the path is another driver's.
    pub(crate) _peer: Option<Peer>,
}

/// Makes a path to the queue at `address`. Its owner need not call the library.
#[unsafe(no_mangle)]
pub extern "C" fn udma_peer_connect(
    device: Option<&udma_device>,
    address: Option<&udma_address>,
    out: Option<&mut MaybeUninit<Box<udma_peer>>>,
) -> udma_result {
    answer(out, || {
        given!(device, address);
        Ok(Box::new(udma_peer(device.inner.connect(&QueueAddress::from_bytes(&address.bytes)?)?)))
    })
}

/// Ends a peer's handle.
#[unsafe(no_mangle)]
pub extern "C" fn udma_peer_close(peer: Option<Box<udma_peer>>) -> udma_result {
    end(peer)
}

/// Makes a peer's segment reachable. Its token and rights are checked when a request uses it.
#[unsafe(no_mangle)]
pub extern "C" fn udma_remote_import(
    peer: Option<&udma_peer>,
    descriptor: Option<&udma_descriptor>,
    out: Option<&mut MaybeUninit<Box<udma_remote>>>,
) -> udma_result {
    answer(out, || {
        given!(peer, descriptor);
        let segment = peer.0.import(&SegmentDescriptor::from_bytes(&descriptor.bytes)?)?;
        Ok(Box::new(udma_remote { segment, _peer: Some(peer.0.clone()) }))
    })
}

/// The length of a peer's segment.
#[unsafe(no_mangle)]
pub extern "C" fn udma_remote_len(
    remote: Option<&udma_remote>,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(remote);
        Ok(remote.segment.len())
    })
}

/// Ends the handle of a peer's segment.
#[unsafe(no_mangle)]
pub extern "C" fn udma_remote_close(remote: Option<Box<udma_remote>>) -> udma_result {
    end(remote)
}
