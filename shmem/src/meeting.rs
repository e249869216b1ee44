//! The steps of collective calls, which teams and active sets share.
//!
//! Members stand in a ring. In round `k` a member may offer its memory to the one `2^k` ahead, who
//! reads what it needs and may then release it. So nobody writes another's arrays, and none needs
//! staging space. Offers and releases are counted in `pSync`, where each word has one sender, and
//! waiting takes one off again: calls can follow each other at once, and leave the words at zero.

use std::ffi::{c_int, c_long};
use std::ops::Range;

use udma::rma::{Amo, Context, Result, Sym};
use zerocopy::IntoBytes;

use crate::call::Call;
use crate::combine::{self, Combine};
use crate::constants::SHMEM_SYNC_SIZE;
use crate::context::waiting;
use crate::group::Group;
use crate::runtime::Runtime;
use crate::team::TeamHandle;

/// Where `pSync` counts each round's offers and releases, and its one word for data.
const OFFERS: usize = 0;
const RELEASES: usize = 32;
const TALLY: usize = SHMEM_SYNC_SIZE - 1;

/// A reduction of up to this many bytes goes up and down a tree; a longer one is shared out.
const TREE_BYTES: usize = 4 << 10;
/// How much of a peer's array is combined at a time, so that it stays in the cache.
const CHUNK_BYTES: usize = 16 << 10;

/// The PEs of a collective call.
#[derive(Clone, Copy)]
pub struct Party {
    pub call: Call,
    pub group: Group,
    pub me: usize,
    /// It starts with `pSync`.
    pub words: Sym<u64>,
}

impl Party {
    #[inline(never)]
    pub fn team(call: Call, team: TeamHandle) -> Self {
        let Some(team) = team.get(call) else {
            call.fail("the team is SHMEM_TEAM_INVALID; call only on a team's members")
        };
        let words = call.check(Runtime::get(call).teams.scratch(team));
        Self { call, group: team.group, me: team.me, words }
    }

    #[inline(never)]
    pub fn set(
        call: Call,
        start: c_int,
        log_stride: c_int,
        size: c_int,
        sync: *mut c_long,
    ) -> Self {
        let Runtime { teams, memory, .. } = Runtime::get(call);
        let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
        let group = stride.and_then(|stride| teams.world.group.subset([start, stride, size]));
        let Some((group, me)) = group.and_then(|it| Some((it, it.member(teams.world.me)?))) else {
            call.fail(format_args!(
                "PE_start {start}, logPE_stride {log_stride} and PE_size {size} are no active set \
                 for this PE; include it, and keep below PE {}",
                teams.world.group.size
            ))
        };
        Self { call, group, me, words: memory.array(call, sync.cast(), SHMEM_SYNC_SIZE) }
    }

    /// Runs the steps of a call, and returns C's code for success.
    pub fn meet(self, steps: impl FnOnce(&mut Meeting<'_>) -> Result<()>) -> c_int {
        let Self { group, me, words, .. } = self;
        waiting(self.call, |queues| {
            steps(&mut Meeting { queues, group, me, words })?;
            queues.quiet()
        });
        0
    }
}

/// A collective call in progress.
pub struct Meeting<'a> {
    pub queues: &'a mut Context,
    group: Group,
    me: usize,
    words: Sym<u64>,
}

impl Meeting<'_> {
    fn rounds(&self) -> Range<usize> {
        0..self.group.size.next_power_of_two().trailing_zeros() as usize
    }

    /// The member that is up to a whole turn behind.
    fn back(&self, distance: usize) -> usize {
        if distance <= self.me { self.me - distance } else { self.me + self.group.size - distance }
    }

    fn behind(&self, round: usize) -> usize {
        self.group.pe(self.back(1 << round))
    }

    fn ahead(&self, round: usize) -> usize {
        self.group.pe(self.back(self.group.size - (1 << round)))
    }

    fn signal(&mut self, word: usize, pe: usize) -> Result<()> {
        self.queues.fetch_add(self.words.at(word)?, 1, pe).map(drop)
    }

    fn consume(&mut self, word: usize, pe: usize) -> Result<()> {
        let (word, me) = (self.words.at(word)?, self.queues.rank());
        self.queues.wait_for_pe(pe, |heap| Ok((heap.view(word)?.get(0)? != 0).then_some(())))?;
        self.queues.update(word, Amo::Add(u64::MAX), me)
    }

    fn offer(&mut self, round: usize) -> Result<()> {
        self.signal(OFFERS + round, self.ahead(round))
    }

    /// Waits for an offer, and returns its PE.
    fn accept(&mut self, round: usize) -> Result<usize> {
        let pe = self.behind(round);
        self.consume(OFFERS + round, pe).map(|()| pe)
    }

    /// Completes the reads of an offer, and tells its PE.
    fn release(&mut self, round: usize) -> Result<()> {
        self.queues.quiet()?;
        self.signal(RELEASES + round, self.behind(round))
    }

    /// Waits until an offer has been released.
    fn reclaim(&mut self, round: usize) -> Result<()> {
        self.consume(RELEASES + round, self.ahead(round))
    }

    pub fn copy(&mut self, to: Sym<u8>, from: Sym<u8>) -> Result<()> {
        let me = self.queues.rank();
        if to == from { Ok(()) } else { self.queues.put_nbi(to, from, me) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.rounds()
            .try_for_each(|round| self.offer(round).and_then(|()| self.accept(round)).map(drop))
    }

    /// Copies the root's `source` to the others' `dest`, down a binomial tree.
    pub fn broadcast(&mut self, dest: Sym<u8>, source: Sym<u8>, root: usize) -> Result<()> {
        let (place, size) = (self.back(root), self.group.size);
        let arrival = place.checked_ilog2().map(|round| round as usize);
        if let Some(round) = arrival {
            let parent = self.accept(round)?;
            let from = if place.is_power_of_two() { source } else { dest };
            self.queues.get_nbi(dest, from, parent)?;
            self.release(round)?;
        }
        let later = arrival.map_or(0, |round| round + 1)..self.rounds().end;
        let mut children = later.filter(|round| place + (1 << round) < size);
        children.clone().try_for_each(|round| self.offer(round))?;
        children.try_for_each(|round| self.reclaim(round))
    }

    /// Completes an array of which each member has its own block. `start` gives each block's
    /// offset, and for one past the last member the array's length. Each round doubles the run of
    /// blocks that a member has.
    pub fn gather(
        &mut self,
        array: Sym<u8>,
        start: impl Fn(&mut Self, usize) -> Result<usize>,
    ) -> Result<()> {
        let size = self.group.size;
        for round in self.rounds() {
            self.offer(round)?;
            let (pe, end) = (self.accept(round)?, self.back(1 << round) + 1);
            let count = (1 << round).min(size - (1 << round));
            let runs = [end.saturating_sub(count)..end, (size + end - count).min(size)..size];
            for run in runs.into_iter().filter(|run| !run.is_empty()) {
                let blocks = array.slice(start(self, run.start)?..start(self, run.end)?)?;
                self.queues.get_nbi(blocks, blocks, pe)?;
            }
            self.release(round)?;
        }
        self.rounds().try_for_each(|round| self.reclaim(round))
    }

    /// Runs `then` while [`Self::sum_before`] can tell the running sums of the members' `len`.
    pub fn with_sums(
        &mut self,
        len: usize,
        then: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (tally, mut sum) = (self.words.at(TALLY)?, len as u64);
        self.queues.heap().view(tally)?.set(0, sum)?;
        for round in self.rounds() {
            self.offer(round)?;
            self.accept(round)?;
            if let Some(member) = self.me.checked_sub(1 << round) {
                sum += self.sum_before(member + 1)? as u64;
            }
            self.release(round)?;
            self.reclaim(round)?;
            self.queues.heap().view(tally)?.set(0, sum)?;
        }
        self.sync()?;
        then(self)?;
        self.sync()?;
        self.queues.heap().view(tally)?.set(0, 0)
    }

    pub fn sum_before(&mut self, member: usize) -> Result<usize> {
        let Some(previous) = member.checked_sub(1) else { return Ok(0) };
        let mut sum = [0];
        self.queues.get(&mut sum, self.words.at(TALLY)?, self.group.pe(previous))?;
        Ok(sum[0] as usize)
    }

    /// Runs `read` on each member and its PE while all are in the call. Each starts with itself, so
    /// that no PE is read by all at once.
    pub fn visit_all(
        &mut self,
        mut read: impl FnMut(&mut Context, usize, usize) -> Result<()>,
    ) -> Result<()> {
        self.sync()?;
        for distance in 0..self.group.size {
            let member = self.back(distance);
            read(self.queues, member, self.group.pe(member))?;
        }
        self.queues.quiet()?;
        self.sync()
    }

    /// Each element is worked out by one member, so all get the same bits.
    pub fn reduce(
        &mut self,
        dest: Sym<u8>,
        source: Sym<u8>,
        width: usize,
        combine: Combine,
    ) -> Result<()> {
        let (size, chunk) = (self.group.size, (CHUNK_BYTES / width).max(1) * width);
        let mut buffer = vec![0_u128; chunk.min(dest.len()).div_ceil(size_of::<u128>())];
        let mut fold = |queues: &mut Context, into: Sym<u8>, from: Sym<u8>, pe: usize| {
            (0..into.len()).step_by(chunk).try_for_each(|at| {
                let len = chunk.min(into.len() - at);
                queues.get(&mut buffer.as_mut_bytes()[..len], from.part(at, len)?, pe)?;
                combine::apply(combine, width, queues.heap().view(into.part(at, len)?)?, &buffer);
                Ok::<_, udma::rma::Error>(())
            })
        };

        if dest.len() <= TREE_BYTES {
            // The broadcast shows each member that its offer has been read.
            let place = size - 1 - self.me;
            self.copy(dest, source)?;
            for round in self.rounds() {
                if place >> round & 1 == 1 {
                    self.offer(round)?;
                    break;
                } else if self.me >= 1 << round {
                    let child = self.accept(round)?;
                    fold(self.queues, dest, dest, child)?;
                }
            }
            return self.broadcast(dest, dest, size - 1);
        }

        // A member's block reaches the others only after it has read their sources.
        let start = |member: usize| dest.len() / width * member / size * width;
        let mine = start(self.me)..start(self.me + 1);
        let (into, from) = (dest.slice(mine.clone())?, source.slice(mine)?);
        self.sync()?;
        self.copy(into, from)?;
        for distance in 1..size {
            let pe = self.group.pe(self.back(distance));
            fold(self.queues, into, from, pe)?;
        }
        self.gather(dest, |_, member| Ok(start(member)))
    }
}
