//! The kinds of memory that the other rank can reach, and what it costs to register them.

use std::ptr::NonNull;
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::MmapMut;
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
    /// Declared first, so that it is released before its pages are unmapped.
    pub segment: Segment,
    _pages: Option<MmapMut>,
}

impl Exposed {
    pub fn new(device: &Device, memory: Memory, len: usize) -> Result<Self> {
        let mut pages = (memory != Memory::Allocated).then(|| pages(len)).transpose()?;
        // SAFETY: the pages are not used again, and outlive the segment.
        let segment = unsafe { register(device, memory, pages.as_mut(), len) }?;
        Ok(Self { segment, _pages: pages })
    }
}

/// Whole private pages for `len` bytes, zeroed and resident.
pub fn pages(len: usize) -> Result<MmapMut> {
    let page = sysconf(SysconfVar::PAGE_SIZE)?.context("the system has no page size")?;
    let mut pages = MmapMut::map_anon(len.next_multiple_of(page.try_into()?))?;
    pages.fill(0);
    Ok(pages)
}

/// Registers `pages`, or without them allocates `len` bytes.
///
/// # Safety
///
/// The pages must be left alone until the segment is released.
unsafe fn register(
    device: &Device,
    memory: Memory,
    pages: Option<&mut MmapMut>,
    len: usize,
) -> udma::Result<Segment> {
    let Some(pages) = pages else { return device.allocate(len, Rights::All) };
    let pages = NonNull::from(&mut pages[..]);
    // SAFETY: the caller's promise, and the pages are private.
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
        let mut pages = (memory != Memory::Allocated).then(|| pages(size)).transpose()?;
        // SAFETY: the segment is released at once.
        let mut turn =
            || Ok(unsafe { register(ranks.device, memory, pages.as_mut(), size) }?.release()?);
        ns = timing::median(budget, |turns| timing::time(turns, &mut turn))?;
    }
    ranks.barrier()?;
    Ok(ns)
}
