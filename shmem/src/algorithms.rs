//! How collective calls move their data, in the steps of a [`Meeting`].

use udma::rma::{Context, Error, Result, Sym};
use zerocopy::IntoBytes;

use crate::combine::{self, Combine};
use crate::meeting::Meeting;

/// A reduction of up to this many bytes goes up and down a tree; a longer one is shared out.
const TREE_BYTES: usize = 4 << 10;
/// How much of a peer's array is combined at a time, so that it stays in the cache.
const CHUNK_BYTES: usize = 16 << 10;

impl Meeting<'_> {
    /// Copies the root's `source` to the others' `dest`, down a binomial tree.
    pub fn broadcast(&mut self, dest: Sym<u8>, source: Sym<u8>, root: usize) -> Result<()> {
        let mail = self.mail(dest.len())?;
        self.spread(dest, source, root, mail)
    }

    fn spread(
        &mut self,
        dest: Sym<u8>,
        source: Sym<u8>,
        root: usize,
        mail: Option<Sym<u64>>,
    ) -> Result<()> {
        let (place, size) = (self.back(root), self.group.size);
        let arrival = place.checked_ilog2().map(|round| round as usize);
        if let Some(round) = arrival {
            let from = if place.is_power_of_two() { source } else { dest };
            self.receive(round, mail, from, |queues, from, pe| queues.get_nbi(dest, from, pe))?;
            if mail.is_none() {
                self.release(round)?;
            }
        }
        let later = arrival.map_or(0, |round| round + 1)..self.rounds().end;
        let mut children = later.filter(|round| place + (1 << round) < size);
        let held = if place == 0 { source } else { dest };
        children.clone().try_for_each(|round| self.send(round, mail, held))?;
        if mail.is_some() { Ok(()) } else { children.try_for_each(|round| self.reclaim(round)) }
    }

    /// Completes an array of which each member has its own block. `start` gives each block's
    /// offset, and for one past the last member the array's length. Each round doubles the run of
    /// blocks that a member has.
    pub fn gather(
        &mut self,
        array: Sym<u8>,
        start: impl Fn(&mut Self, usize) -> Result<usize>,
    ) -> Result<()> {
        let (size, mail) = (self.group.size, self.mail(array.len())?);
        for round in self.rounds() {
            self.send(round, mail, array)?;
            let (end, count) = (self.back(1 << round) + 1, (1 << round).min(size - (1 << round)));
            let mut bytes = |first, end| match first < end {
                true => Ok::<_, Error>(Some(start(self, first)?..start(self, end)?)),
                false => Ok(None),
            };
            let runs = [bytes(end.saturating_sub(count), end)?, bytes(size + end - count, size)?];
            self.receive(round, mail, array, |queues, from, pe| {
                let mut runs = runs.into_iter().flatten();
                runs.try_for_each(|run| {
                    queues.get_nbi(array.slice(run.clone())?, from.slice(run)?, pe)
                })
            })?;
            if mail.is_none() {
                self.release(round)?;
            }
        }
        self.rounds().filter(|_| mail.is_none()).try_for_each(|round| self.reclaim(round))
    }

    /// Writes `source` to each member, after the blocks of the members before this one. `dest` gives
    /// the array for a length. It takes two rounds of syncs, but reaches every member.
    pub fn collect_directly(
        &mut self,
        dest: impl FnOnce(usize) -> Sym<u8>,
        source: Sym<u8>,
    ) -> Result<()> {
        self.set_tally(source.len())?;
        self.sync()?;
        let start = (0..self.me).map(|member| self.tally_of(member)).sum::<Result<usize>>()?;
        let mine = dest(start + source.len()).slice(start..)?;
        for distance in 0..self.group.size {
            self.queues.put_nbi(mine, source, self.group.pe(self.back(distance)))?;
        }
        self.queues.quiet()?;
        self.sync()?;
        self.set_tally(0)
    }

    /// Runs `then` while [`Self::sum_before`] can tell the running sums of the members' `len`.
    pub fn with_sums(
        &mut self,
        len: usize,
        then: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut sum = len;
        self.set_tally(sum)?;
        for round in self.rounds() {
            self.offer(round)?;
            self.accept(round)?;
            if let Some(member) = self.me.checked_sub(1 << round) {
                sum += self.tally_of(member)?;
            }
            self.release(round)?;
            self.reclaim(round)?;
            self.set_tally(sum)?;
        }
        self.sync()?;
        then(self)?;
        self.sync()?;
        self.set_tally(0)
    }

    pub fn sum_before(&mut self, member: usize) -> Result<usize> {
        member.checked_sub(1).map_or(Ok(0), |previous| self.tally_of(previous))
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
                Ok::<_, Error>(())
            })
        };

        if dest.len() <= TREE_BYTES {
            // The broadcast shows each member that what it sent has been read.
            let (place, mail) = (size - 1 - self.me, self.mail(dest.len())?);
            self.copy(dest, source)?;
            for round in self.rounds() {
                if place >> round & 1 == 1 {
                    self.send(round, mail, dest)?;
                    break;
                } else if self.me >= 1 << round {
                    self.receive(round, mail, dest, |queues, from, pe| {
                        fold(queues, dest, from, pe)
                    })?;
                }
            }
            return self.spread(dest, dest, size - 1, mail);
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
