//! The call in progress: its name, its pointer arguments, and how it fails.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;
use std::{slice, thread};

use udma::rma::{self, Error};

use crate::{ending, settings};

/// How long a PE that has lost a peer lets the launcher end the job, with that peer's status.
const DEFERENCE: Duration = Duration::from_secs(1);

/// Marks the path that calls it as rare, so that the usual one runs straight on.
#[cold]
#[inline]
pub const fn rare() {}

/// The name of a call, in one register.
#[derive(Clone, Copy)]
pub struct Call(*const c_char);

impl Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it came from a static string.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy().fmt(f)
    }
}

impl Call {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }

    fn say(self, what: impl Display) {
        let pe = ending::pe().map(|pe| format!(" on PE {pe}")).unwrap_or_default();
        // One write keeps the lines of several PEs apart. With no stderr there is nobody to tell.
        let _ = io::stderr().write_all(format!("{self}{pe}: {what}\n").as_bytes());
    }

    /// Says something if `SHMEM_DEBUG` is set.
    pub fn debug(self, what: impl Display) {
        if settings::variable("DEBUG").is_some() {
            self.say(what);
        }
    }

    /// Ends the job.
    #[cold]
    #[inline(never)]
    pub fn fail(self, cause: impl Display) -> ! {
        self.say(cause);
        ending::end_job(1)
    }

    /// The value, or the end of the job.
    #[inline(always)]
    pub fn check<T>(self, result: rma::Result<T>) -> T {
        match result {
            Ok(value) => value,
            Err(error) => self.fail_with(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn fail_with(self, error: Error) -> ! {
        if let Error::Failed(_)
        | Error::PeerGone { .. }
        | Error::Driver(udma::Error::Unreachable { .. }) = error
        {
            thread::sleep(DEFERENCE);
        }
        self.fail(error)
    }

    /// An argument that counts something.
    pub fn count(self, name: &str, value: c_int) -> usize {
        usize::try_from(value)
            .unwrap_or_else(|_| self.fail(format_args!("{name} is {value}; give 0 or more")))
    }

    /// A local array, which may be null only if it is empty.
    #[inline(always)]
    pub fn array<T>(self, start: *const T, len: usize) -> *mut [T] {
        let start = match (start.is_null(), len) {
            (false, _) => start,
            (true, 0) => std::ptr::dangling(),
            (true, _) => self.fail("a pointer argument is null; give the address of an object"),
        };
        std::ptr::slice_from_raw_parts_mut(start.cast_mut(), len)
    }

    /// Stores a result.
    ///
    /// # Safety
    ///
    /// `place` must be null or writable.
    pub unsafe fn give<T: Copy>(self, place: *mut T, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.give_all(place, slice::from_ref(&value)) }
    }

    /// [`Self::give`] for an array.
    pub unsafe fn give_all<T: Copy>(self, place: *mut T, values: &[T]) {
        let place = self.array(place, values.len()).cast::<T>();
        // SAFETY: the caller's promise.
        unsafe { place.copy_from(values.as_ptr(), values.len()) }
    }
}
