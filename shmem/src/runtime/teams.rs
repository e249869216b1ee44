//! This PE's teams, and the scratch space that each has to itself on its members.

use std::ffi::c_int;
use std::ptr;

use parking_lot::Mutex;
use udma::rma::{self, Rma, Sym};

use crate::group::Group;
use crate::psync::TEAM_WORDS;

/// The most teams that a PE can be in, the two predefined ones included.
pub const SLOTS: usize = 1024;
/// A slot has a team's `pSync`, then a [`Vacancies`] for its splits.
pub const SLOT_WORDS: usize = TEAM_WORDS + SLOTS / 64;

/// A bit for each slot that is free.
pub type Vacancies = [u64; SLOTS / 64];

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct TeamHandle(pub *mut Team);

/// `shmem_team_config_t`. Contexts are made on demand, so the count is only reported back.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TeamConfig {
    num_contexts: c_int,
}

#[derive(Clone, Copy)]
pub struct Team {
    pub group: Group,
    pub me: usize,
    pub slot: usize,
    pub config: TeamConfig,
}

pub struct Teams {
    pub world: Team,
    /// No other PE's memory can be loaded from, so this PE is alone in it.
    shared: Team,
    scratch: Sym<u64>,
    vacancies: Mutex<Vacancies>,
}

impl Teams {
    pub const SCRATCH_BYTES: usize = SLOTS * SLOT_WORDS * size_of::<u64>();

    pub fn new(rank: &mut Rma) -> rma::Result<Self> {
        let (me, config) = (rank.rank(), TeamConfig::default());
        let mut vacancies = [u64::MAX; _];
        vacancies[0] <<= 2;
        Ok(Self {
            world: Team { group: Group::contiguous(0, rank.size()), me, slot: 0, config },
            shared: Team { group: Group::contiguous(me, 1), me: 0, slot: 1, config },
            scratch: rank.alloc(SLOTS * SLOT_WORDS)?,
            vacancies: Mutex::new(vacancies),
        })
    }

    pub fn scratch(&self, team: Team) -> rma::Result<Sym<u64>> {
        self.scratch.part(team.slot * SLOT_WORDS, SLOT_WORDS)
    }

    /// The team of a handle, unless that is invalid.
    pub fn get(&self, handle: TeamHandle) -> Option<Team> {
        match handle {
            TeamHandle::INVALID => None,
            TeamHandle::WORLD => Some(self.world),
            TeamHandle::SHARED => Some(self.shared),
            // SAFETY: by the contract the team has not been destroyed.
            _ => Some(unsafe { *handle.0 }),
        }
    }

    pub fn vacancies(&self) -> Vacancies {
        *self.vacancies.lock()
    }

    /// Returns whether the slot was vacant.
    pub fn set_vacant(&self, slot: usize, is_vacant: bool) -> bool {
        let (word, bit) = (&mut self.vacancies.lock()[slot / 64], 1 << (slot % 64));
        std::mem::replace(word, if is_vacant { *word | bit } else { *word & !bit }) & bit != 0
    }
}

impl TeamHandle {
    pub const INVALID: Self = Self(ptr::null_mut());
    pub const WORLD: Self = Self(ptr::without_provenance_mut(1));
    pub const SHARED: Self = Self(ptr::without_provenance_mut(2));
}
