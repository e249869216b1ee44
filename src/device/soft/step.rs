//! What a request does to one range of a segment.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use super::Halt;
use super::action::Action;
use super::windows::{Way, Window, Windows};
use crate::cq::Status;
use crate::hint::rare;
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::reduce;
use crate::sqe::{Op, Operator, Payload, Reduce, Request, Signal};

/// Calls `f` for each range of a payload that is not empty, with its offset in the whole.
#[inline(always)]
pub(super) fn each_piece<E>(
    payload: Payload<'_>,
    mut f: impl FnMut(usize, Borrowed<'_>) -> Result<(), E>,
) -> Result<(), E> {
    match payload {
        Payload::Inline(bytes) => f(0, Borrowed::Plain(bytes)),
        Payload::Sges(sges) => {
            let mut offset = 0;
            for sge in sges {
                if sge.len != 0 {
                    // SAFETY: SGEs come only from the request that is running, whose poster vouched for
                    // them, or name its bytes in the ring. Only its destination is written.
                    f(offset, Borrowed::Destination(unsafe { SharedBytes::of_sge(sge) }))?;
                }
                offset += sge.len as usize;
            }
            Ok(())
        }
    }
}

/// Whether a write may still be in this CPU's store buffer.
#[derive(Default)]
pub(super) struct Unflushed(bool);

impl Unflushed {
    /// Makes finished writes visible everywhere, as a CQE promises and a later read assumes.
    #[inline(always)]
    pub(super) fn flush(&mut self) {
        if self.0 {
            self.0 = false;
            fence(SeqCst);
        }
    }
}

/// One range of a segment, and what to do with it.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) way: Way,
    pub(super) addr: u64,
    pub(super) len: u64,
    pub(super) action: Action,
    pub(super) local: Payload<'a>,
    /// For a read: how to combine the data into local memory.
    pub(super) combine: Option<Reduce>,
    /// Whether this is the request's data, which its route counts.
    is_data: bool,
}

impl<'a> Step<'a> {
    /// The step that moves the `len` bytes of a one-sided request.
    #[inline(always)]
    pub(super) fn of(request: &Request<'a>, len: u64) -> Result<Self, Status> {
        let Request { op, ref target, payload: local, reduce, .. } = *request;
        if reduce.is_some_and(|how| how.operator == Operator::Equal) {
            return Err(Status::UnsupportedOpcode);
        }
        let (action, combine) = match op {
            Op::Read { .. } => (Action::Read, reduce),
            Op::Faa { add, .. } => (Action::FetchAdd(add), None),
            Op::Cas { compare, swap, .. } => (Action::CompareSwap { compare, swap }, None),
            _ => (reduce.map_or(Action::Write, Action::Reduce), None),
        };
        let (way, addr) = (Way::to(target), op.remote_addr().unwrap_or(0));
        Ok(Self { way, addr, len, action, local, combine, is_data: true })
    }

    /// The step that follows this one and acts on `word`, over the same path.
    #[inline(always)]
    pub(super) fn then<'b>(&self, word: Signal, action: Action, local: Payload<'b>) -> Step<'b> {
        let way = Way { key: word.key, ..self.way };
        Step { way, addr: word.addr, len: 8, action, local, combine: None, is_data: false }
    }

    /// Counts it as `weight` requests of its route.
    #[inline(always)]
    pub(super) fn count(&self, window: &Window, weight: u64) {
        if self.is_data {
            window.tally.count(weight, self.len);
        }
    }

    /// Its bytes, if `window` is open for it and mapped here.
    #[inline(always)]
    pub(super) fn mapped<'w>(&self, window: &'w Window) -> Option<&'w SharedBytes> {
        if window.is_open_for(self.way)
            && let Some(bytes) = window.mapped(self.addr, self.len, self.action)
        {
            return Some(bytes);
        }
        rare();
        None
    }

    /// Its window and its bytes, if they are known and mapped here.
    #[inline(always)]
    pub(super) fn find<'w>(&self, windows: &'w Windows) -> Option<(&'w Window, &'w SharedBytes)> {
        let window = windows.find(self.way.route())?;
        Some((window, self.mapped(window)?))
    }

    /// Does it to `remote`, which are its bytes in `window`.
    #[inline(always)]
    pub(super) fn apply(
        self,
        (window, remote): (&Window, &SharedBytes),
        weight: u64,
        unflushed: &mut Unflushed,
    ) -> Result<(), Halt> {
        let Self { action, combine, .. } = self;
        self.count(window, weight);
        match action {
            Action::Read => unflushed.flush(),
            // Earlier WQEs' data must not be seen to land after this one's.
            Action::Write | Action::Reduce(_) => fence(Release),
            Action::CompareSwap { .. } | Action::FetchAdd(_) => {}
        }
        let outcome = each_piece(
            self.local,
            #[inline(always)]
            |offset, piece| {
                let remote = remote.get(offset, piece.bytes().len()).ok_or(Status::LocalLength)?;
                match (piece, combine) {
                    _ if action.is_outbound() => action.push(remote, piece),
                    (Borrowed::Destination(local), None) => action.pull(remote, local),
                    (Borrowed::Destination(local), Some(how)) => reduce(local, remote.into(), how),
                    _ => Err(Status::LocalAccess),
                }
            },
        );
        if action.is_outbound() {
            unflushed.0 = true;
            return Ok(outcome?);
        }
        Ok(outcome.and_then(|()| window.confirm_read())?)
    }
}
