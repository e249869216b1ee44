//! A queue's sends: finding each receiver's outbox, and taking one of its receives.

use std::collections::HashMap;
use std::convert::Infallible;

use zerocopy::FromZeros;

use super::Halt;
use super::courier::Opening;
use super::origin::Origin;
use super::outbox::Outbox;
use super::step::each_piece;
use super::windows::Way;
use crate::cq::{self, Arrival, Cqe, Status};
use crate::mapping::SharedBytes;
use crate::sqe::Payload;

/// What a receiver is to get.
pub(super) struct Letter<'a> {
    pub(super) arrival: Arrival,
    /// The byte count that its CQE reports.
    pub(super) len: u32,
    /// What goes into its receive.
    pub(super) body: Payload<'a>,
    pub(super) solicited: bool,
}

impl Letter<'_> {
    /// The receiver's CQE, but for its queue and slot. A short body is in it.
    #[inline(always)]
    fn envelope(&self, to: Way, origin: &Origin) -> Cqe {
        let mut envelope = Cqe {
            origin: cq::layout::Origin::new().with_remote_id(origin.queue).with_tpn(to.tpn),
            byte_count: self.len,
            remote_eid: origin.eid.words(),
            ..Cqe::new_zeroed()
        };
        envelope.set_arrival(self.arrival);
        let len = self.body.len() as usize;
        if len != 0 {
            match (envelope.make_inline(self.arrival, len), self.body) {
                (None, _) => {}
                (Some(place), Payload::Inline(bytes)) => place.copy_from_slice(bytes),
                (Some(place), Payload::Sges(_)) => self.fill(SharedBytes::from_mut(place)),
            }
        }
        envelope
    }

    /// Copies the body to a place that is as long.
    #[inline(always)]
    fn fill(&self, place: &SharedBytes) {
        let Ok(()) = each_piece::<Infallible>(self.body, |offset, piece| {
            if let Some(part) = place.get(offset, piece.bytes().len()) {
                part.copy_from(piece.bytes());
            }
            Ok(())
        });
    }
}

#[derive(Default)]
pub(super) struct Messages {
    /// The outbox last used, kept out of the map to save a hash.
    last: Option<Box<Outbox>>,
    others: HashMap<Way, Box<Outbox>, foldhash::fast::FixedState>,
}

impl Messages {
    /// The outbox to a receiver that is still there, and its first open offer.
    ///
    /// With `QUICK` it halts wherever it would need a rare call.
    #[inline(always)]
    pub(super) fn await_receive<const QUICK: bool>(
        &mut self,
        to: Way,
        origin: &mut Origin,
    ) -> Result<(&mut Outbox, Opening), Halt> {
        if !self.last.as_ref().is_some_and(|outbox| outbox.known.is(to) && outbox.is_current()) {
            if QUICK {
                return Err(Halt::Stalled);
            }
            self.switch(to, origin)?;
        }
        let outbox = self.last.as_deref_mut().ok_or(Halt::Stalled)?;
        let opening =
            outbox.courier.opening::<QUICK>().ok_or(Halt::NoReceive(to.tpn, to.key.id))?;
        Ok((outbox, opening))
    }

    /// Makes the outbox to a receiver the last one, if that is still there.
    #[inline(never)]
    fn switch(&mut self, to: Way, origin: &mut Origin) -> Result<(), Halt> {
        self.others.extend(self.last.take().map(|last| (last.known.way, last)));
        let mut outbox = if let Some(outbox) = self.others.remove(&to) {
            outbox
        } else {
            self.others.retain(|_, outbox| outbox.is_current());
            Box::new(Outbox::open(to, origin)?)
        };
        outbox.check(origin)?;
        self.last = Some(outbox);
        Ok(())
    }

    /// [`Self::send`] with no haste.
    #[inline(never)]
    pub(super) fn send_any(
        &mut self,
        to: Way,
        letter: &Letter<'_>,
        origin: &mut Origin,
    ) -> Result<(), Halt> {
        self.send::<false>(to, letter, origin)
    }

    /// With `QUICK` it halts before any effect unless the message can simply be delivered.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send<const QUICK: bool>(
        &mut self,
        to: Way,
        letter: &Letter<'_>,
        origin: &mut Origin,
    ) -> Result<(), Halt> {
        let (body, mut envelope) = (letter.body.len() as usize, letter.envelope(to, origin));
        // Each lost race is another sender's progress.
        loop {
            let (outbox, opening) = self.await_receive::<QUICK>(to, origin)?;
            let fits = body <= opening.offer.room() as usize;
            if QUICK && !fits {
                return Err(Halt::Stalled);
            }
            envelope.set_status(if fits { Status::Success } else { Status::LocalLength });
            if fits && !{ envelope.head }.inline() {
                outbox
                    .courier
                    .body(opening.offer, body)
                    .into_iter()
                    .for_each(|place| letter.fill(place));
            }
            if outbox.courier.take(opening, envelope) {
                // A write with an immediate has been counted as a write.
                if !matches!(letter.arrival, Arrival::WriteImm(_)) {
                    outbox.tally.count(1, body as u64);
                }
                outbox.announce(letter.solicited || !fits);
                return if fits { Ok(()) } else { Err(Status::RemoteUnsupportedRequest.into()) };
            }
            if QUICK {
                return Err(Halt::Stalled);
            }
        }
    }
}
