//! The calls on teams: queries, splits and destruction.

use std::ffi::{c_int, c_long};

use crate::call::Call;
use crate::combine;
use crate::constants::SHMEM_TEAM_NUM_CONTEXTS;
use crate::context::waiting;
use crate::meeting::Party;
use crate::psync::TEAM_WORDS;
use crate::runtime::teams::{SLOT_WORDS, SLOTS, Team, Vacancies};
use crate::runtime::{Runtime, TeamConfig, TeamHandle};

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
    let slot = agree_on_slot(call, parent, me.is_some())
        .ok_or_else(|| format!("a PE can be in at most {SLOTS} teams; destroy some"))?;
    let team = me.map(|me| Box::new(Team { group, me, slot, config }));
    Ok(team.map_or(TeamHandle::INVALID, |team| TeamHandle(Box::into_raw(team))))
}

/// Takes a slot that is free on each PE of `parent` that wants it. The teams of one split are
/// disjoint, so one number serves them all.
fn agree_on_slot(call: Call, parent: TeamHandle, is_wanted: bool) -> Option<usize> {
    let teams = &Runtime::get(call).teams;
    let (party, team) = (Party::team(call, parent), parent.get(call)?);
    let everywhere = |mut bits: Vacancies| {
        party.meet(|meeting| {
            let shared = teams.scratch(team)?.slice(TEAM_WORDS..)?;
            meeting.queues.heap().view(shared)?.write(&bits)?;
            meeting.reduce(shared.cast()?, shared.cast()?, 8, combine::and::<u64>)?;
            meeting.queues.heap().view(shared)?.read(&mut bits)
        });
        bits
    };
    loop {
        let mine = if is_wanted { teams.vacancies() } else { [u64::MAX; _] };
        let common = everywhere(mine);
        let slot = (0..SLOTS).find(|slot| common[slot / 64] >> (slot % 64) & 1 == 1)?;
        // Another thread, splitting another team, may have taken it meanwhile.
        let is_mine = is_wanted && teams.set_vacant(slot, false);
        if everywhere([u64::from(is_mine == is_wanted); _])[0] == 1 {
            return Some(slot);
        }
        if is_mine {
            teams.set_vacant(slot, true);
        }
    }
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
