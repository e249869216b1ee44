//! Registered memory that peers can reach.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, mem};

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Doing, Error, Rejected, Result};
use crate::mapping::{Mapping, SharedBytes, page_size};
use crate::provider::{Grant, Provider, Registration, Rights, SegmentDescriptor};
use crate::sqe::{Token, check_aligned};

/// The most bytes in a segment: what a device's 48-bit addresses leave to a process.
const MAX_LEN: u64 = 1 << 47;

/// The token that guards a segment or a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    /// 32 random bits.
    #[default]
    Random,
    /// 24 random bits, which is all that `write_atomic_add` carries for the segment of its add.
    Short,
    /// A token of the caller's.
    Chosen(Token),
    /// No token: any peer that knows the id gets in.
    Open,
}

impl Protection {
    pub(crate) fn token(self) -> Result<Option<Token>> {
        // Never 0, which is what an entry with no token presents.
        let random =
            |mask: u32| Ok(Some(Token((getrandom::u32().doing("draw a token")? & mask).max(1))));
        match self {
            Self::Random => random(u32::MAX),
            Self::Short => random((1 << 24) - 1),
            Self::Chosen(token) => Ok(Some(token)),
            Self::Open => Ok(None),
        }
    }
}

/// Who may do what with a segment. [`Rights`] alone converts to this, with a random token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// What peers may do.
    pub rights: Rights,
    /// What they must present.
    pub protection: Protection,
}

impl From<Rights> for Access {
    fn from(rights: Rights) -> Self {
        Self { rights, protection: Protection::default() }
    }
}

/// Registered memory. Peers may change it at any time, so it reads as [`SharedBytes`].
///
/// Dropping it releases it: a request posted afterwards fails with `remote_access_abort`.
/// `M` is the memory's owner, where it was registered in place.
pub struct Segment<M = ()> {
    memory: Mapping,
    descriptor: SegmentDescriptor,
    /// `None` once released.
    held: Option<(Box<dyn Registration>, ManuallyDrop<M>)>,
    _provider: Arc<dyn Provider>,
}

impl<M> Segment<M> {
    /// Checks the terms and calls `make`. `owner` comes back if that fails.
    fn new(
        provider: &Arc<dyn Provider>,
        len: usize,
        access: Access,
        owner: M,
        make: impl FnOnce(Grant) -> Result<(Mapping, Box<dyn Registration>)>,
    ) -> Result<Self, Rejected<M>> {
        let made =
            Error::check_setting("a segment's length", len as u64, 1, MAX_LEN).and_then(|()| {
                let grant = Grant { rights: access.rights, token: access.protection.token()? };
                Ok((grant, make(grant)?))
            });
        let (Grant { rights, token }, (memory, registration)) = match made {
            Ok(made) => made,
            Err(error) => return Err(Rejected { error, returned: owner }),
        };
        let (device, id, addr) = (provider.info().id, registration.id(), memory.addr());
        let segment = Self {
            memory,
            descriptor: SegmentDescriptor { device, id, token, addr, len: len as u64, rights },
            held: Some((registration, ManuallyDrop::new(owner))),
            _provider: provider.clone(),
        };
        // Only now: if a subscriber panics, the memory must be released before it is freed.
        tracing::debug!(%id, addr, len, ?rights, "segment registered");
        Ok(segment)
    }

    /// # Safety
    ///
    /// `bytes` must be valid, and under no plain reference, until the segment is released; or for
    /// ever, if it is forgotten or its release fails.
    pub(crate) unsafe fn in_place(
        provider: &Arc<dyn Provider>,
        bytes: NonNull<[u8]>,
        access: Access,
        owner: M,
    ) -> Result<Self, Rejected<M>> {
        Self::new(provider, bytes.len(), access, owner, |grant| {
            // SAFETY: the caller's promise.
            let memory = unsafe { Mapping::from_raw(bytes, ()) };
            // SAFETY: the memory is only ever seen as `SharedBytes`.
            Ok((memory.clone(), unsafe { provider.register(memory, grant) }?))
        })
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.memory
    }

    /// What a peer needs to reach this segment.
    pub fn descriptor(&self) -> SegmentDescriptor {
        self.descriptor
    }

    /// Ends peers' access, and returns the owner of memory that was registered in place.
    ///
    /// If the device cannot let go, the memory is leaked.
    #[expect(clippy::missing_panics_doc, reason = "only this and `drop` take the registration")]
    pub fn release(mut self) -> Result<M> {
        let held = self.held.take().expect("a segment is released once");
        self.let_go(held)
    }

    fn let_go(
        &self,
        (mut registration, owner): (Box<dyn Registration>, ManuallyDrop<M>),
    ) -> Result<M> {
        registration.release().inspect_err(|_| mem::forget(self.memory.clone()))?;
        Ok(ManuallyDrop::into_inner(owner))
    }
}

impl Segment {
    /// # Safety
    ///
    /// As for [`Self::in_place`] and [`Provider::adopt`].
    pub(crate) unsafe fn adopt(
        provider: &Arc<dyn Provider>,
        pages: NonNull<[u8]>,
        access: Access,
    ) -> Result<Self> {
        check_aligned(
            "the address of adopted pages",
            pages.addr().get() as u64,
            page_size() as u64,
        )?;
        check_aligned("the length of adopted pages", pages.len() as u64, page_size() as u64)?;
        Ok(Self::new(provider, pages.len(), access, (), |grant| {
            // SAFETY: the caller's promise.
            let memory = unsafe { Mapping::from_raw(pages, ()) };
            // SAFETY: as above.
            Ok((memory.clone(), unsafe { provider.adopt(memory, grant) }?))
        })?)
    }

    pub(crate) fn allocate(
        provider: &Arc<dyn Provider>,
        len: usize,
        access: Access,
    ) -> Result<Self> {
        Ok(Self::new(provider, len, access, (), |grant| {
            let (memory, registration) = provider.allocate(len, grant)?;
            Ok((memory.part(0, len)?, registration))
        })?)
    }
}

impl<T: FromBytes + IntoBytes> Segment<Vec<T>> {
    pub(crate) fn from_vec(
        provider: &Arc<dyn Provider>,
        mut values: Vec<T>,
        access: Access,
    ) -> Result<Self, Rejected<Vec<T>>> {
        let start = NonNull::new(values.as_mut_ptr().cast()).unwrap_or(NonNull::dangling());
        let bytes = NonNull::slice_from_raw_parts(start, values.len() * size_of::<T>());
        // SAFETY: the segment owns the vector, whose elements stay put and accept any bytes. It is
        // dropped or returned only after a release that succeeded.
        unsafe { Self::in_place(provider, bytes, access, values) }
    }
}

impl<M> Deref for Segment<M> {
    type Target = SharedBytes;

    #[inline(always)]
    fn deref(&self) -> &SharedBytes {
        self.memory.bytes()
    }
}

impl<M> Drop for Segment<M> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.held.take().map(|held| self.let_go(held)) {
            tracing::error!(id = %self.descriptor.id, %error, "segment leaked");
        }
    }
}

impl<M> fmt::Debug for Segment<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Segment").field(&self.descriptor).finish()
    }
}
