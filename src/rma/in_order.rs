//! Transfers that each follow all earlier work on their queue, as those of an HCOMM stream do.
//!
//! A fence before each would do the same, at the price of a CQE for each.

use super::lane::strong;
use super::local::{Direction, Near};
use super::movement::Movement;
use super::{Context, Local, Result, Signal, Sym};
use crate::qp_table::{Route, Routing};
use crate::sqe::Reduce;

impl<R: Routing> Context<R> {
    /// Starts a transfer on the plain route to `pe`. Only a put can have a signal.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn move_in_order(
        &mut self,
        (far, near, direction): (Sym<u8>, Local<u8>, Direction),
        reduce: Option<Reduce>,
        signal: Option<Signal>,
        pe: usize,
    ) -> Result<()> {
        let near = Near::Quiet(near.place, direction);
        let movement = Movement { reduce, signal, ..Movement::new(far, near)? };
        self.on(
            (Route::to(pe), movement),
            #[inline(always)]
            |lane, movement| {
                lane.flags = strong(lane.flags);
                lane.run_quickly(movement)
            },
            #[inline(always)]
            |lane, movement| {
                lane.flags = strong(lane.flags);
                lane.run(movement)
            },
            Self::run_locally,
        )
    }
}
