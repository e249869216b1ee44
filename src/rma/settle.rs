//! What comes back from a queue: completions, failures, and recovery.
//!
//! A queue stops at its first failure, so that no signal or fenced write outlives the data before it.

use super::lane::{Mode, Open, ticket};
use super::ledger::{Entry, Retry, Ticket};
use super::{Error, Failure, Result};
use crate::cq::Status;
use crate::queue::{Completion, State};
use crate::sqe::Opcode;

impl Open<'_> {
    /// Handles every completion that is ready, and the failure of a closing NOP, which has none.
    pub(super) fn reap(&mut self) -> Result<()> {
        self.settle_all()?;
        if self.link.pair.state() != State::Ready
            && let Some((opcode, status, incident)) = self.link.pair.take_own_failure()
        {
            self.fail(Failure { route: self.link.route, opcode, status, incident });
        }
        Ok(())
    }

    fn settle_all(&mut self) -> Result<()> {
        while let Some(completion) = self.link.pair.poll_one()? {
            self.settle(completion);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, Completion { id, opcode, status, incident, .. }: Completion) {
        let lane = &mut self.link.state;
        if !status.is_success() {
            let incident = incident.map(|incident| *incident);
            self.fail(Failure { route: self.link.route, opcode, status, incident });
        } else if matches!(lane.mode, Mode::Behind(fence) if fence == (id >> 32) as u32) {
            lane.mode = Mode::Streaming;
        }
        if let Some(ticket) = ticket(id) {
            self.redeem(ticket, status.is_success());
        }
    }

    /// Acts on the completion of a WQE that has a ticket: tries again, or ends the operation.
    #[inline(always)]
    fn redeem(&mut self, ticket: Ticket, succeeded: bool) {
        match self.books.ledger.entry(ticket) {
            Entry { flying, retry: None, is_wanted: true, .. } if succeeded => *flying = None,
            _ => self.redeem_any(ticket, succeeded),
        }
    }

    fn redeem_any(&mut self, ticket: Ticket, succeeded: bool) {
        let mut is_done = succeeded;
        if let Some(retry) = self.books.ledger.entry(ticket).retry.take() {
            (self.link.state.looping, self.books.looping) =
                (self.link.state.looping - 1, self.books.looping - 1);
            let old = retry.amo.narrow(self.books.ledger.entry(ticket).old_value());
            if succeeded && old != retry.guess {
                // A queue that has stopped refuses this, and the operation then fails with it.
                let retried = self
                    .make_room()
                    .and_then(|()| self.attempt(Some(ticket), Retry { guess: old, ..retry }));
                if retried.is_ok() {
                    return;
                }
                is_done = false;
            }
        }
        let flushed = Failure {
            route: self.link.route,
            opcode: Opcode::Cas,
            status: Status::Flushed,
            incident: None,
        };
        let cause =
            if let Mode::Failed(failure) = self.link.state.mode { failure } else { flushed };
        let entry = self.books.ledger.entry(ticket);
        entry.flying = None;
        if !entry.is_wanted {
            self.books.ledger.close(ticket);
        } else if !is_done {
            entry.failure = Some(cause.into());
        }
        // A retry that was never posted has no completion to tell `quiet` of it.
        if !is_done {
            self.fail(cause);
        }
    }

    /// Notes the queue's first failure. Those after it are only its consequences; and so is a
    /// flush, which may be noted before its cause.
    #[cold]
    fn fail(&mut self, failure: Failure) {
        let lists = self.books.agenda.lists();
        match std::mem::replace(&mut self.link.state.mode, Mode::Failed(failure)) {
            Mode::Failed(first)
                if first.status == Status::Flushed && failure.status != first.status =>
            {
                lists.failures.retain(|&other| other != first);
            }
            first @ Mode::Failed(_) => return self.link.state.mode = first,
            Mode::Idle => lists.active.push(self.link.place),
            _ => {}
        }
        lists.failures.push(failure);
    }

    /// Waits until everything on the queue has ended, well or badly.
    pub(super) fn complete(&mut self) -> Result<()> {
        // What is ready is cheaper to poll than to have set aside by the drain.
        self.link.pair.ring_held();
        while let Some(completion) = self.link.pair.poll_plain() {
            self.settle(completion);
        }
        while !self.link.pair.is_idle() {
            self.link.pair.drain().map_err(|error| self.explain(error))?;
            if self.link.pair.has_absorbed() || self.link.pair.state() != State::Ready {
                self.reap()?;
            }
        }
        Ok(())
    }

    /// Makes a queue that has failed and completed take work again.
    #[cold]
    pub(super) fn recover(&mut self) -> Result<()> {
        self.link.pair.recover()?;
        self.books.ledger.land(self.link.place);
        self.link.pair.take_own_failure();
        self.settle_all()
    }

    /// Takes over from a blocking call of the queue pair, which has waited for all earlier work too.
    #[inline(always)]
    pub(super) fn after<T>(&mut self, outcome: crate::Result<T>) -> Result<T> {
        match outcome {
            Ok(value)
                if !self.link.pair.has_absorbed()
                    && matches!(self.link.state.mode, Mode::Streaming) =>
            {
                Ok(value)
            }
            Ok(value) => self.apart().after_success().map(|()| value),
            Err(error) => Err(self.apart().after_error(error).unwrap_or_else(|error| error)),
        }
    }

    #[cold]
    fn after_success(&mut self) -> Result<()> {
        self.reap()?;
        self.check()?;
        self.link.state.mode = Mode::Streaming;
        Ok(())
    }

    /// A call's own failure is reported here and now, and leaves the queue fit for more. An earlier
    /// operation's stays for `quiet` as well.
    #[cold]
    fn after_error(&mut self, error: crate::Error) -> Result<Error> {
        let has_stopped = self.link.pair.state() != State::Ready;
        if has_stopped {
            self.link.pair.flush()?;
        }
        self.settle_all()?;
        let error = self.explain(error);
        match (self.link.state.mode, &error) {
            (Mode::Failed(_), Error::Stalled { .. }) => {}
            (Mode::Failed(_), &Error::Failed(own)) => {
                self.fail(own);
                self.check()?;
            }
            (Mode::Failed(_), _) => self.check()?,
            _ if has_stopped => self.recover()?,
            _ => {}
        }
        Ok(error)
    }

    /// Gives an error of the queue pair its route and its operation.
    #[cold]
    pub(super) fn explain(&mut self, error: crate::Error) -> Error {
        let route = self.link.route;
        match error {
            crate::Error::Failed { opcode, status, incident } => Error::Failed(Failure {
                route,
                opcode,
                status,
                incident: incident.map(|incident| *incident),
            }),
            crate::Error::TimedOut { after, oldest: Some(oldest), .. } => {
                Error::Stalled { route, opcode: oldest.request.opcode, after, oldest }
            }
            other => other.into(),
        }
    }
}
