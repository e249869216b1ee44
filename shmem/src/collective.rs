//! The collective calls: from C's arguments to the steps of a meeting.

use std::ffi::c_int;

use udma::rma::{Rma, Strides, Sym};

use crate::call::Call;
use crate::combine::Combine;
use crate::context;
use crate::meeting::Party;
use crate::runtime::{CtxHandle, Runtime, TeamHandle};
use crate::transfer::Spacing;

#[inline(never)]
pub fn barrier_all(call: Call) {
    Runtime::get(call).barrier(call, Rma::barrier);
}

#[inline(never)]
pub fn sync_team(call: Call, team: TeamHandle) -> c_int {
    if team != TeamHandle::WORLD {
        return Party::team(call, team).barrier();
    }
    barrier_all(call);
    0
}

/// Whether a broadcast fills its root's `dest`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Receives,
    OnlySends,
}

/// Up to this many members, reaching each one costs less than the rounds that would sum their lengths.
const FEW: usize = 16;

impl Party {
    fn bytes(self, address: *const u8, len: usize) -> Sym<u8> {
        Runtime::get(self.call).memory.bytes(self.call, address, len)
    }

    /// It serves for a sync too, from which many programs expect more than it promises.
    #[inline(never)]
    #[expect(clippy::redundant_closure_for_method_calls, reason = "a path would fix the lifetime")]
    pub fn barrier(self) -> c_int {
        context::quiet(self.call, CtxHandle::DEFAULT);
        self.meet(|meeting| meeting.sync())
    }

    #[inline(never)]
    pub fn broadcast(
        self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: c_int,
        role: Root,
    ) -> c_int {
        let (dest, source) = (self.bytes(dest, len), self.bytes(source, len));
        let root = self.group.named(self.call, root);
        self.meet(|meeting| {
            meeting.broadcast(dest, source, root)?;
            if self.me == root && role == Root::Receives {
                meeting.copy(dest, source)
            } else {
                Ok(())
            }
        })
    }

    #[inline(never)]
    pub fn collect_equal(self, dest: *mut u8, source: *const u8, len: usize) -> c_int {
        let dest = self.bytes(dest, len.saturating_mul(self.group.size));
        self.meet(|meeting| {
            meeting.copy(dest.part(self.me * len, len)?, self.bytes(source, len))?;
            meeting.gather(dest, |_, member| Ok(member * len))
        })
    }

    #[inline(never)]
    #[expect(clippy::redundant_closure_for_method_calls, reason = "a path would fix the lifetime")]
    pub fn collect(self, dest: *mut u8, source: *const u8, len: usize) -> c_int {
        let source = self.bytes(source, len);
        self.meet(|meeting| {
            if self.group.size <= FEW {
                return meeting.collect_directly(|len| self.bytes(dest, len), source);
            }
            meeting.with_sums(len, |meeting| {
                let dest = self.bytes(dest, meeting.sum_before(self.group.size)?);
                let mine = dest.part(meeting.sum_before(self.me)?, len)?;
                meeting.copy(mine, source)?;
                meeting.gather(dest, |meeting, member| meeting.sum_before(member))
            })
        })
    }

    /// `block` is what one member has for another.
    #[inline(never)]
    pub fn all_to_all(self, dest: *mut u8, source: *const u8, block: Spacing) -> c_int {
        if block.count == 0 {
            return self.barrier();
        }
        let whole = Spacing { count: block.count.saturating_mul(self.group.size), ..block };
        let dest = self.bytes(dest, whole.extent(block.dest));
        let source = self.bytes(source, whole.extent(block.source));
        let part = |array: Sym<u8>, stride, member: usize| {
            array.part(member * block.count * stride, block.extent(stride))
        };
        self.meet(|meeting| {
            let from = part(source, block.source, self.me)?;
            meeting.visit_all(|queues, member, pe| {
                let (into, Strides { count, block: len, remote, local }) =
                    (part(dest, block.dest, member)?, block.inward());
                queues.batch(|queues| {
                    (0..count).try_for_each(|nth| {
                        queues.get_nbi(
                            into.part(nth * local, len)?,
                            from.part(nth * remote, len)?,
                            pe,
                        )
                    })
                })
            })
        })
    }

    #[inline(never)]
    pub fn reduce(
        self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        width: usize,
        combine: Combine,
    ) -> c_int {
        let len = count.saturating_mul(width);
        let (dest, source) = (self.bytes(dest, len), self.bytes(source, len));
        self.meet(|meeting| meeting.reduce(dest, source, width.max(1), combine))
    }
}
