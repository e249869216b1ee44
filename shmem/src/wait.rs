//! Waiting for and testing this PE's own variables.

use std::ffi::c_int;

use udma::rma::{self, Compare, Plain, Sym, View};

use crate::call::Call;
use crate::constants::{
    SHMEM_CMP_EQ, SHMEM_CMP_GE, SHMEM_CMP_GT, SHMEM_CMP_LE, SHMEM_CMP_LT, SHMEM_CMP_NE,
};
use crate::context::waiting;
use crate::runtime::Runtime;

fn comparison(call: Call, cmp: c_int) -> Compare {
    match cmp {
        SHMEM_CMP_EQ => Compare::Eq,
        SHMEM_CMP_NE => Compare::Ne,
        SHMEM_CMP_GT => Compare::Gt,
        SHMEM_CMP_GE => Compare::Ge,
        SHMEM_CMP_LT => Compare::Lt,
        SHMEM_CMP_LE => Compare::Le,
        _ => call.fail(format_args!("cmp is {cmp}; give a SHMEM_CMP_ constant")),
    }
}

#[inline(never)]
pub fn read<T: Plain>(call: Call, word: *const u8) -> T {
    let word = Runtime::get(call).memory.array(call, word, 1);
    waiting(call, |queues| queues.progress().and(queues.heap().view(word)?.get(0)))
}

#[inline(never)]
pub fn test<T: Plain + PartialOrd>(call: Call, word: *const u8, cmp: c_int, value: T) -> bool {
    comparison(call, cmp).holds(read(call, word), value)
}

#[inline(never)]
pub fn until<T: Plain + PartialOrd>(call: Call, word: *const u8, cmp: c_int, value: T) -> T {
    let word = Runtime::get(call).memory.array(call, word, 1);
    waiting(call, |queues| queues.wait_until(word, comparison(call, cmp), value))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Wait,
    Test,
}

/// What the words are compared with.
#[derive(Clone, Copy)]
pub enum Values<T> {
    One(T),
    Each(*const u8),
}

/// A condition on an array of words.
pub struct Watch<'a, T> {
    call: Call,
    words: Sym<T>,
    /// Not 0 for a word that is left out. It may be empty.
    status: &'a [c_int],
    compare: Compare,
    values: Values<T>,
}

impl<T: Plain + PartialOrd> Watch<'_, T> {
    /// # Safety
    ///
    /// `status`, unless it is null, and an array of values must have `len` elements.
    #[inline(never)]
    pub unsafe fn new(
        call: Call,
        words: *const u8,
        len: usize,
        status: *const c_int,
        cmp: c_int,
        values: Values<T>,
    ) -> Self {
        let words = Runtime::get(call).memory.array(call, words, len);
        // SAFETY: the caller's promise.
        let status = unsafe { &*call.array(status, if status.is_null() { 0 } else { len }) };
        Self { call, words, status, compare: comparison(call, cmp), values }
    }

    /// The words that are not left out, from `first` round to the one before it.
    fn watched(&self, first: usize) -> impl Iterator<Item = usize> {
        let all = (first..self.words.len()).chain(0..first);
        all.filter(|&index| self.status.get(index).is_none_or(|&status| status == 0))
    }

    fn holds(&self, words: View<'_, T>, index: usize) -> bool {
        let value = match self.values {
            Values::One(value) => value,
            // SAFETY: the promise of `new`'s caller.
            Values::Each(all) => unsafe { (*self.call.array(all.cast(), words.len()))[index] },
        };
        self.compare.holds(self.call.check(words.get(index)), value)
    }

    /// Looks once, or until something is found. Nobody waits for an empty set.
    fn look<F>(&self, mode: Mode, mut find: impl FnMut(View<'_, T>) -> Option<F>) -> Option<F> {
        let mut find = |heap: &rma::Heap| Ok(find(heap.view(self.words)?));
        waiting(self.call, |queues| {
            if mode == Mode::Wait && self.watched(0).next().is_some() {
                queues.wait_for(find).map(Some)
            } else {
                queues.progress().and(find(queues.heap()))
            }
        })
    }

    #[inline(never)]
    pub fn all(&self, mode: Mode) -> bool {
        let mut left = self.watched(0).peekable();
        let found = self.look(mode, |words| {
            while left.next_if(|&index| self.holds(words, index)).is_some() {}
            left.peek().is_none().then_some(())
        });
        found.is_some()
    }

    /// Repeated calls must reach every word that holds, so each starts at a random one.
    #[inline(never)]
    pub fn any(&self, mode: Mode) -> usize {
        let first = fastrand::usize(..self.words.len().max(1));
        self.look(mode, |words| self.watched(first).find(|&index| self.holds(words, index)))
            .unwrap_or(usize::MAX)
    }

    /// # Safety
    ///
    /// `indices` must have room for every word.
    #[inline(never)]
    pub unsafe fn some(&self, mode: Mode, indices: *mut usize) -> usize {
        let indices = self.call.array(indices, self.words.len()).cast::<usize>();
        let found = self.look(mode, |words| {
            let held = self.watched(0).filter(|&index| self.holds(words, index)).enumerate();
            held.fold(None, |_, (count, index)| {
                // SAFETY: the caller's promise.
                unsafe { indices.add(count).write(index) };
                Some(count + 1)
            })
        });
        found.unwrap_or(0)
    }
}
