//! The kinds of memory that the other rank can reach, and what it costs to register them.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::{MmapMut, UncheckedAdvice};
use nix::unistd::{SysconfVar, sysconf};
use udma::{Device, Rights, Segment};

use super::layout::Shape;
use super::ranks::Ranks;
use super::timing;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Memory {
    /// From the device, as a symmetric heap is
    Allocated,
    /// The program's own pages, taken over as static variables are
    Adopted,
    /// The program's own memory, registered where it is
    InPlace,
}

/// Zeroed memory that the other rank may reach.
pub struct Exposed {
    /// Declared first, so that it is released before its pages are given back.
    pub segment: Segment,
    _pages: Option<Pages>,
}

impl Exposed {
    pub fn new(device: &Device, memory: Memory, len: usize) -> Result<Self> {
        let mut pages = (memory != Memory::Allocated).then(|| Pages::new(len)).transpose()?;
        // SAFETY: the pages are not used again.
        let segment = unsafe { register(device, memory, pages.as_mut(), len) }?;
        Ok(Self { segment, _pages: pages })
    }
}

/// Whole private pages. Dropping them frees their memory but leaves them mapped, since a device that
/// fails to release a segment may reach it for ever.
pub struct Pages(ManuallyDrop<MmapMut>);

impl Pages {
    /// Enough for `len` bytes, zeroed and resident.
    pub fn new(len: usize) -> Result<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.context("the system has no page size")?;
        let mut pages = MmapMut::map_anon(len.next_multiple_of(page.try_into()?))?;
        pages.fill(0);
        Ok(Self(ManuallyDrop::new(pages)))
    }

    pub fn bytes(&mut self) -> NonNull<[u8]> {
        NonNull::from(&mut self.0[..])
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: no reference to the pages is left to see them change.
        let _kept = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

/// Registers `pages`, or without them allocates `len` bytes.
///
/// # Safety
///
/// The pages must be left alone until the segment is released.
unsafe fn register(
    device: &Device,
    memory: Memory,
    pages: Option<&mut Pages>,
    len: usize,
) -> udma::Result<Segment> {
    let Some(pages) = pages else { return device.allocate(len, Rights::All) };
    let pages = pages.bytes();
    // SAFETY: the caller's promise, and the pages are private and stay mapped.
    unsafe {
        match memory {
            Memory::Adopted => device.adopt(pages, Rights::All),
            _ => device.register_raw(pages, Rights::All),
        }
    }
}

/// The nanoseconds that it takes to make a segment and release it, or 0 on a rank that does not.
pub fn measure_registration(ranks: &mut Ranks<'_>, shape: Shape, budget: Duration) -> Result<f64> {
    let (Shape { size, memory, .. }, mut ns) = (shape, 0.0);
    if ranks.drives(ranks.me()) {
        let mut pages = (memory != Memory::Allocated).then(|| Pages::new(size)).transpose()?;
        // SAFETY: the segment is released at once, and if that fails the turns end.
        let mut turn =
            || Ok(unsafe { register(ranks.device, memory, pages.as_mut(), size) }?.release()?);
        ns = timing::median(budget, |turns| timing::time(turns, &mut turn))?;
    }
    ranks.barrier()?;
    Ok(ns)
}
