//! The formats of fixed layout. What one accepts, it must write out and read back unchanged.

use udma::cq::{Cqe, Entry};
use udma::sqe::{Block, Decoded, Position, Request};
use udma::{QueueAddress, SegmentDescriptor};

use crate::check_message;

pub fn wqe(blocks: &[Block]) {
    let decoded = match Decoded::new(blocks) {
        Ok(decoded) => decoded,
        Err(error) => return check_message(error),
    };
    let (request, len) = (decoded.request(), blocks[0].wqe_blocks().unwrap());
    assert_eq!(Decoded::new(&blocks[..len]).unwrap().request(), request);
    assert!(Decoded::new(&blocks[..len - 1]).is_err());
    match request.encode(Position::new(64, 0).unwrap()) {
        Ok(wqe) => {
            // The encoder drops empty SGEs and local token ids.
            let again = Decoded::new(wqe.blocks()).unwrap();
            assert_eq!(again.request().payload.len(), request.payload.len());
            assert_eq!(Request { payload: request.payload, ..again.request() }, request);
        }
        Err(error) => check_message(error),
    }
}

pub fn cqe(cqe: &Cqe) {
    match Entry::decode(cqe) {
        Ok(entry) => assert_eq!(Entry::decode(&entry.encode()), Ok(entry)),
        Err(error) => check_message(error),
    }
}

pub fn descriptor(bytes: &[u8]) {
    match QueueAddress::from_bytes(bytes) {
        Ok(address) => assert_eq!(QueueAddress::from_bytes(&address.to_bytes()).unwrap(), address),
        Err(error) => check_message(error),
    }
    match SegmentDescriptor::from_bytes(bytes) {
        Ok(segment) => {
            assert_eq!(SegmentDescriptor::from_bytes(&segment.to_bytes()).unwrap(), segment)
        }
        Err(error) => check_message(error),
    }
}
