//! Permissions. The process itself writes the entry by which the UMMU lets peers at its memory.
//!
//! Each segment has a token id of its own, in the mode in which an id has a single entry.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

use super::commands::zeroed;
use super::envelope::refusal;
use super::host::{Descriptor, Lease};
use super::invalidation::{Rings, Scope};
use crate::doorbell::barrier;
use crate::error::{Error, Result};
use crate::mapping::Mapping;
use crate::provider::{Grant, Rights};
use crate::sqe::Id;

pub(super) const NODE: &str = "/dev/ummu/tid";

const ALLOCATE: (u32, &str) = (0x4080_6B04, "allocate a permission entry");
const FREE: (u32, &str) = (0x4080_6B05, "free a permission entry");
const INVALIDATE_RANGE: (u32, &str) = (0x4080_6B06, INVALIDATING);
const INVALIDATE_ALL: (u32, &str) = (0x4080_6B07, INVALIDATING);
const INVALIDATING: &str = "invalidate cached permissions";

const SINGLE_ENTRY: u32 = 1;
const CAP_REPEATS_COMMANDS: u64 = 1 << 1;
const CAP_INVALIDATES_BY_IOCTL: u64 = 1 << 2;
const BLOCK_BYTES: usize = 4096;
/// An entry holds 48 bits of each address.
const LAST_ADDRESS: u64 = (1 << 48) - 1;

/// The argument of every request.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    command_order: u8,
    completion_order: u8,
    padding: [u8; 6],
    block_bytes: u64,
    device: u64,
    tid: u32,
    ummu_count: u32,
    mode: u32,
    unused: u32,
    capabilities: u64,
    addr: u64,
    len: u64,
    tail: [u64; 8],
}

#[expect(unsafe_code, reason = "the kernel writes through the argument")]
fn ask(
    node: &Descriptor,
    (code, action): (u32, &'static str),
    request: &mut Request,
) -> Result<()> {
    const { assert!(size_of::<Request>() == 128) };
    // SAFETY: each of these requests reads and writes one `Request`, and follows no address in it.
    unsafe { node.ioctl(action, code, request.as_mut_bytes().as_mut_ptr()) }
}

/// A range of memory, and who may do what with it.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) addr: u64,
    pub(super) len: u64,
    pub(super) grant: Grant,
}

impl Terms {
    pub(super) fn new(memory: &Mapping, grant: Grant) -> Result<Self> {
        let (addr, len) = (memory.addr(), memory.len() as u64);
        let last = addr.saturating_add(len).saturating_sub(1);
        Error::check_setting("a segment's last address", last, addr, LAST_ADDRESS)?;
        // No peer gets in, so there is nothing to check a token for.
        let token = grant.token.filter(|_| grant.rights != Rights::Local);
        Ok(Self { addr, len, grant: Grant { token, ..grant } })
    }

    fn entry(&self) -> [u32; 8] {
        const VALID: u32 = 1;
        const LOCAL_ONLY: u32 = 1 << 3;
        let access = match self.grant.rights {
            Rights::Local => 7 << 4 | LOCAL_ONLY,
            Rights::Read => 2 << 4,
            Rights::ReadWrite => 3 << 4,
            Rights::All => 7 << 4,
        };
        let (first, last) = (self.addr, self.addr + self.len - 1);
        let (checked, token) =
            (u32::from(self.grant.token.is_some()), self.grant.token.unwrap_or_default().0);
        let [first_high, last_high] =
            [(first >> 32) as u32 | checked << 31, (last >> 32) as u32 | checked << 30];
        [VALID | access, 0, first as u32, first_high, last as u32, last_high, token, token]
    }
}

/// A token id and its entry.
pub(super) struct Permission {
    node: Arc<Lease<Descriptor>>,
    /// As the kernel gave it, until it is freed.
    tid: Option<u32>,
    block: Option<Mapping>,
    rings: Option<Rings>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Blank,
    Granted,
    /// The entry is cleared, but the UMMU may have it cached.
    Cleared,
    Forgotten,
}

impl Permission {
    pub(super) fn allocate(node: &Arc<Lease<Descriptor>>) -> Result<(Id, Self)> {
        let mut reply = Request { device: u64::MAX, mode: SINGLE_ENTRY, ..zeroed() };
        ask(node, ALLOCATE, &mut reply)?;
        let (node, tid) = (node.clone(), Some(reply.tid));
        let mut this = Self { node, tid, block: None, rings: None, stage: Stage::Blank };
        let (id, tid) = (Id::new(reply.tid)?, u64::from(reply.tid));
        let map = |page, len| {
            this.node.map(page, len, None).map_err(|cause| refusal("map a permission entry", cause))
        };
        if reply.capabilities & CAP_INVALIDATES_BY_IOCTL == 0 {
            this.rings = Some(Rings::new(
                reply.ummu_count,
                [reply.command_order, reply.completion_order],
                this.node.host.kernel.page_size(),
                reply.capabilities & CAP_REPEATS_COMMANDS != 0,
                |len| map(tid << 2 | 2, len),
            )?);
        }
        this.block = Some(map(tid << 12 | 1, BLOCK_BYTES)?);
        Ok((id, this))
    }

    /// Whether this is a forked child's copy, whose entry is still its parent's.
    pub(super) fn is_inherited(&self) -> bool {
        self.node.host.is_forked()
    }

    /// Whether the device may still reach the memory.
    pub(super) fn is_in_force(&self) -> bool {
        matches!(self.stage, Stage::Granted | Stage::Cleared)
    }

    fn word(&self, index: usize) -> Result<&AtomicU32> {
        let gone = || refusal("reach a permission entry", io::ErrorKind::NotFound.into());
        self.block.as_ref().ok_or_else(gone)?.bytes().atomic(index * size_of::<u32>())
    }

    pub(super) fn grant(&mut self, terms: &Terms) -> Result<()> {
        self.stage = Stage::Granted;
        for (index, value) in terms.entry().into_iter().enumerate().rev() {
            if index == 0 {
                // The UMMU must not find a valid entry whose range or token is still missing.
                barrier::publish();
            }
            self.word(index)?.store(value, Relaxed);
        }
        barrier::publish();
        Ok(())
    }

    /// Clears the entry, and has the UMMU forget what it knows within `scope`.
    pub(super) fn revoke(&mut self, scope: Scope) -> Result<()> {
        for index in 0..8 {
            self.word(index)?.store(0, Relaxed);
            // The valid bit goes first, or the entry would for a moment check no token.
            barrier::publish();
        }
        if self.stage == Stage::Granted {
            self.stage = Stage::Cleared;
        }
        self.invalidate(scope)
    }

    fn invalidate(&mut self, scope: Scope) -> Result<()> {
        let Some(tid) = self.tid.filter(|_| self.stage != Stage::Blank) else { return Ok(()) };
        match (&mut self.rings, scope) {
            (Some(rings), _) => rings.invalidate(scope),
            (None, Scope::All) => ask(&self.node, INVALIDATE_ALL, &mut Request { tid, ..zeroed() }),
            (None, Scope::Range { addr, len }) => {
                ask(&self.node, INVALIDATE_RANGE, &mut Request { tid, addr, len, ..zeroed() })
            }
        }?;
        if self.stage == Stage::Cleared {
            self.stage = Stage::Forgotten;
        }
        Ok(())
    }

    /// Gives the id back. The kernel refuses that while anything of it is mapped.
    pub(super) fn free(&mut self) -> Result<()> {
        self.block = None;
        let invalidated = self.invalidate(Scope::All);
        self.rings = None;
        let free = |tid| ask(&self.node, FREE, &mut Request { tid, ..zeroed() });
        invalidated.and(self.tid.take().map_or(Ok(()), free))
    }
}

impl Drop for Permission {
    fn drop(&mut self) {
        if !self.is_inherited()
            && let Err(error) = self.free()
        {
            tracing::error!(%error, "a token id stays in the kernel until its device is closed");
        }
    }
}
