//! Faults that `soft:strict` suffers on request.

use std::time::Duration;

use crate::cq::Status;

/// Something to go wrong with one WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It does nothing, and completes with this status.
    Fail(Status),
    /// Its queue stands still for this long before running it.
    Stall(Duration),
    /// The port of its queue goes down just before it runs.
    Cut,
}

/// The faults to come, by how many WQEs the device will have started before each.
#[derive(Default)]
pub(super) struct Faults {
    started: u64,
    planned: Vec<(u64, Fault)>,
}

impl Faults {
    /// Plans `fault` for the WQE that starts after `after` more have.
    pub(super) fn plan(&mut self, fault: Fault, after: u64) {
        self.planned.push((self.started.saturating_add(after), fault));
    }

    /// Counts a WQE, and returns its fault. Of two that are due, the second waits for the next WQE.
    pub(super) fn start_one(&mut self) -> Option<Fault> {
        let due = self.planned.iter().position(|&(at, _)| at <= self.started);
        self.started += 1;
        due.map(|index| self.planned.remove(index).1)
    }
}
