//! Transfers.

use super::{Posted, or_detour};
use crate::mapping::Borrowed;
use crate::rma::lane::{Open, strong};
use crate::rma::movement::{Movement, fuse};
use crate::rma::{Amo, Signal};
use crate::sqe::{Flags, Opcode, Payload, Request, Sge};

impl Movement<'_> {
    /// The opcode of a put with this signal, if one WQE could do both.
    #[inline(always)]
    fn put_opcode(self) -> Option<Opcode> {
        let Some(signal) = self.signal else { return Some(Opcode::Write) };
        signal
            .fused()
            .map(|(_, adds)| if adds { Opcode::WriteAtomicAdd } else { Opcode::WriteNotify })
    }
}

impl Open<'_> {
    /// [`Self::run`] by the express way. Each form of payload has its own copy of all the steps,
    /// or the target would be loaded before they part, and be spilled.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rma) fn run_quickly(&mut self, movement: Movement<'_>) -> Option<Posted<()>> {
        let (memory, can_stay) =
            movement.near.resolve(&self.world.heap, self.books.takes_any_memory).ok()?;
        if let Borrowed::Plain(bytes) = memory {
            if let Ok(word) = <&[u8; 8]>::try_from(bytes) {
                // SAFETY: an inline request names no memory.
                return unsafe { self.post_known(movement, memory, Payload::Inline(word)) };
            }
            if bytes.len() <= self.link.pair.limits().max_inline(movement.put_opcode()?)? {
                // SAFETY: as above.
                return unsafe { self.post_known(movement, memory, Payload::Inline(bytes)) };
            }
        }
        let sges = [Sge::of(memory.bytes().as_ptr()).ok()?];
        if !can_stay {
            let request = self.known_request(movement, memory, Payload::Sges(&sges))?;
            // SAFETY: the memory is borrowed for the call.
            return unsafe { self.call_quickly(request) };
        }
        // SAFETY: `Near::resolve` has found that the memory can stay with the device.
        unsafe { self.post_known(movement, memory, Payload::Sges(&sges)) }
    }

    /// [`Self::run_quickly`] for a `signal` that is no plain store, and so most often a second WQE.
    #[inline(never)]
    pub(in crate::rma) fn run_and_update(
        &mut self,
        &Movement { far, near, reduce, ticket, .. }: &Movement<'_>,
        signal: Signal,
    ) -> Option<Posted<()>> {
        if far.len == 0 || reduce.is_some() || ticket.is_some() {
            return None;
        }
        let lane = &mut Open { flags: Flags::RELAXED, ..self.apart() };
        let data = Movement { far, near, reduce: None, signal: None, ticket: None };
        let (span, limits) = (or_detour(signal.span())?, lane.link.pair.limits());
        let word = lane.known_remote(span)?;
        if fuse(lane.known_remote(far)?, signal, word, false, limits).is_some() {
            return lane.run_quickly(data.signal(signal));
        }
        or_detour(signal.amo.check(limits))?;
        Some(lane.run_quickly(data)?.and_then(|()| {
            lane.flags = strong(Flags::RELAXED.unsignalled());
            if let Some((value, true)) = signal.fused()
                && lane.update_quickly(Amo::Add(value).into(), span).is_some()
            {
                return Ok(());
            }
            lane.books.activate_if_idle(lane.link);
            lane.apart().signal(signal.amo, word).map_err(|error| lane.books.keep(error))
        }))
    }

    /// # Safety
    ///
    /// As for [`Self::post`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn post_known(
        &mut self,
        movement: Movement<'_>,
        memory: Borrowed<'_>,
        payload: Payload<'_>,
    ) -> Option<Posted<()>> {
        // SAFETY: the caller's promise.
        unsafe {
            self.post_quickly(
                movement.ticket,
                #[inline(always)]
                |lane| lane.known_request(movement, memory, payload),
            )
        }?;
        self.flying(movement.ticket);
        Some(Ok(()))
    }

    /// The one WQE of a movement whose `payload` is `memory`, if its segments have been imported.
    #[inline(always)]
    fn known_request<'p>(
        &self,
        Movement { far, reduce, signal, .. }: Movement<'_>,
        memory: Borrowed<'_>,
        payload: Payload<'p>,
    ) -> Option<Request<'p>> {
        // Both are found before either is loaded, or the first would be spilled.
        let signal = match signal {
            Some(signal) => Some((signal, self.known_place(or_detour(signal.span())?)?)),
            None => None,
        };
        let data = self.known_remote(far)?;
        let mut request = Request { flags: self.flags, reduce, payload, ..data.request(memory) };
        if let Some((signal, word)) = signal {
            let limits = self.link.pair.limits();
            request.op = fuse(data, signal, word.into(), reduce.is_some(), limits)?;
        }
        Some(request)
    }
}
