//! Hints to the compiler.

/// Marks the path that calls it as rare, so that the usual one gets the registers.
#[cold]
#[inline]
pub(crate) const fn rare() {}
