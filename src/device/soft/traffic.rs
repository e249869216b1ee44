//! Counters for each route, which is a pair of ports.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sqe::Eid;

/// What a route has carried for one device's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The requests that reached their target.
    pub requests: u64,
    /// Their payload, in either direction.
    pub bytes: u64,
}

/// One queue's share of a route. It has one writer, so counting needs no atomic addition.
#[derive(Default)]
pub(super) struct Tally {
    requests: AtomicU64,
    bytes: AtomicU64,
}

impl Tally {
    #[inline(always)]
    pub(super) fn count(&self, requests: u64, bytes: u64) {
        self.requests.store(self.requests.load(Relaxed).wrapping_add(requests), Relaxed);
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(bytes), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Routes(HashMap<(Eid, Eid), Vec<Arc<Tally>>>);

impl Routes {
    /// A tally for a queue. That of a queue which has gone is used again, with its counts.
    pub(super) fn open(&mut self, from: Eid, to: Eid) -> Arc<Tally> {
        let tallies = self.0.entry((from, to)).or_default();
        let spare = tallies.iter_mut().position(|tally| Arc::get_mut(tally).is_some());
        let index = spare.unwrap_or_else(|| {
            tallies.push(Arc::default());
            tallies.len() - 1
        });
        tallies[index].clone()
    }

    pub(super) fn total(&self, from: Eid, to: Eid) -> Traffic {
        self.0.get(&(from, to)).into_iter().flatten().fold(Traffic::default(), |sum, tally| {
            Traffic {
                requests: sum.requests.wrapping_add(tally.requests.load(Relaxed)),
                bytes: sum.bytes.wrapping_add(tally.bytes.load(Relaxed)),
            }
        })
    }
}
