//! A value that its owner uses without a lock, except while it is lent to another thread.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::shim::{self, AtomicBool, Lock, LockGuard};

/// While `lent` is clear, only the owner touches the value. While it is set, whoever holds the lock
/// does. It changes only under the lock, and only the owner sets it.
pub(super) struct Baton<T> {
    value: UnsafeCell<T>,
    lent: AtomicBool,
    lock: Lock<()>,
}

// SAFETY: the rule above gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Baton<T> {}

/// The value, under the lock.
pub(super) struct Held<'a, T> {
    baton: &'a Baton<T>,
    /// Whether the value is to be lent once this is dropped.
    pub(super) lent: bool,
    _lock: LockGuard<'a, ()>,
    /// Or this would be `Sync` for a value that is only `Send`.
    _value: PhantomData<&'a mut T>,
}

impl<T> Baton<T> {
    pub(super) fn new(value: T, lent: bool) -> Self {
        Self { value: UnsafeCell::new(value), lent: AtomicBool::new(lent), lock: Lock::new(()) }
    }

    #[inline(always)]
    pub(super) fn is_lent(&self) -> bool {
        // Pairs with the store in `Held::drop`, which follows a borrower's last use.
        self.lent.load(Acquire)
    }

    /// The value, unless it is lent.
    ///
    /// # Safety
    ///
    /// Only the owner may call this or [`Self::claim`], and no two of the results may be in use at once.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller is the only one")]
    pub(super) unsafe fn at_home(&self) -> Option<&mut T> {
        // SAFETY: the value is not lent, and only this caller could lend it.
        if self.is_lent() { None } else { Some(unsafe { self.assume_at_home() }) }
    }

    /// # Safety
    ///
    /// As for [`Self::at_home`], which must have given the value since it was last lent.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller is the only one")]
    pub(super) unsafe fn assume_at_home(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.place() }
    }

    /// The value, for its owner, whether or not it is lent.
    ///
    /// # Safety
    ///
    /// As for [`Self::at_home`], for as long as the result lives.
    pub(super) unsafe fn claim(&self) -> Held<'_, T> {
        self.hold()
    }

    /// The value, if it is lent.
    pub(super) fn borrow(&self) -> Option<Held<'_, T>> {
        Some(self.hold()).filter(|held| held.lent)
    }

    #[inline(always)]
    fn place(&self) -> *mut T {
        shim::writes(self.value.get());
        self.value.get()
    }

    fn hold(&self) -> Held<'_, T> {
        let lock = self.lock.lock();
        Held { baton: self, lent: self.is_lent(), _lock: lock, _value: PhantomData }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held, and either the value is lent or this is its owner.
        unsafe { &*self.baton.place() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.baton.place() }
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        if self.lent != self.baton.is_lent() {
            self.baton.lent.store(self.lent, Release);
        }
    }
}
