//! How long a send has waited for a receive.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::sqe::{Counter, Id, Tpn};

/// How long a receive may be missing.
const LIMIT: Duration = Duration::from_secs(1);

/// Sends that queue up for the same idle receiver wait side by side, as they would on hardware, so
/// that a hundred of them fail after one second and not after a hundred.
#[derive(Default)]
pub(super) struct Rnr {
    /// The receiver, and the WQE that carries this wait on.
    waiting: Option<((Tpn, Id), Counter)>,
    /// When the producer index was first seen at each value during the wait.
    sightings: VecDeque<(Counter, Instant)>,
}

impl Rnr {
    /// Notes that the WQE from `ci` to `end` found no receive. Returns whether its time is up.
    pub(super) fn has_expired(&mut self, receiver: (Tpn, Id), [ci, end, pi]: [Counter; 3]) -> bool {
        if self.waiting != Some((receiver, ci)) {
            self.sightings.clear();
        }
        let now = Instant::now();
        self.sightings.retain(|(seen, _)| seen.is_after(ci));
        if self.sightings.back().is_none_or(|&(seen, _)| seen != pi) {
            self.sightings.push_back((pi, now));
        }
        let expired = self.sightings.front().is_some_and(|&(_, since)| now - since >= LIMIT);
        self.waiting = Some((receiver, if expired { end } else { ci }));
        expired
    }
}
