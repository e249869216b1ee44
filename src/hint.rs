//! Hints to the compiler.

/// Marks the path that calls it as rare, so that the usual one gets the registers.
#[cold]
#[inline]
pub(crate) const fn rare() {}

/// Runs `f` out of line. Unlike [`rare`], this marks every branch that can only lead here, even
/// through an `Option`. Unlike `#[cold]`, it leaves what `f` calls compiled for speed.
#[cold]
#[inline(never)]
pub(crate) fn rarely<T>(f: impl FnOnce() -> T) -> T {
    f()
}
