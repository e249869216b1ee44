//! A queue's sends: finding each receiver's outbox, and taking one of its receives.

use std::collections::HashMap;
use std::convert::Infallible;

use zerocopy::FromZeros;

use super::Halt;
use super::execute::each_piece;
use super::inbox::Offer;
use super::origin::Origin;
use super::outbox::Outbox;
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

#[derive(Default)]
pub(super) struct Messages {
    /// The outbox last used, kept out of the map to save a hash.
    last: Option<Box<Outbox>>,
    others: HashMap<Way, Box<Outbox>>,
}

impl Messages {
    /// The outbox to a receiver that is still there, and its first open offer.
    #[inline(always)]
    pub(super) fn await_receive(
        &mut self,
        to: Way,
        origin: &mut Origin,
    ) -> Result<(&mut Outbox, Offer), Halt> {
        if self.last.as_ref().is_none_or(|outbox| outbox.way != to) {
            self.switch(to, origin)?;
        }
        if let Some(Err(status)) = self.last.as_mut().map(|outbox| outbox.check(origin)) {
            self.last = None;
            return Err(status.into());
        }
        let found = self
            .last
            .as_deref_mut()
            .and_then(|outbox| outbox.first_offer().map(|offer| (outbox, offer)));
        found.ok_or(Halt::NoReceive(to.tpn, to.key.id))
    }

    #[cold]
    fn switch(&mut self, to: Way, origin: &mut Origin) -> Result<(), Halt> {
        let outbox = if let Some(outbox) = self.others.remove(&to) {
            outbox
        } else {
            self.others.retain(|_, outbox| outbox.is_current());
            Box::new(Outbox::open(to, origin)?)
        };
        self.others.extend(self.last.replace(outbox).map(|last| (last.way, last)));
        Ok(())
    }

    #[inline(never)]
    pub(super) fn send(
        &mut self,
        to: Way,
        letter: &Letter<'_>,
        origin: &mut Origin,
    ) -> Result<(), Halt> {
        let (body, tpn) = (letter.body.len() as usize, to.tpn);
        let fill = |place: &SharedBytes| {
            let Ok(()) = each_piece::<Infallible>(letter.body, |offset, piece| {
                place
                    .get(offset, piece.bytes().len())
                    .into_iter()
                    .for_each(|place| place.copy_from(piece.bytes()));
                Ok(())
            });
        };
        let mut envelope = Cqe {
            origin: cq::layout::Origin::new().with_remote_id(origin.queue).with_tpn(tpn),
            byte_count: letter.len,
            remote_eid: origin.eid.words(),
            ..Cqe::new_zeroed()
        };
        envelope.set_arrival(letter.arrival);
        let place = if body == 0 { None } else { envelope.make_inline(letter.arrival, body) };
        let is_inline = match (place, letter.body) {
            (None, _) => false,
            (Some(place), Payload::Inline(bytes)) => {
                place.copy_from_slice(bytes);
                true
            }
            (Some(place), Payload::Sges(_)) => {
                fill(SharedBytes::from_mut(place));
                true
            }
        };
        // Each lost race is another sender's progress.
        loop {
            let (outbox, offer) = self.await_receive(to, origin)?;
            let fits = body <= offer.room() as usize;
            envelope.set_status(if fits { Status::Success } else { Status::LocalLength });
            if fits && !is_inline {
                outbox.body(offer, body).into_iter().for_each(fill);
            }
            if outbox.take(offer, envelope) {
                // A write with an immediate has been counted as a write.
                if !matches!(letter.arrival, Arrival::WriteImm(_)) {
                    outbox.tally.count(1, body as u64);
                }
                outbox.announce(letter.solicited || !fits);
                return if fits { Ok(()) } else { Err(Status::RemoteUnsupportedRequest.into()) };
            }
        }
    }
}
