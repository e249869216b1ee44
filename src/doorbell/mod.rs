//! How the driver tells a device of work: MMIO registers, records in memory, and their barriers.
//!
//! A provider builds these over its mappings, and only the driver rings them. Each may hold a
//! [`Hook`]; hardware has none.
#![allow(unsafe_code)]

pub(crate) mod barrier;

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Release;

pub use barrier::consume;
use bitfield_struct::bitfield;
use volatile_register::WO;

use crate::error::Result;
use crate::mapping::{Mapped, Mapping};
use crate::sqe::{Block, Counter, Id, check_aligned};

/// The offset of the direct-WQE window in a queue's device page.
pub const DIRECT_WQE_OFFSET: usize = 0;
/// The offset of the send doorbell in a queue's device page.
pub const SEND_DOORBELL_OFFSET: usize = 0x80;
/// The offset of the arm doorbell in a context's device page.
pub const ARM_DOORBELL_OFFSET: usize = 0x40;

/// The bits of a CQ's consumer index that every known device reads.
pub const CQ_INDEX_MASK: u32 = (1 << 22) - 1;
/// The bits of a receive queue's producer index that the device reads.
pub const RQ_INDEX_MASK: u32 = (1 << 16) - 1;

/// Gives a software device a turn on the driver's thread.
///
/// The hooks of one queue group never run at the same time as each other or as its control calls.
pub type Hook = Option<Box<dyn FnMut() + Send>>;

#[inline(always)]
pub(crate) fn run(hook: &mut Hook) {
    if let Some(hook) = hook {
        hook();
    }
}

/// A write-only register of a device page.
struct Register<T: Copy> {
    cell: NonNull<WO<T>>,
    hook: Hook,
    _page: Mapping,
}

// SAFETY: `cell` points into the page, which is `Send`.
unsafe impl<T: Copy> Send for Register<T> {}

impl<T: Copy> Register<T> {
    fn new(page: &Mapping, offset: usize, hook: Hook) -> Result<Self> {
        let page = page.part(offset, size_of::<T>())?;
        Ok(Self { cell: page.start_of(1)?, hook, _page: page })
    }

    #[inline(always)]
    fn write(&mut self, value: T) {
        barrier::publish();
        // SAFETY: the register is mapped and aligned, and is borrowed for this one store.
        unsafe { self.cell.as_ref().write(value) };
        run(&mut self.hook);
    }
}

/// The register that takes a send ring's producer index.
pub struct SendDoorbell(Register<u32>);

impl SendDoorbell {
    /// The register at `offset` in `page`; usually [`SEND_DOORBELL_OFFSET`].
    pub fn new(page: &Mapping, offset: usize, hook: Hook) -> Result<Self> {
        Register::new(page, offset, hook).map(Self)
    }

    pub(crate) fn addr(&self) -> u64 {
        self.0.cell.expose_provenance().get() as u64
    }

    #[inline(always)]
    pub(crate) fn ring(&mut self, pi: Counter) {
        self.0.write(pi.0);
    }
}

/// How a block is stored into the direct-WQE window on aarch64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Burst {
    /// One store of four NEON registers.
    Vector,
    /// The single-copy `ST64B`, where the device reports it.
    St64b,
}

/// The window that takes a whole one-block WQE in place of a doorbell, which saves the device a
/// fetch from the ring.
pub struct DirectWindow {
    window: Mapping,
    burst: Burst,
    hook: Hook,
}

impl DirectWindow {
    /// The window of a queue's device page.
    pub fn new(page: &Mapping, burst: Burst, hook: Hook) -> Result<Self> {
        let window = page.part(DIRECT_WQE_OFFSET, size_of::<Block>())?;
        check_aligned("direct-WQE window", window.addr(), size_of::<Block>() as u64)?;
        Ok(Self { window, burst, hook })
    }

    #[inline]
    pub(crate) fn push(&mut self, block: &Block) {
        barrier::publish();
        // SAFETY: `new` checked the window's size and alignment; the provider chose the store.
        unsafe { barrier::burst(self.window.as_ptr().cast(), block, self.burst) };
        run(&mut self.hook);
    }
}

/// A word of ordinary memory that the device reads when it needs to: a CQ's consumer index, or a
/// receive queue's producer index.
pub struct Record {
    word: Mapped<AtomicU32>,
    mask: u32,
    hook: Hook,
}

impl Record {
    /// The word at `offset` in `memory`, of which the device reads the bits under `mask`.
    pub fn new(memory: &Mapping, offset: usize, mask: u32, hook: Hook) -> Result<Self> {
        Ok(Self { word: Mapped::new(memory, offset)?, mask, hook })
    }

    pub(crate) fn addr(&self) -> u64 {
        self.word.addr()
    }

    /// The same record with every bit passed on, to find out which the device reads.
    pub(crate) fn unmasked(self) -> Self {
        Self { mask: u32::MAX, ..self }
    }

    /// Announces the entries written before `pi`.
    #[inline(always)]
    pub(crate) fn produced(&mut self, pi: Counter) {
        barrier::publish();
        self.word.store(pi.0 & self.mask, Release);
        run(&mut self.hook);
    }

    /// Gives back the entries before `ci`. That is no work for a device, so the hook does not run.
    #[inline(always)]
    pub(crate) fn consumed(&self, ci: Counter) {
        barrier::consume();
        self.word.store(ci.0 & self.mask, Release);
    }

    /// Runs the hook, for a consumer that has found nothing new.
    #[inline(always)]
    pub(crate) fn starved(&mut self) {
        run(&mut self.hook);
    }
}

/// The value written to the arm doorbell.
#[bitfield(u64)]
#[derive(PartialEq, Eq)]
pub struct Arm {
    /// The CQ's consumer index, under [`CQ_INDEX_MASK`].
    #[bits(24)]
    pub ci: u32,
    /// Only a solicited message or an error raises the event.
    pub solicited_only: bool,
    /// Starts at 1, and goes up by one each time the CQ's events are acknowledged.
    #[bits(2)]
    pub sequence: u8,
    /// Always 1.
    #[bits(default = true)]
    pub valid: bool,
    #[bits(4)]
    __: u8,
    /// The CQ.
    #[bits(20)]
    pub cq: Id,
    #[bits(12)]
    __: u16,
}

/// The register that asks for one event when a CQ next gets an entry.
pub struct ArmDoorbell(Register<u64>);

impl ArmDoorbell {
    /// The register of a context's device page.
    pub fn new(page: &Mapping, hook: Hook) -> Result<Self> {
        Register::new(page, ARM_DOORBELL_OFFSET, hook).map(Self)
    }

    pub(crate) fn ring(&mut self, arm: Arm) {
        self.0.write(arm.into_bits());
        barrier::armed();
    }
}
