//! What a WQE does to one range of a segment. The initiator does it to memory that it has mapped,
//! and the owner to memory that is registered in place.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use portable_atomic::AtomicU128;

use crate::cq::Status;
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::reduce;
use crate::provider::Rights;
use crate::sqe::{Reduce, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Write,
    Read,
    Reduce(Reduce),
    CompareSwap { compare: u128, swap: u128 },
    FetchAdd(u64),
}

impl Action {
    /// Whether bytes travel to the segment. Otherwise they come back from it.
    #[inline(always)]
    pub(super) fn is_outbound(self) -> bool {
        matches!(self, Self::Write | Self::Reduce(_))
    }

    #[inline(always)]
    fn rights(self) -> Rights {
        match self {
            Self::Read => Rights::Read,
            Self::Write | Self::Reduce(_) => Rights::ReadWrite,
            Self::CompareSwap { .. } | Self::FetchAdd(_) => Rights::All,
        }
    }

    /// Carries out an outbound action.
    #[inline(always)]
    pub(super) fn push(self, remote: &SharedBytes, source: Borrowed<'_>) -> Result<(), Status> {
        match (self, source) {
            (Self::Reduce(how), _) => return reduce(remote, source.bytes(), how),
            (_, Borrowed::Plain(bytes)) => remote.store(bytes),
            _ => remote.copy_from(source.bytes()),
        }
        Ok(())
    }

    /// Carries out an inbound action. An atomic is as wide as `remote`.
    #[inline(always)]
    pub(super) fn pull(self, remote: &SharedBytes, result: &SharedBytes) -> Result<(), Status> {
        macro_rules! atomically {
            ($atomic:ty, |$word:ident| $operation:expr) => {{
                let $word = remote.word::<$atomic>().ok_or(Status::RemoteAccessAbort)?;
                let old = $operation;
                result.store(&old.to_ne_bytes());
            }};
        }
        match (self, remote.len()) {
            (Self::Read, _) => result.copy_from(remote.into()),
            (Self::FetchAdd(add), 8) => {
                atomically!(AtomicU64, |word| word.fetch_add(add, SeqCst));
            }
            (Self::FetchAdd(add), 4) => {
                atomically!(AtomicU32, |word| word.fetch_add(add as u32, SeqCst));
            }
            (Self::CompareSwap { compare, swap }, 8) => {
                atomically!(AtomicU64, |word| word
                    .compare_exchange(compare as u64, swap as u64, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old));
            }
            (Self::CompareSwap { compare, swap }, 4) => {
                atomically!(AtomicU32, |word| word
                    .compare_exchange(compare as u32, swap as u32, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old));
            }
            (Self::CompareSwap { compare, swap }, 16) if AtomicU128::is_lock_free() => {
                atomically!(AtomicU128, |word| word
                    .compare_exchange(compare, swap, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old));
            }
            _ => return Err(Status::RemoteUnsupportedRequest),
        }
        Ok(())
    }
}

/// Where a segment lies in its owner's process, and what peers may do with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) addr: u64,
    pub(super) len: u64,
    pub(super) rights: Rights,
}

impl Extent {
    #[inline(always)]
    pub(super) fn allows(&self, action: Action) -> bool {
        self.rights >= action.rights()
    }

    /// The offset of the `len` bytes at `addr`, if `action` may touch them.
    #[inline(always)]
    pub(super) fn admit(&self, addr: u64, len: u64, action: Action) -> Result<usize, Status> {
        let offset = addr.wrapping_sub(self.addr);
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.len);
        if inside && self.allows(action) {
            Ok(offset as usize)
        } else {
            Err(Status::RemoteAccessAbort)
        }
    }
}

/// Whether `presented` opens what `lock` guards.
pub(super) fn opens(lock: Option<Token>, presented: Token) -> bool {
    lock.is_none_or(|token| token == presented)
}
