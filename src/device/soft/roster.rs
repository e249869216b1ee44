//! The senders that have a channel to one inbox.
//!
//! The device's thread admits them and sees them hang up. The queue's owner works from a copy, so
//! that it takes a lock only when they have changed.

#[cfg(all(test, feature = "loom"))]
mod models;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::inbox::{Channel, Inbox};
use super::shm::{Header, Shm, ShmFile};
use crate::cq::Status;
use crate::error::Result;
use crate::sqe::{Counter, Depth};

struct Sender {
    channel: Shm,
    /// Once it has hung up: the turn by which all of its messages have been delivered.
    closed_at: Option<Counter>,
}

struct Senders {
    inbox: Inbox,
    /// By channel number, less one.
    all: Vec<Option<Sender>>,
    /// Whether the first has never had company and is still there.
    is_solo: bool,
}

pub(super) struct Roster {
    file: ShmFile,
    shm: Shm,
    depth: Depth,
    senders: Mutex<Senders>,
    /// Changes with `senders`.
    edition: AtomicU32,
    /// The turn before which the owner has delivered every message.
    delivered: AtomicU32,
}

/// The owner's copy of a [`Roster`].
#[derive(Default)]
pub(super) struct Channels {
    edition: u32,
    /// By number, less one.
    all: Vec<Option<Channel>>,
    solo: Option<Channel>,
    /// The first turn by which a sender that has hung up has nothing left to deliver.
    sweep_at: Option<Counter>,
}

impl Channels {
    pub(super) fn get(&self, number: u32) -> Option<&Channel> {
        self.all.get(number.checked_sub(1)? as usize)?.as_ref()
    }

    /// The channel of a sender that has taken every offer that was taken, and is still there to
    /// send each express.
    #[inline(always)]
    pub(super) fn current_solo(&self, roster: &Roster) -> Option<&Channel> {
        self.solo.as_ref().filter(|_| self.edition == roster.edition.load(Acquire))
    }

    /// Takes in any change. A sender is on the roster before it can claim anything.
    #[inline(always)]
    pub(super) fn follow(&mut self, roster: &Roster) {
        if self.edition != roster.edition.load(Acquire) {
            self.copy(roster);
        }
    }

    /// Lets go of the channels that have hung up, once their last messages are `delivered`.
    #[inline(always)]
    pub(super) fn sweep(&mut self, roster: &Roster, delivered: Counter) {
        if self.sweep_at.is_some_and(|end| !end.is_after(delivered)) {
            roster.edit(|_, _| ());
            self.copy(roster);
        }
    }

    #[cold]
    fn copy(&mut self, roster: &Roster) {
        let senders = roster.senders.lock();
        let view = |sender: &Option<Sender>| {
            Channel::new(sender.as_ref()?.channel.clone(), roster.depth).ok()
        };
        self.edition = roster.edition.load(Acquire);
        self.all = senders.all.iter().map(view).collect();
        let ends = senders.all.iter().filter_map(|sender| sender.as_ref()?.closed_at);
        self.sweep_at = ends.reduce(|first, end| if first.is_after(end) { end } else { first });
        self.solo = senders.all.first().filter(|_| senders.is_solo).and_then(view);
    }
}

impl Roster {
    /// That of a new inbox, whose turns start at `first`.
    pub(super) fn new(depth: Depth, first: Counter) -> Result<Self> {
        let (file, shm) = ShmFile::create(Inbox::bytes(depth))?;
        let inbox = Inbox::new(shm.clone(), depth)?;
        inbox.start_at(first);
        let senders = Mutex::new(Senders { inbox, all: Vec::new(), is_solo: false });
        let (edition, delivered) = (AtomicU32::new(0), AtomicU32::new(first.0));
        Ok(Self { file, shm, depth, senders, edition, delivered })
    }

    pub(super) fn inbox(&self) -> Result<Inbox> {
        Inbox::new(self.shm.clone(), self.depth)
    }

    pub(super) fn header(&self) -> &Header {
        &self.shm.header
    }

    pub(super) fn file(&self) -> &ShmFile {
        &self.file
    }

    pub(super) fn depth(&self) -> Depth {
        self.depth
    }

    /// Notes that the owner needs no channel for any turn before `turn`.
    #[inline(always)]
    pub(super) fn set_delivered(&self, turn: Counter) {
        self.delivered.store(turn.0, Release);
    }

    /// Runs `change`, and then forgets the senders that have hung up and left nothing to deliver.
    fn edit<T>(&self, change: impl FnOnce(&mut Senders, Counter) -> T) -> T {
        let (mut senders, delivered) = (self.senders.lock(), Counter(self.delivered.load(Acquire)));
        let outcome = change(&mut senders, delivered);
        senders.forget_closed(delivered);
        self.edition.fetch_add(1, Release);
        outcome
    }

    /// Makes a channel, under the lowest free number.
    pub(super) fn open(&self) -> Result<(u32, ShmFile), Status> {
        let (file, channel) = ShmFile::create(Channel::bytes(self.depth)).map_err(|error| {
            tracing::error!(%error, "cannot make a channel for a sender");
            Status::RemoteUnsupportedRequest
        })?;
        let place = self.edit(|senders, delivered| {
            senders.forget_closed(delivered);
            let Senders { all, is_solo, .. } = senders;
            *is_solo = all.iter().all(Option::is_none);
            let place = all.iter().position(Option::is_none).unwrap_or(all.len());
            all.resize_with(all.len().max(place + 1), || None);
            all[place] = Some(Sender { channel, closed_at: None });
            place
        });
        Ok((place as u32 + 1, file))
    }

    /// Notes that a sender has hung up. Its channel stays until its messages are delivered.
    pub(super) fn close(&self, number: u32) {
        self.edit(|Senders { inbox, all, is_solo }, delivered| {
            let claims = (0..self.depth.get()).map(|place| inbox.claim(Counter(place)));
            let ends = claims.filter(|claim| claim.taker() == number);
            let ends = ends.map(|claim| Counter(claim.turn()) + 1);
            let end = ends.fold(delivered, |last, end| if end.is_after(last) { end } else { last });
            if let Some(Some(sender)) = all.get_mut(number as usize - 1) {
                (sender.closed_at, *is_solo) = (Some(end), false);
            }
        });
    }
}

impl Senders {
    fn forget_closed(&mut self, delivered: Counter) {
        for sender in &mut self.all {
            sender.take_if(|sender| sender.closed_at.is_some_and(|end| !end.is_after(delivered)));
        }
    }
}
