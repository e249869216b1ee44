//! What threads share, by the names under which a model checker can stand in for it.
//!
//! In the library's own tests with the `loom` feature, these are `checked`'s. In every other build
//! they are the plain types, and the functions are empty.

#[cfg(all(test, feature = "loom"))]
mod checked;
#[cfg(all(test, feature = "loom"))]
pub(crate) mod model;

#[cfg(all(test, feature = "loom"))]
pub(crate) use checked::*;
#[cfg(not(all(test, feature = "loom")))]
pub(crate) use plain::*;

pub(crate) type AtomicBool = Word<std::sync::atomic::AtomicBool>;
pub(crate) type AtomicU64 = Word<std::sync::atomic::AtomicU64>;

#[cfg(not(all(test, feature = "loom")))]
mod plain {
    pub(crate) use std::sync::atomic::fence;
    pub(crate) use std::sync::{Condvar, Mutex};

    pub(crate) use parking_lot::{Mutex as Lock, MutexGuard as LockGuard};

    /// Whether a checker is watching, which sees neither barriers nor system calls.
    pub(crate) const IS_CHECKED: bool = false;

    /// An atomic, in place: it may lie in a mapping.
    pub(crate) type Word<A> = A;

    /// Notes a read that is not atomic, and so must be ordered with every write.
    #[inline(always)]
    pub(crate) fn reads<T>(_place: *const T) {}

    /// Notes a write that is not atomic, and so must be ordered with every other access.
    #[inline(always)]
    pub(crate) fn writes<T>(_place: *const T) {}
}
