//! Bits that are set but say nothing. The decoders decide which, so no second list of fields can
//! fall out of step with them.

use udma::cq::{Cqe, Entry};
use udma::sqe::{Block, Decoded, Request};
use zerocopy::IntoBytes;

/// The most bytes that a warning lists.
const SHOWN: usize = 6;

/// A warning, if the WQE has bits set without which it is still `request`.
pub fn in_wqe(blocks: &[Block], request: Request) -> Option<String> {
    let mut blocks = blocks.to_vec();
    // These are for the ring, and no part of the request.
    blocks[0].0[0] = blocks[0].control().with_owner(false).with_bb_idx(0).into();
    let mut unused = vec![0; blocks.as_bytes().len()];
    for (at, found) in unused.iter_mut().enumerate() {
        let byte = blocks.as_bytes()[at];
        for bit in (0..8).map(|shift| 1 << shift).filter(|bit| byte & bit != 0) {
            blocks.as_mut_bytes()[at] = byte ^ bit;
            if Decoded::new(&blocks).is_ok_and(|wqe| wqe.request() == request) {
                *found |= bit;
            }
        }
        blocks.as_mut_bytes()[at] = byte;
    }
    warning(&unused)
}

/// A warning, if the CQE has bits set that its `entry` does not account for.
pub fn in_cqe(cqe: &Cqe, entry: &Entry) -> Option<String> {
    let mut clean = entry.encode();
    // A device may fill this in on either side, though only a send's is read.
    clean.user_data = cqe.user_data;
    let pairs = cqe.as_bytes().iter().zip(clean.as_bytes());
    warning(&pairs.map(|(given, clean)| given & !clean).collect::<Vec<_>>())
}

fn warning(unused: &[u8]) -> Option<String> {
    let set = unused.iter().enumerate().filter(|&(_, &bits)| bits != 0);
    let mut list: Vec<_> = set.map(|(at, bits)| format!("byte {at} = {bits:#04x}")).collect();
    if list.len() > SHOWN {
        let more = list.split_off(SHOWN).len();
        list.push(format!("and {more} more"));
    }
    (!list.is_empty()).then(|| format!("reserved or unused bits are set: {}", list.join(", ")))
}
