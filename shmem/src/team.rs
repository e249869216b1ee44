//! Teams, and the scratch space that each has to itself on its members.

use std::ffi::{c_int, c_long};
use std::ptr;

use parking_lot::Mutex;
use udma::rma::{self, Rma, Sym};

use crate::call::Call;
use crate::combine;
use crate::constants::SHMEM_TEAM_NUM_CONTEXTS;
use crate::context::waiting;
use crate::group::Group;
use crate::meeting::{Party, TEAM_WORDS};
use crate::runtime::Runtime;

/// The most teams that a PE can be in, the two predefined ones included.
const SLOTS: usize = 1024;
/// A slot has a team's `pSync`, then a [`Vacancies`] for its splits.
const SLOT_WORDS: usize = TEAM_WORDS + SLOTS / 64;

/// A bit for each slot that is free.
type Vacancies = [u64; SLOTS / 64];

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct TeamHandle(*mut Team);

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
    slot: usize,
    config: TeamConfig,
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

    /// Returns whether the slot was vacant.
    fn set_vacant(&self, slot: usize, is_vacant: bool) -> bool {
        let (word, bit) = (&mut self.vacancies.lock()[slot / 64], 1 << (slot % 64));
        std::mem::replace(word, if is_vacant { *word | bit } else { *word & !bit }) & bit != 0
    }

    /// Takes a slot that is free on each PE of `parent` that wants it. The teams of one split are
    /// disjoint, so one number serves them all.
    fn agree_on_slot(&self, call: Call, parent: TeamHandle, is_wanted: bool) -> Option<usize> {
        let (party, team) = (Party::team(call, parent), parent.get(call)?);
        let everywhere = |mut bits: Vacancies| {
            party.meet(|meeting| {
                let shared = self.scratch(team)?.slice(TEAM_WORDS..)?;
                meeting.queues.heap().view(shared)?.write(&bits)?;
                meeting.reduce(shared.cast()?, shared.cast()?, 8, combine::and::<u64>)?;
                meeting.queues.heap().view(shared)?.read(&mut bits)
            });
            bits
        };
        loop {
            let mine = if is_wanted { *self.vacancies.lock() } else { [u64::MAX; _] };
            let common = everywhere(mine);
            let slot = (0..SLOTS).find(|slot| common[slot / 64] >> (slot % 64) & 1 == 1)?;
            // Another thread, splitting another team, may have taken it meanwhile.
            let is_mine = is_wanted && self.set_vacant(slot, false);
            if everywhere([u64::from(is_mine == is_wanted); _])[0] == 1 {
                return Some(slot);
            }
            if is_mine {
                self.set_vacant(slot, true);
            }
        }
    }
}

impl TeamHandle {
    pub const INVALID: Self = Self(ptr::null_mut());
    pub const WORLD: Self = Self(ptr::without_provenance_mut(1));
    const SHARED: Self = Self(ptr::without_provenance_mut(2));

    pub fn get(self, call: Call) -> Option<Team> {
        let teams = &Runtime::get(call).teams;
        match self {
            Self::INVALID => None,
            Self::WORLD => Some(teams.world),
            Self::SHARED => Some(teams.shared),
            // SAFETY: by the contract the team has not been destroyed.
            _ => Some(unsafe { *self.0 }),
        }
    }
}

fn number(count: usize) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

pub fn my_pe(call: Call, team: TeamHandle) -> c_int {
    team.get(call).map_or(-1, |team| number(team.me))
}

pub fn n_pes(call: Call, team: TeamHandle) -> c_int {
    team.get(call).map_or(-1, |team| number(team.group.size))
}

pub fn translate(call: Call, from: TeamHandle, pe: c_int, to: TeamHandle) -> Option<c_int> {
    let alone = from.get(call)?.group.subset([pe, 1, 1])?;
    to.get(call)?.group.member(alone.pe(0)).map(number)
}

pub unsafe fn config(call: Call, team: TeamHandle, mask: c_long, out: *mut TeamConfig) -> c_int {
    let Some(team) = team.get(call) else { return 1 };
    if mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
        // SAFETY: the contract.
        unsafe { call.give(out, team.config) };
    }
    0
}

/// A new team's settings, their mask, and the place for its handle.
type Wish = (*const TeamConfig, c_long, *mut TeamHandle);

pub unsafe fn split_strided(
    call: Call,
    parent: TeamHandle,
    triplet: [c_int; 3],
    wish: Wish,
) -> c_int {
    // SAFETY: the contract.
    unsafe { split(call, parent, &[(triplet, wish)]) }
}

pub unsafe fn split_2d(call: Call, parent: TeamHandle, xrange: c_int, wishes: [Wish; 2]) -> c_int {
    let (me, size) = (my_pe(call, parent), n_pes(call, parent));
    let width = xrange.min(size);
    let [row, column] = if width > 0 {
        let (x, first) = (me % width, me / width * width);
        [[first, 1, width.min(size - first)], [x, width, (size - x - 1) / width + 1]]
    } else {
        [[0, 1, xrange]; 2]
    };
    // SAFETY: the contract.
    unsafe { split(call, parent, &[(row, wishes[0]), (column, wishes[1])]) }
}

/// Makes all the teams, or none.
unsafe fn split(call: Call, parent: TeamHandle, parts: &[([c_int; 3], Wish)]) -> c_int {
    let mut handles = Vec::new();
    let outcome = parts.iter().try_for_each(|&(triplet, (config, mask, _))| {
        let config = match mask & SHMEM_TEAM_NUM_CONTEXTS {
            0 => TeamConfig::default(),
            // SAFETY: the contract.
            _ => unsafe { (*call.array(config, 1))[0] },
        };
        create(call, parent, triplet, config).map(|handle| handles.push(handle))
    });
    if let Err(why) = &outcome {
        call.debug(why);
        handles.drain(..).for_each(|handle| destroy(call, handle));
    }
    for (index, &(_, (.., out))) in parts.iter().enumerate() {
        // SAFETY: the contract.
        unsafe { call.give(out, handles.get(index).copied().unwrap_or(TeamHandle::INVALID)) };
    }
    outcome.is_err().into()
}

fn create(
    call: Call,
    parent: TeamHandle,
    triplet: [c_int; 3],
    config: TeamConfig,
) -> Result<TeamHandle, String> {
    let teams = &Runtime::get(call).teams;
    let all = parent.get(call).ok_or("the parent is SHMEM_TEAM_INVALID")?.group;
    let group = all.subset(triplet).ok_or_else(|| {
        format!("start, stride and size {triplet:?} name no distinct PEs below {}", all.size)
    })?;
    let me = group.member(teams.world.me);
    let slot = teams
        .agree_on_slot(call, parent, me.is_some())
        .ok_or_else(|| format!("a PE can be in at most {SLOTS} teams; destroy some"))?;
    let team = me.map(|me| Box::new(Team { group, me, slot, config }));
    Ok(team.map_or(TeamHandle::INVALID, |team| TeamHandle(Box::into_raw(team))))
}

/// It needs no barrier: once a PE has left a collective call, no peer touches its scratch space.
pub fn destroy(call: Call, handle: TeamHandle) {
    let Some(team) = handle.get(call) else { return };
    if matches!(handle, TeamHandle::WORLD | TeamHandle::SHARED) {
        call.fail("the team is predefined; destroy only those that a split made");
    }
    let runtime = Runtime::get(call);
    runtime.contexts.destroy_where(call, |owner| owner == handle);
    let scratch = call.check(runtime.teams.scratch(team));
    waiting(call, |queues| queues.heap().view(scratch)?.write(&[0; SLOT_WORDS]));
    runtime.teams.set_vacant(team.slot, true);
    // SAFETY: `create` made the box, and by the contract this is the handle's last use.
    drop(unsafe { Box::from_raw(handle.0) });
}
