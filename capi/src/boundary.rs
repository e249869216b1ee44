//! What every call does at the boundary: check its arguments, catch panics, and return a code.

use std::any::type_name;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::time::Duration;

use zerocopy::{IntoBytes, TryFromBytes};

use crate::error::{Failed, Result, udma_result};

/// A time-out that never passes.
pub const UDMA_FOREVER: u64 = u64::MAX;

/// Rebinds each named pointer to what it points to, or returns the error for a null one.
macro_rules! given {
    ($($pointer:ident),+) => {$(
        let Some($pointer) = $pointer else {
            return Err($crate::error::Failed::null(stringify!($pointer)).into());
        };
    )+};
}

/// Evaluates `body` in a function of its own, which takes the named arguments of the C call. So the
/// call reaches it by a jump, and its other paths save no registers for it.
macro_rules! apart {
    (($($name:ident),*), $body:expr) => {{
        #[inline(never)]
        #[expect(non_camel_case_types, reason = "each argument names its type")]
        extern "C" fn apart<$($name),*>(
            $($name: $name,)*
            body: impl FnOnce($($name),*) -> udma_result,
        ) -> udma_result {
            body($($name),*)
        }
        apart($($name,)* #[inline(always)] |$($name),*| $body)
    }};
}

/// Marks the path that calls it as rare, so that the usual one runs straight on.
#[cold]
#[inline]
pub const fn rare() {}

/// Runs the body of a call.
#[inline(always)]
pub fn call(body: impl FnOnce() -> Result) -> udma_result {
    match caught(body) {
        Ok(()) => udma_result::UDMA_OK,
        Err(failed) => failed.code(),
    }
}

/// Runs `body`, and turns a panic into a failure.
#[inline(always)]
pub fn caught<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // What a panic leaves behind may be wrong, but the driver keeps it sound.
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(Failed::panicked(panic)))
}

/// A call with one result, whose pointer is checked before anything is done.
#[inline(always)]
pub fn answer<T>(
    out: Option<&mut MaybeUninit<T>>,
    body: impl FnOnce() -> Result<T>,
) -> udma_result {
    call(
        #[inline(always)]
        || {
            given!(out);
            out.write(body()?);
            Ok(())
        },
    )
}

/// A call that only drops a handle.
pub fn end<T>(handle: Option<Box<T>>) -> udma_result {
    call(|| {
        given!(handle);
        drop(handle);
        Ok(())
    })
}

/// The member of a `repr(C)` enumeration that C passed as `value`.
#[inline(always)]
pub fn member<E: TryFromBytes>(value: u32) -> Result<E> {
    #[cold]
    fn stranger(value: u32, path: &str) -> Failed {
        let name = path.rsplit(':').next().unwrap_or(path);
        Failed::invalid(format_args!("{value} is not a {name}; use one of its constants"))
    }
    E::try_read_from_bytes(value.as_bytes()).map_err(|_| stranger(value, type_name::<E>()))
}

/// The array argument `name`, if an array of that length could be at that address.
#[inline(always)]
pub fn array<T>(name: &'static str, start: *const T, count: usize) -> Result<NonNull<[T]>> {
    #[cold]
    fn impossible(name: &str, start: usize, count: usize, size: usize) -> Failed {
        if start == 0 {
            return Failed::null(name);
        }
        Failed::invalid(format_args!(
            "`{name}` cannot be {count} elements of {size} bytes at {start:#x}; check its length and alignment"
        ))
    }
    if let Some(start) = NonNull::new(start.cast_mut())
        && start.is_aligned()
        && count <= isize::MAX as usize / size_of::<T>()
    {
        return Ok(NonNull::slice_from_raw_parts(start, count));
    }
    rare();
    match count {
        0 => Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0)),
        _ => Err(impossible(name, start.addr(), count, size_of::<T>())),
    }
}

/// An [`array()`] that the call reads.
///
/// # Safety
///
/// Unless it is refused, it must be readable and unchanged for `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(name: &'static str, start: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { array(name, start, count)?.as_ref() })
}

/// An [`array()`] that the call fills.
///
/// # Safety
///
/// Unless it is refused, it must be writable and used by nothing else for `'a`.
#[inline(always)]
pub unsafe fn output<'a, T>(
    name: &'static str,
    start: *mut T,
    count: usize,
) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { array(name, start, count)?.as_mut() })
}

/// The string argument `name`.
///
/// # Safety
///
/// Unless it is null, it must end in a NUL and be unchanged for `'a`.
pub unsafe fn string<'a>(name: &'static str, start: *const c_char) -> Result<&'a CStr> {
    array(name, start, 1)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// A time-out, unless it is [`UDMA_FOREVER`].
#[inline(always)]
pub fn timeout(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds != UDMA_FOREVER).then(|| Duration::from_nanos(nanoseconds))
}

/// The inverse of [`timeout`].
pub fn nanoseconds(timeout: Option<Duration>) -> u64 {
    timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(UDMA_FOREVER)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::udma_last_error;

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        let what = String::from("index 7");
        assert_eq!(call(|| panic!("bad {what}")), udma_result::UDMA_ERR_INTERNAL);
        // SAFETY: the message is a C string, and no call fails while it is read.
        let message = unsafe { CStr::from_ptr(udma_last_error()) };
        assert!(message.to_str().unwrap().contains("bad index 7"), "{message:?}");
    }
}
