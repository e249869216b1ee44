//! Where in their pages the words lie that every WQE touches.
//!
//! A CPU first matches loads with earlier stores by their offsets in a page, and a false match costs
//! as much as a fifth of a put. Programs' data often starts a page, so these words keep to its end.

/// A CQ's record.
pub(super) const CQ_RECORD: usize = 0xe40;
/// The mark that tells a forked child.
pub(super) const MARK: usize = 0xf58;
/// A shared file's generation.
pub(super) const GENERATION: usize = 0xfd8;
