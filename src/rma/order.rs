//! Fence and quiet. Their cost follows the queues with work outstanding, not the size of the job.

use std::sync::atomic::{self, Ordering};

use super::agenda::{Glance, Lists};
use super::lane::{Lane, Mode, has_no_ticket};
use super::{Context, Error, Result};
use crate::hint::rarely;
use crate::qp_table::{Kind, Link, Routing};

impl<R: Routing> Context<R> {
    /// Orders this context's earlier operations on each PE before its later ones on that PE.
    ///
    /// It waits only where the device cannot keep that order: for all but one of several queues to
    /// a PE, and for an atomic that is a loop of WQEs.
    #[inline]
    pub fn fence(&mut self) -> Result<()> {
        // For operations on this rank, which the CPU does.
        atomic::fence(Ordering::Release);
        if self.is_quiet_at_a_glance() {
            return Ok(());
        }
        let has_choice = R::KIND == Kind::Relay || self.table.config().qp_num > 1;
        if let (Glance::One(place), false, 0) =
            (self.books.agenda.glance(), has_choice, self.books.looping)
        {
            self.table.at(place as usize).state.fence();
            return Ok(());
        }
        self.fence_each(has_choice)
    }

    /// `has_choice` says that there may be several queues to one PE.
    #[inline(never)]
    fn fence_each(&mut self, has_choice: bool) -> Result<()> {
        let mut index = self.books.agenda.lists().active.len();
        while let Some(earlier) = index.checked_sub(1) {
            index = earlier;
            let place = self.books.agenda.lists().active[index];
            let pe = self.table.at(place).route.pe;
            let is_extra =
                has_choice && *self.books.agenda.lists().fenced.entry(pe).or_insert(place) != place;
            let mut lane = self.lane(place);
            if is_extra || lane.link.state.looping > 0 {
                lane.complete()?;
            }
            lane.check()?;
            if is_extra {
                lane.link.state.mode = Mode::Idle;
                self.books.agenda.lists().active.swap_remove(index);
            } else {
                lane.link.state.fence();
            }
        }
        Ok(())
    }

    /// Waits until all of this context's operations are complete and visible at their targets.
    ///
    /// Returns the first failure since the last quiet. Operations that followed a failed one on its
    /// route may have been dropped, and were if they were ordered after it; the route takes new
    /// ones once this has returned. After [`Error::Stalled`] the work is still in flight.
    #[inline(always)]
    pub fn quiet(&mut self) -> Result<()> {
        self.quiet_where(|_| true)
    }

    /// [`Self::quiet`] for the operations on one PE.
    #[inline(always)]
    pub fn quiet_pe(&mut self, pe: usize) -> Result<()> {
        self.table.entry(pe.into())?;
        self.quiet_where(|other| other == pe)
    }

    #[inline(always)]
    fn quiet_where(&mut self, wanted: impl Fn(usize) -> bool + Copy) -> Result<()> {
        if self.is_quiet_at_a_glance() { Ok(()) } else { rarely(move || self.quiet_slowly(wanted)) }
    }

    /// Whether everything is complete, if that is cheap to find out.
    #[inline(always)]
    fn is_quiet_at_a_glance(&mut self) -> bool {
        self.strike_one_if(
            #[inline(always)]
            |link| link.pair.is_done_at_a_glance(has_no_ticket),
        ) || matches!(self.books.agenda.glance(), Glance::Quiet)
    }

    /// Empties an agenda of one queue, if that `is_done`.
    #[inline(always)]
    fn strike_one_if(&mut self, is_done: impl FnOnce(&mut Link<Lane>) -> bool) -> bool {
        if let Glance::One(place) = self.books.agenda.glance()
            && let link = self.table.at(place as usize)
            && is_done(link)
        {
            link.state.mode = Mode::Idle;
            self.books.agenda.strike_one();
            return true;
        }
        false
    }

    #[inline(never)]
    fn quiet_slowly(&mut self, wanted: impl Fn(usize) -> bool + Copy) -> Result<()> {
        let is_done = |link: &mut Link<Lane>| {
            wanted(link.route.pe) && link.pair.close_at_a_glance(has_no_ticket)
        };
        if self.strike_one_if(is_done) { Ok(()) } else { self.quiet_each(wanted) }
    }

    #[inline(never)]
    fn quiet_each(&mut self, wanted: impl Fn(usize) -> bool + Copy) -> Result<()> {
        if self.books.agenda.lists().active.len() > 1 {
            self.close_tails(&wanted);
        }
        let mut index = self.books.agenda.lists().active.len();
        while let Some(earlier) = index.checked_sub(1) {
            index = earlier;
            let place = self.books.agenda.lists().active[index];
            let mut lane = self.lane(place);
            if wanted(lane.link.route.pe) {
                lane.complete()?;
                if let Mode::Failed(_) = lane.link.state.mode {
                    lane.recover()?;
                }
                lane.link.state.mode = Mode::Idle;
                let pe = lane.link.route.pe;
                let Lists { active, fenced, .. } = self.books.agenda.lists();
                if !fenced.is_empty() {
                    fenced.remove(&pe);
                }
                active.swap_remove(index);
            }
        }
        if std::mem::take(&mut self.books.agenda.lists().wrote_locally) {
            atomic::fence(Ordering::SeqCst);
        }
        let has_failed = self.books.agenda.first_failure().is_some();
        let outcome = if has_failed { self.report(&wanted) } else { Ok(()) };
        self.books.agenda.tidy();
        outcome
    }

    /// Asks every queue for its last CQE before waiting for any, so that the waits overlap.
    fn close_tails(&mut self, wanted: &dyn Fn(usize) -> bool) {
        for &place in &self.books.agenda.lists().active {
            let link = self.table.at(place);
            if wanted(link.route.pe) {
                link.pair.close_tail();
            }
        }
    }

    #[cold]
    fn report(&mut self, wanted: &dyn Fn(usize) -> bool) -> Result<()> {
        let failures = &mut self.books.agenda.lists().failures;
        let first = failures.iter().copied().find(|failure| wanted(failure.route.pe));
        failures.retain(|failure| !wanted(failure.route.pe));
        first.map_or(Ok(()), |failure| Err(Error::Failed(failure)))
    }
}
