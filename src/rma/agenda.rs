//! What a context's next `quiet` has to do. Queues are known by their places in its table.

use std::collections::HashMap;

use super::Failure;
use crate::hint::rare;

#[derive(Default)]
pub(super) struct Lists {
    /// The queues that are not idle.
    pub(super) active: Vec<usize>,
    /// For each PE, its one queue that may have work from before a fence.
    pub(super) fenced: HashMap<usize, usize, foldhash::fast::FixedState>,
    /// The failures that `quiet` has yet to report, in the order in which they were found.
    pub(super) failures: Vec<Failure>,
    /// Whether the CPU has written to this rank's own memory since the last `quiet`.
    pub(super) wrote_locally: bool,
}

/// The two commonest agendas, which need no lists.
#[derive(Clone, Copy, Default)]
pub(super) enum Glance {
    /// To wait for this queue, which has not failed.
    One(u32),
    /// Nothing.
    #[default]
    Quiet,
    /// Whatever the lists say. Otherwise they are empty.
    Listed,
}

#[derive(Default)]
pub(super) struct Agenda {
    glance: Glance,
    lists: Lists,
}

impl Agenda {
    #[inline(always)]
    pub(super) fn glance(&self) -> Glance {
        self.glance
    }

    /// The whole agenda.
    #[inline(always)]
    pub(super) fn lists(&mut self) -> &mut Lists {
        if let Glance::One(place) = std::mem::replace(&mut self.glance, Glance::Listed) {
            self.lists.active.push(place as usize);
        }
        &mut self.lists
    }

    /// The queue to `pe` that may have work from before a fence.
    #[inline]
    pub(super) fn fenced(&self, pe: usize) -> Option<usize> {
        self.lists.fenced.get(&pe).copied()
    }

    /// Whether an idle queue might have to wait for another before it takes work.
    #[inline(always)]
    pub(super) fn has_fenced(&self) -> bool {
        !self.lists.fenced.is_empty()
    }

    pub(super) fn first_failure(&self) -> Option<Failure> {
        self.lists.failures.first().copied()
    }

    /// Adds a queue that was idle.
    #[inline(always)]
    pub(super) fn activate(&mut self, place: usize) {
        if matches!(self.glance, Glance::Quiet) {
            self.glance = Glance::One(place as u32);
        } else {
            rare();
            self.list(place);
        }
    }

    #[inline(never)]
    fn list(&mut self, place: usize) {
        self.lists().active.push(place);
    }

    /// Strikes out the queue of [`Glance::One`], which has become idle.
    #[inline(always)]
    pub(super) fn strike_one(&mut self) {
        self.glance = Glance::Quiet;
    }

    /// Notes if the lists have become empty.
    #[inline(always)]
    pub(super) fn tidy(&mut self) {
        let Lists { active, fenced, failures, wrote_locally } = self.lists();
        if active.is_empty() && fenced.is_empty() && failures.is_empty() && !*wrote_locally {
            self.glance = Glance::Quiet;
        }
    }
}
