//! The two ranks, and what they tell each other outside the timed rounds.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use udma::job::Job;
use udma::{Device, Peer, QueueAddress, QueuePair};

pub struct Ranks<'a> {
    pub job: Arc<Mutex<Job>>,
    pub device: &'a Device,
    /// Whether rank 1 drives too.
    pub both: bool,
}

impl Ranks<'_> {
    /// The same job, for something that must own one.
    pub fn share_job(&self) -> Result<Job> {
        let (job, rank, size) = (self.job.clone(), self.me(), self.size());
        Ok(Job::with_all_gather(rank, size, move |mine, all| {
            all.copy_from_slice(&job.lock().all_gather(mine)?);
            Ok(())
        })?)
    }

    fn size(&self) -> usize {
        self.job.lock().size()
    }

    pub fn me(&self) -> usize {
        self.job.lock().rank()
    }

    pub fn other(&self) -> usize {
        (self.me() + 1) % self.size()
    }

    /// Whether `rank` starts operations.
    pub fn drives(&self, rank: usize) -> bool {
        self.both || rank == 0
    }

    /// Trades records of one length with the other rank, asleep until it is here too.
    pub fn trade<const N: usize>(&mut self, mine: [u8; N]) -> Result<[u8; N]> {
        let all = self.job.lock().all_gather(&mine)?;
        Ok(all[self.other() * N..][..N].try_into()?)
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.trade([0]).map(drop)
    }

    /// Makes a path to the queue pair that the other rank passes.
    pub fn connect(&mut self, mine: &QueuePair) -> Result<Peer> {
        let theirs = QueueAddress::from_bytes(&self.trade(mine.address().to_bytes())?)?;
        Ok(self.device.connect(&theirs)?)
    }
}
