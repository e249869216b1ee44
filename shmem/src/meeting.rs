//! The steps of collective calls, which teams and active sets share.
//!
//! Members stand in a ring. In round `k` a member may offer its memory to the one `2^k` ahead, who
//! reads what it needs and may then release it. So no array is written before its owner is in the
//! call, and none needs staging space. Offers and releases are counted in `pSync`, where each word
//! has one sender, and waiting takes one off again: calls can follow each other at once, and leave
//! the words at zero.
//!
//! A few bytes are sent ahead instead, to the round's mailbox, which saves a round trip.

use std::ffi::{c_int, c_long};
use std::ops::Range;

use udma::rma::{Amo, Context, Result, Signal, Sym};

use crate::call::Call;
use crate::constants::SHMEM_SYNC_SIZE;
use crate::context::waiting;
use crate::group::Group;
use crate::psync::{
    MAIL, MAIL_ROUNDS, MAIL_WORDS, MAILBOX_WORDS, OFFERS, RELEASES, TALLY, TEAM_TURNS, TEAM_WORDS,
    TURN,
};
use crate::runtime::{Runtime, TeamHandle};

/// The PEs of a collective call.
#[derive(Clone, Copy)]
pub struct Party {
    pub call: Call,
    pub group: Group,
    pub me: usize,
    /// `pSync`, or a team's longer form of it.
    words: Sym<u64>,
}

impl Party {
    #[inline(never)]
    pub fn team(call: Call, team: TeamHandle) -> Self {
        let Some(team) = team.get(call) else {
            call.fail("the team is SHMEM_TEAM_INVALID; call only on a team's members")
        };
        let words = call
            .check(Runtime::get(call).teams.scratch(team).and_then(|it| it.part(0, TEAM_WORDS)));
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
    pub group: Group,
    pub me: usize,
    words: Sym<u64>,
}

impl Meeting<'_> {
    pub fn rounds(&self) -> Range<usize> {
        0..self.group.size.next_power_of_two().trailing_zeros() as usize
    }

    /// The member that is up to a whole turn behind.
    pub fn back(&self, distance: usize) -> usize {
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

    fn wait_for_signal(&mut self, word: Sym<u64>, pe: usize) -> Result<()> {
        self.queues.wait_for_pe(pe, |heap| Ok((heap.view(word)?.get(0)? != 0).then_some(())))
    }

    fn consume(&mut self, word: usize, pe: usize) -> Result<()> {
        let (word, me) = (self.words.at(word)?, self.queues.rank());
        self.wait_for_signal(word, pe)?;
        self.queues.update(word, Amo::Add(u64::MAX), me)
    }

    pub fn offer(&mut self, round: usize) -> Result<()> {
        self.signal(OFFERS + round, self.ahead(round))
    }

    /// Waits for an offer, and returns its PE.
    pub fn accept(&mut self, round: usize) -> Result<usize> {
        let pe = self.behind(round);
        self.consume(OFFERS + round, pe).map(|()| pe)
    }

    /// Completes the reads of an offer, and tells its PE.
    pub fn release(&mut self, round: usize) -> Result<()> {
        self.queues.quiet()?;
        self.signal(RELEASES + round, self.behind(round))
    }

    /// Waits until an offer has been released.
    pub fn reclaim(&mut self, round: usize) -> Result<()> {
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

    /// Sets the word that the others may read.
    pub fn set_tally(&mut self, tally: usize) -> Result<()> {
        self.queues.heap().view(self.words)?.set(TALLY, tally as u64)
    }

    pub fn tally_of(&mut self, member: usize) -> Result<usize> {
        let mut tally = [0];
        self.queues.get(&mut tally, self.words.at(TALLY)?, self.group.pe(member))?;
        Ok(tally[0] as usize)
    }

    /// Empty mailboxes for this call, if `len` bytes fit one.
    pub fn mail(&mut self, len: usize) -> Result<Option<Sym<u64>>> {
        if len > (MAILBOX_WORDS - 1) * size_of::<u64>() || self.rounds().end > MAIL_ROUNDS {
            return Ok(None);
        }
        let mut turn = 0;
        if self.words.len() == TEAM_WORDS {
            turn = self.queues.heap().view(self.words)?.get(TURN)? as usize;
            if turn == TEAM_TURNS {
                self.sync()?;
                turn = 0;
            }
            self.queues.heap().view(self.words)?.set(TURN, turn as u64 + 1)?;
        }
        self.words.part(MAIL + turn * MAIL_WORDS, MAIL_WORDS).map(Some)
    }

    /// Lets the member ahead have `data`: by mail if there is any, or else by an offer.
    pub fn send(&mut self, round: usize, mail: Option<Sym<u64>>, data: Sym<u8>) -> Result<()> {
        let Some(mail) = mail else { return self.offer(round) };
        let mailbox = mail.part(round * MAILBOX_WORDS, MAILBOX_WORDS)?;
        let flag = Signal::set(mailbox.at(MAILBOX_WORDS - 1)?, 1);
        self.queues.put_signal_nbi(mailbox.cast()?, data, flag, self.ahead(round))
    }

    /// Waits for what the member behind sends as `data`, and gives `read` its place and PE.
    pub fn receive(
        &mut self,
        round: usize,
        mail: Option<Sym<u64>>,
        data: Sym<u8>,
        read: impl FnOnce(&mut Context, Sym<u8>, usize) -> Result<()>,
    ) -> Result<()> {
        let Some(mail) = mail else {
            return self.accept(round).and_then(|pe| read(self.queues, data, pe));
        };
        let (mailbox, me) = (mail.part(round * MAILBOX_WORDS, MAILBOX_WORDS)?, self.queues.rank());
        self.wait_for_signal(mailbox.at(MAILBOX_WORDS - 1)?, self.behind(round))?;
        read(self.queues, mailbox.cast()?, me)?;
        self.queues.heap().view(mailbox)?.write(&[0; MAILBOX_WORDS])
    }
}
