//! Registered memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use udma::{Access, Rights, Segment};
use zerocopy::TryFromBytes;

use crate::boundary::{answer, array, call, member};
use crate::device::{protection, udma_device};
use crate::error::{Result, udma_result};

/// Registered memory, for peers to reach and for the local side of raw requests.
pub struct udma_segment(pub(crate) Segment);

/// What peers may do with a segment.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_rights {
    /// Nothing: the memory is only the local side of requests.
    UDMA_RIGHTS_LOCAL,
    /// Read.
    UDMA_RIGHTS_READ,
    /// Read, write and reduce.
    UDMA_RIGHTS_READ_WRITE,
    /// Read, write, reduce and atomics.
    UDMA_RIGHTS_ALL,
}

/// Who may do what with a segment. Left as zeroes, the last two fields give it a random token.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct udma_access {
    /// A udma_rights.
    pub rights: u32,
    /// A udma_protection.
    pub protection: u32,
    /// For UDMA_TOKEN_CHOSEN.
    pub token: u32,
}

impl udma_access {
    fn parse(self) -> Result<Access> {
        let rights = match member(self.rights)? {
            udma_rights::UDMA_RIGHTS_LOCAL => Rights::Local,
            udma_rights::UDMA_RIGHTS_READ => Rights::Read,
            udma_rights::UDMA_RIGHTS_READ_WRITE => Rights::ReadWrite,
            udma_rights::UDMA_RIGHTS_ALL => Rights::All,
        };
        Ok(Access { rights, protection: protection(self.protection, self.token)? })
    }
}

/// What a peer needs to reach a segment, to be sent by any means. It holds the token.
#[repr(C)]
pub struct udma_descriptor {
    /// Opaque.
    pub bytes: [u8; 40],
}

/// Allocates a zeroed, page-aligned segment. Pages cost memory only once they are touched.
#[unsafe(no_mangle)]
pub extern "C" fn udma_segment_allocate(
    device: Option<&udma_device>,
    len: usize,
    access: udma_access,
    out: Option<&mut MaybeUninit<Box<udma_segment>>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        Ok(Box::new(udma_segment(device.inner.allocate(len, access.parse()?)?)))
    })
}

/// Registers any memory where it is. It must stay readable and writable until it is released. On a
/// software device peers reach it much more slowly than an allocated segment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_segment_register(
    device: Option<&udma_device>,
    data: *mut c_void,
    len: usize,
    access: udma_access,
    out: Option<&mut MaybeUninit<Box<udma_segment>>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        let (bytes, access) = (array("data", data.cast(), len)?, access.parse()?);
        // SAFETY: the caller's promise.
        Ok(Box::new(udma_segment(unsafe { device.inner.register_raw(bytes, access) }?)))
    })
}

/// Registers whole pages where they are, and lets peers reach them as fast as an allocated segment.
/// They must be private and not executable, and nothing may write them during this call or their
/// release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_segment_adopt(
    device: Option<&udma_device>,
    pages: *mut c_void,
    len: usize,
    access: udma_access,
    out: Option<&mut MaybeUninit<Box<udma_segment>>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        let (pages, access) = (array("pages", pages.cast(), len)?, access.parse()?);
        // SAFETY: the caller's promise.
        Ok(Box::new(udma_segment(unsafe { device.inner.adopt(pages, access) }?)))
    })
}

/// The address of a segment's first byte.
#[unsafe(no_mangle)]
pub extern "C" fn udma_segment_data(
    segment: Option<&udma_segment>,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    answer(out, || {
        given!(segment);
        Ok(segment.0.as_ptr().cast())
    })
}

/// A segment's descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn udma_segment_descriptor(
    segment: Option<&udma_segment>,
    out: Option<&mut MaybeUninit<udma_descriptor>>,
) -> udma_result {
    answer(out, || {
        given!(segment);
        Ok(udma_descriptor { bytes: segment.0.descriptor().to_bytes() })
    })
}

/// Ends a segment, and peers' access to it. If this fails, the device may still use the memory.
#[unsafe(no_mangle)]
pub extern "C" fn udma_segment_release(segment: Option<Box<udma_segment>>) -> udma_result {
    call(|| {
        given!(segment);
        Ok(segment.0.release()?)
    })
}
