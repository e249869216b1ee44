//! A rank with a stream and a channel to each peer.

use std::time::Duration;

use udma::hcomm::{Channel, Stream};
use udma::rma::{Plain, Rma, Sym};

use crate::support::ranks::{SCHEDULES, config, run_rma};

/// Long enough for a loaded machine.
pub const LONG: Duration = Duration::from_secs(60);
pub const NOTIFIES: usize = 4;

pub struct Rank<'a> {
    pub rma: &'a mut Rma,
    pub me: usize,
    pub stream: Stream,
    pub channels: Vec<Channel>,
}

impl Rank<'_> {
    /// A symmetric array, filled on every rank by the time this returns.
    pub fn array<T: Plain>(&mut self, values: &[T]) -> Sym<T> {
        let array = self.rma.alloc(values.len()).unwrap();
        self.rma.heap().view(array).unwrap().write(values).unwrap();
        self.rma.barrier().unwrap();
        array
    }

    pub fn values<T: Plain>(&self, array: Sym<T>) -> Vec<T> {
        self.rma.heap().view(array).unwrap().to_vec()
    }

    /// The channel to the rank `steps` ahead.
    pub fn ahead(&self, steps: usize) -> Channel {
        self.channels[(self.me + steps) % self.channels.len()].clone()
    }

    /// Waits until every rank's stream has run.
    pub fn settle(&mut self) {
        self.stream.join().unwrap();
        self.rma.barrier().unwrap();
    }
}

pub fn on(device: &str, size: usize, body: impl Fn(&mut Rank<'_>) + Sync) {
    run_rma(device, size, &config(), |rma: &mut Rma| {
        let channels = Channel::to_each_rank(rma, NOTIFIES).unwrap();
        let mut rank = Rank { me: rma.rank(), stream: Stream::new(rma).unwrap(), channels, rma };
        body(&mut rank);
        rank.settle();
    });
}

pub fn on_each_schedule(size: usize, body: impl Fn(&mut Rank<'_>) + Sync) {
    for device in SCHEDULES {
        on(device, size, &body);
    }
}

/// Checks that a call failed with `words` in its message.
#[track_caller]
pub fn fails<T: std::fmt::Debug>(result: udma::hcomm::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}
