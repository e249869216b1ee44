//! The shim under loom. Outside a model it behaves as the plain one does.
//!
//! Loom's atomics cannot lie in a mapping. So each word stays where it is, and a model keeps a loom
//! atomic for its address.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(crate) use loom::sync::{Condvar, Mutex};

use super::model::{self, Run};

pub(crate) const IS_CHECKED: bool = true;

/// Code that takes this for the atomic inside still runs, but the model does not see it.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(crate) struct Word<A>(A);

impl<A> Deref for Word<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

macro_rules! words {
    ($($atomic:ty: $value:ty = $narrow:expr;)*) => {$(
        #[allow(dead_code, reason = "not every width has a use for every operation")]
        impl Word<$atomic> {
            pub(crate) fn new(value: $value) -> Self {
                Self(value.into())
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                let Some(run) = Run::current() else { return self.0.load(order) };
                $narrow(self.shadow(&run).load(run.weaken(order)))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                if let Some(run) = Run::current() {
                    self.shadow(&run).store(value.into(), run.weaken(order));
                }
                self.0.store(value, order);
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                let Some(run) = Run::current() else { return self.0.swap(value, order) };
                let old = self.shadow(&run).swap(value.into(), run.weaken(order));
                self.0.store(value, Relaxed);
                $narrow(old)
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                order: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let Some(run) = Run::current() else {
                    return self.0.compare_exchange(old, new, order, failure);
                };
                let found = self.shadow(&run).compare_exchange(old.into(), new.into(), run.weaken(order));
                found.inspect(|_| self.0.store(new, Relaxed)).map($narrow).map_err($narrow)
            }

            fn shadow<'a>(&self, run: &'a Run) -> &'a model::Shadow {
                run.shadow(std::ptr::from_ref(self).addr(), self.0.load(Relaxed).into())
            }
        }
    )*};
}

words! {
    AtomicBool: bool = |wide| wide != 0;
    AtomicU32: u32 = |wide| wide as u32;
    AtomicU64: u64 = |wide| wide;
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    let Some(run) = Run::current() else { return std::sync::atomic::fence(order) };
    if run.weaken(order) != Relaxed {
        loom::sync::atomic::fence(order);
    }
}

pub(crate) fn reads<T>(place: *const T) {
    Run::current().inspect(|run| run.cells(place).for_each(|cell| cell.with(drop)));
}

pub(crate) fn writes<T>(place: *const T) {
    Run::current().inspect(|run| run.cells(place).for_each(|cell| cell.with_mut(drop)));
}

#[derive(Default)]
pub(crate) struct Lock<T> {
    value: parking_lot::Mutex<T>,
    /// Made on first use: unlike an atomic, loom's lock orders nothing by being made.
    turn: std::sync::OnceLock<Mutex<()>>,
}

pub(crate) struct LockGuard<'a, T> {
    value: parking_lot::MutexGuard<'a, T>,
    _turn: Option<loom::sync::MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: value.into(), turn: std::sync::OnceLock::new() }
    }

    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        let turn = Run::current().and_then(|_| self.turn.get_or_init(Mutex::default).lock().ok());
        LockGuard { value: self.value.lock(), _turn: turn }
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
