//! Locks: a queue of PEs, first come first served, in which each waits on its own memory.
//!
//! A `long` is two words. One PE's first word names the last PE in the queue. Each PE's second word
//! names its successor, and says whether its predecessor has handed the lock on. A name is a PE's
//! number plus one.

use std::ffi::c_long;

use udma::rma::{Amo, Sym};

use crate::call::Call;
use crate::context::{self, waiting};
use crate::runtime::{CtxHandle, Runtime};

const GRANTED: u32 = 1 << 31;
/// The PE that keeps the end of the queue.
const HOME: usize = 0;

pub struct Lock {
    call: Call,
    last: Sym<u32>,
    node: Sym<u32>,
    name: u32,
}

impl Lock {
    pub fn at(call: Call, address: *mut c_long) -> Self {
        let runtime = Runtime::get(call);
        let words = runtime.memory.array(call, address.cast(), 2);
        let [last, node] = [0, 1].map(|index| call.check(words.at(index)));
        Self { call, last, node, name: runtime.teams.world.me as u32 + 1 }
    }

    pub fn try_set(&self) -> bool {
        waiting(self.call, |queues| queues.compare_swap(self.last, 0, self.name, HOME)) == 0
    }

    pub fn set(&self) {
        waiting(self.call, |queues| {
            let last = queues.fetch(self.last, Amo::Set(self.name), HOME)?;
            let Some(before) = (last as usize).checked_sub(1) else { return Ok(()) };
            queues.fetch_add(self.node, self.name, before)?;
            queues.wait_for_pe(before, |heap| {
                Ok((heap.view(self.node)?.get(0)? & GRANTED != 0).then_some(()))
            })
        });
    }

    pub fn clear(&self) {
        context::quiet(self.call, CtxHandle::DEFAULT);
        waiting(self.call, |queues| {
            let next = match queues.compare_swap(self.last, self.name, 0, HOME)? {
                0 => self.call.fail("the lock is not set; clear only one that this PE holds"),
                last if last == self.name => None,
                _ => Some(queues.wait_for(|heap| {
                    Ok((heap.view(self.node)?.get(0)? & !GRANTED).checked_sub(1))
                })?),
            };
            queues.heap().view(self.node)?.set(0, 0)?;
            next.map_or(Ok(0), |next| queues.fetch_add(self.node, GRANTED, next as usize))
        });
    }
}
