//! Token ids. A UMMU keeps honouring an entry that it has seen until it is told to forget it.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, Release};

use nix::errno::Errno;

use super::memory::{Kind, reserve};
use super::parser::int;
use super::{Answer, State};
use crate::mapping::Mapping;
use crate::provider::{Grant, Provider, Registration, Rights};
use crate::sqe::{Id, Key, Token};

const UMMUS: usize = 2;
/// The pages of one UMMU's rings: two of commands, one of completions, one of indices.
const PAGES: usize = 4;

pub(super) struct Tid {
    block: Mapping,
    /// Unless the kernel invalidates.
    rings: Option<Mapping>,
    /// The entry that the UMMUs have cached.
    cached: Option<Cached>,
    /// The software device's segment, while the pages are pinned, and on how many contexts they are.
    pinned: Option<(Box<dyn Registration>, usize)>,
}

struct Cached {
    first: u64,
    last: u64,
    key: Key,
    /// The invalidations that each UMMU still needs.
    owed: [u8; UMMUS],
}

impl Tid {
    pub(super) fn soft_id(&self) -> Option<Id> {
        self.pinned.as_ref().map(|(registration, _)| registration.id())
    }

    fn entry(&self) -> [u64; 8] {
        let bytes = self.block.bytes().range(0, 32).unwrap().to_vec();
        std::array::from_fn(|word| int(&bytes[4 * word..][..4]))
    }

    /// Tells one UMMU to forget a range. If the entry is still valid, it only reads it again.
    fn invalidate(&mut self, soft: &dyn Provider, ummu: usize, first: u64, len: u64) {
        let is_valid = self.entry()[0] & 1 != 0;
        let is_hit = |cached: &&mut Cached| first <= cached.first && cached.last - first < len;
        if let Some(cached) = self.cached.as_mut().filter(is_hit).filter(|_| !is_valid) {
            cached.owed[ummu] = cached.owed[ummu].saturating_sub(1);
        }
        if let Some(cached) = self.cached.take_if(|cached| cached.owed == [0; UMMUS]) {
            soft.invalidate(cached.key);
        }
    }
}

fn index(rings: &Mapping, page_size: usize, ummu: usize, offset: usize) -> &AtomicU16 {
    rings.bytes().atomic((ummu * PAGES + 3) * page_size + offset).unwrap()
}

impl State {
    pub(super) fn ummu_request(&mut self, request: u32, argument: &mut [u8; 128]) -> Answer {
        let names = ["ALLOC_TID", "FREE_TID", "PLBI_VA", "PLBI_ALL"];
        let name = *names.get(request.wrapping_sub(0x4080_6B04) as usize).ok_or(Errno::ENOTTY)?;
        self.enter(name)?;
        let by_ioctl = self.setup.hw_cap & 4 != 0;
        if name == "ALLOC_TID" {
            return self.allocate_tid(argument, by_ioctl);
        }
        let number = int(&argument[24..28]) as u32;
        let tid = self.tids.get_mut(&number).ok_or(Errno::EINVAL)?;
        let (first, len) = match name {
            "FREE_TID" if self.regions.values().any(|r| r.kind == Kind::Permission(number)) => {
                return Err(Errno::EBUSY);
            }
            "FREE_TID" => {
                self.free_tid(number);
                return Ok(());
            }
            _ if !by_ioctl => return Err(Errno::EINVAL),
            "PLBI_VA" => (int(&argument[48..56]), int(&argument[56..64])),
            _ => (0, u64::MAX),
        };
        (0..2 * UMMUS).for_each(|turn| tid.invalidate(&self.soft, turn % UMMUS, first, len));
        Ok(())
    }

    fn allocate_tid(&mut self, argument: &mut [u8; 128], by_ioctl: bool) -> Answer {
        if int(&argument[16..24]) != u64::MAX || int(&argument[32..36]) != 1 {
            return Err(Errno::EINVAL);
        }
        let (number, page_size) = (self.next(), self.setup.page_size);
        let rings = (!by_ioctl).then(|| reserve(page_size, UMMUS * PAGES * page_size));
        // Each index is about to wrap, one with its wrap bit set and one without.
        let (command, completion) = (4 * page_size / 16 - 1, page_size / 4 - 1);
        for (rings, ummu) in rings.iter().flat_map(|rings| (0..UMMUS).map(move |n| (rings, n))) {
            for (offset, value) in [(0, command), (4, command), (8, completion), (12, completion)] {
                index(rings, page_size, ummu, offset).store(value as u16, Release);
            }
        }
        let block = reserve(page_size, 4096);
        self.tids.insert(number, Tid { block, rings, cached: None, pinned: None });
        argument[..2].copy_from_slice(&[1, 0]);
        argument[24..28].copy_from_slice(&number.to_le_bytes());
        argument[28..32].copy_from_slice(&(UMMUS as u32).to_le_bytes());
        argument[40..48].copy_from_slice(&self.setup.hw_cap.to_le_bytes());
        Ok(())
    }

    fn free_tid(&mut self, number: u32) {
        let tid = self.tids.remove(&number).unwrap();
        if tid.cached.is_some() || tid.entry() != [0; 8] {
            self.audit.faults.push("a token id was freed with its grant in force".into());
        }
        if let Some((mut registration, _)) = tid.pinned {
            self.audit.untidy.push("a token id was freed with its pages pinned".into());
            registration.release().unwrap();
        }
    }

    pub(super) fn close_ummu(&mut self) {
        while let Some((&number, _)) = self.tids.first_key_value() {
            self.audit.untidy.push("a token id outlived its use".into());
            self.free_tid(number);
        }
    }

    pub(super) fn ummu_pages(&self, page: u64, len: usize) -> Answer<(u32, Mapping)> {
        let number = if page & 0xfff == 1 { page >> 12 } else { page >> 2 } as u32;
        let memory = self.tids.get(&number).and_then(|tid| match page & 3 {
            1 => Some(&tid.block),
            2 => tid.rings.as_ref(),
            _ => None,
        });
        Ok((number, memory.filter(|memory| memory.len() == len).ok_or(Errno::EINVAL)?.clone()))
    }

    /// Pins a segment's pages, and returns the terms that its entry gives peers.
    pub(super) fn pin(&mut self, number: u32, addr: u64, len: u64) -> Answer<Option<Grant>> {
        let owed = 1 + u8::from(self.setup.hw_cap & 2 != 0);
        let tid = self.tids.get_mut(&number).ok_or(Errno::EINVAL)?;
        if let Some((_, contexts)) = &mut tid.pinned {
            *contexts += 1;
            return Ok(None);
        }
        let word = tid.entry();
        let [first, last] = [2, 4].map(|low| word[low] | (word[low + 1] & 0xffff) << 32);
        let rights = match word[0] {
            0x79 => Rights::Local,
            0x21 => Rights::Read,
            0x31 => Rights::ReadWrite,
            0x71 => Rights::All,
            _ => return Err(Errno::EINVAL),
        };
        let token = match (word[3] >> 16, word[5] >> 16) {
            (0, 0) if word[6] | word[7] == 0 => None,
            (0x8000, 0x4000) if word[6] == word[7] => Some(Token(word[6] as u32)),
            _ => return Err(Errno::EINVAL),
        };
        if (first, last, word[1]) != (addr, addr + len - 1, 0) {
            return Err(Errno::EINVAL);
        }
        let start = NonNull::new(ptr::with_exposed_provenance_mut(addr as usize)).unwrap();
        let bytes = NonNull::slice_from_raw_parts(start, len as usize);
        let grant = Grant { rights, token };
        // SAFETY: the driver keeps the memory until the UMMUs have forgotten its entry, which ends
        // all access to this registration, or else leaks it.
        let registration = unsafe { self.soft.register(Mapping::from_raw(bytes, ()), grant) };
        let registration = registration.unwrap();
        let key = Key { id: registration.id(), token: token.unwrap_or_default() };
        tid.cached = Some(Cached { first, last, key, owed: [owed; UMMUS] });
        tid.pinned = Some((registration, 1));
        Ok(Some(grant))
    }

    pub(super) fn unpin(&mut self, number: u32) {
        let Some(Tid { pinned, .. }) = self.tids.get_mut(&number) else { return };
        if let Some((_, contexts)) = pinned {
            *contexts -= 1;
        }
        if let Some((mut registration, _)) = pinned.take_if(|(_, contexts)| *contexts == 0) {
            registration.release().unwrap();
        }
    }

    /// Runs the commands in the invalidation rings. Returns whether there were any.
    pub(super) fn serve_rings(&mut self) -> bool {
        let (page_size, mut moved) = (self.setup.page_size, false);
        let (commands, completions) = (2 * page_size / 16, page_size / 4);
        for tid in self.tids.values_mut() {
            let Some(rings) = tid.rings.clone() else { continue };
            for ummu in 0..UMMUS {
                let [pi, ci, done] = [0, 4, 8].map(|at| index(&rings, page_size, ummu, at));
                let start = ummu * PAGES * page_size;
                while ci.load(Acquire) != pi.load(Acquire) {
                    let (at, end) =
                        (usize::from(ci.load(Acquire)), usize::from(done.load(Acquire)));
                    let command = rings.bytes().range(start + at % commands * 16, 16).unwrap();
                    let command = command.to_vec();
                    ci.store(((at + 1) % (2 * commands)) as u16, Release);
                    match command[..2] {
                        [0x11, 0] => {
                            let len = 1 << int(&command[4..8]);
                            tid.invalidate(&self.soft, ummu, int(&command[8..]), len);
                        }
                        [0x10, 0] => tid.invalidate(&self.soft, ummu, 0, u64::MAX),
                        [0x01, 1] => {
                            let slot = start + 2 * page_size + end % completions * 4;
                            let completion = (at as u32) << 16 | 1;
                            rings.bytes().write(slot, &completion.to_le_bytes()).unwrap();
                            done.store(((end + 1) % (2 * completions)) as u16, Release);
                        }
                        _ => self.audit.faults.push(format!("a UMMU was sent {command:x?}")),
                    }
                    moved = true;
                }
            }
        }
        moved
    }
}
