//! Devices, and the tokens that guard what is made from them.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use udma::sqe::{Eid, Token};
use udma::{Device, Protection};
use zerocopy::TryFromBytes;

use crate::boundary::{answer, end, member, string};
use crate::error::{Failed, Result, udma_result};

/// An opened device. What is made from it keeps it open.
pub struct udma_device {
    pub(crate) inner: Device,
    name: CString,
}

impl udma_device {
    pub(crate) fn new(inner: Device) -> Result<Box<Self>> {
        let name = CString::new(inner.info().name.as_str()).map_err(Failed::invalid)?;
        Ok(Box::new(Self { inner, name }))
    }
}

/// The address of a port: a number of 128 bits.
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(missing_docs, reason = "the halves of the number")]
pub struct udma_eid {
    pub low: u64,
    pub high: u64,
}

impl From<Eid> for udma_eid {
    fn from(Eid(eid): Eid) -> Self {
        Self { low: eid as u64, high: (eid >> 64) as u64 }
    }
}

impl From<udma_eid> for Eid {
    fn from(eid: udma_eid) -> Self {
        Self(u128::from(eid.high) << 64 | u128::from(eid.low))
    }
}

/// The token that guards a segment or a queue.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_protection {
    /// 32 random bits.
    UDMA_TOKEN_RANDOM,
    /// 24 random bits, which is all that UDMA_OP_WRITE_ATOMIC_ADD carries for its signal.
    UDMA_TOKEN_SHORT,
    /// The `token` that is given with it.
    UDMA_TOKEN_CHOSEN,
    /// None: any peer that knows the id gets in.
    UDMA_TOKEN_NONE,
}

pub(crate) fn protection(protection: u32, token: u32) -> Result<Protection> {
    Ok(match member(protection)? {
        udma_protection::UDMA_TOKEN_RANDOM => Protection::Random,
        udma_protection::UDMA_TOKEN_SHORT => Protection::Short,
        udma_protection::UDMA_TOKEN_CHOSEN => Protection::Chosen(Token(token)),
        udma_protection::UDMA_TOKEN_NONE => Protection::Open,
    })
}

/// What a device is, and what it can do.
#[repr(C)]
pub struct udma_device_info {
    /// The name that opens it, which lasts as long as the handle.
    pub name: *const c_char,
    /// The port in use.
    pub eid: udma_eid,
    /// The most bytes in a read or a write.
    pub max_transfer: u64,
    /// The most bytes in a send.
    pub max_message: u64,
    /// The most inline bytes.
    pub max_inline: u32,
    /// The most SGEs in a request.
    pub max_sges: u32,
    /// The most SGEs in a receive.
    pub max_receive_sges: u32,
    /// The most blocks in a send ring.
    pub max_send_depth: u32,
    /// The most slots in a receive ring.
    pub max_receive_depth: u32,
    /// Whether SGEs may name memory that is not registered.
    pub takes_any_memory: bool,
    /// Whether transfers can reduce.
    pub has_reduce: bool,
    /// Whether UDMA_OP_CAS works on 4 and 8 bytes.
    pub has_cas: bool,
    /// Whether UDMA_OP_CAS works on 16 bytes.
    pub has_cas16: bool,
    /// Whether UDMA_OP_FAA works.
    pub has_faa: bool,
    /// Whether UDMA_OP_WRITE_ATOMIC_ADD works.
    pub has_atomic_add: bool,
}

/// Opens a device by name, such as "soft" or "soft:strict,seed=1".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_device_open(
    name: *const c_char,
    out: Option<&mut MaybeUninit<Box<udma_device>>>,
) -> udma_result {
    answer(out, || {
        // SAFETY: the header's contract.
        let name = unsafe { string("name", name) }?;
        udma::log_from_env();
        udma_device::new(Device::open(&name.to_string_lossy())?)
    })
}

/// Opens the device that the environment variable UDMA_DEVICE names, or else the default one.
#[unsafe(no_mangle)]
pub extern "C" fn udma_device_open_default(
    out: Option<&mut MaybeUninit<Box<udma_device>>>,
) -> udma_result {
    answer(out, || {
        udma::log_from_env();
        udma_device::new(Device::open_default()?)
    })
}

/// Opens the same device through its port `eid`, from which queues made from the result send.
#[unsafe(no_mangle)]
pub extern "C" fn udma_device_open_port(
    device: Option<&udma_device>,
    eid: udma_eid,
    out: Option<&mut MaybeUninit<Box<udma_device>>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        udma_device::new(device.inner.port(eid.into())?)
    })
}

/// Describes a device.
#[unsafe(no_mangle)]
pub extern "C" fn udma_device_query(
    device: Option<&udma_device>,
    out: Option<&mut MaybeUninit<udma_device_info>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        let info = device.inner.info();
        Ok(udma_device_info {
            name: device.name.as_ptr(),
            eid: info.eid.into(),
            max_transfer: info.limits.max_transfer,
            max_message: info.limits.max_message,
            max_inline: info.limits.max_inline.into(),
            max_sges: info.limits.max_sges.get().into(),
            max_receive_sges: info.max_receive_sges.get().into(),
            max_send_depth: info.max_send_depth,
            max_receive_depth: info.max_receive_depth,
            takes_any_memory: info.takes_any_memory,
            has_reduce: info.limits.reduce,
            has_cas: info.limits.cas,
            has_cas16: info.limits.cas16,
            has_faa: info.limits.faa,
            has_atomic_add: info.limits.atomic_add,
        })
    })
}

/// Ends a device's handle.
#[unsafe(no_mangle)]
pub extern "C" fn udma_device_close(device: Option<Box<udma_device>>) -> udma_result {
    end(device)
}
