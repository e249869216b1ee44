//! One process's membership of a job.

use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, process};

use super::environment::Contact;
use super::gather::{self, Exchange};
use super::pmi::Client;
use super::{ExchangeError, JobError, inherited};

/// This process's place among the ranks of a job.
///
/// Dropping it tells the launcher that the rank finished properly, unless the thread is panicking
/// or the process is a forked child. [`process::exit`] runs no destructors, so drop the job first.
pub struct Job {
    rank: usize,
    size: usize,
    peers: Peers,
}

/// How the other ranks are reached.
enum Peers {
    None,
    Launcher(Client),
    Caller(Box<Exchange>),
}

impl Job {
    /// Joins the job that a PMI-1 launcher started, or makes a job of one rank if none did.
    ///
    /// A launch of several ranks by a launcher without PMI-1 is an error. A launcher gives each
    /// rank one connection, so a process joins once, and a program whose MPI library uses that
    /// connection calls [`Job::with_all_gather`] instead.
    pub fn from_env() -> Result<Self, JobError> {
        static JOINED: AtomicBool = AtomicBool::new(false);

        let Some(contact) = Contact::from_env()? else { return Ok(Self::solo()) };
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(JobError::AlreadyJoined);
        }
        match contact {
            Contact::Descriptor { fd, rank, size } => {
                let socket = inherited::take_socket(fd)
                    .map_err(|cause| JobError::BadDescriptor { fd, cause })?;
                Self::with_pmi_socket(socket, rank, size)
            }
            Contact::Port { address, id } => {
                let socket = TcpStream::connect(&address)
                    .map_err(|cause| JobError::Unreachable { address, cause })?;
                let mut client = Client::new(socket.into())?;
                let (rank, size) = client.introduce(id)?;
                Self::join(client, rank, size)
            }
        }
    }

    /// Joins a job through a stream socket to a PMI-1 launcher, whatever the environment says.
    pub fn with_pmi_socket(socket: OwnedFd, rank: usize, size: usize) -> Result<Self, JobError> {
        Self::join(Client::new(socket)?, rank, size)
    }

    fn join(mut client: Client, rank: usize, size: usize) -> Result<Self, JobError> {
        check_rank(rank, size)?;
        client.init()?;
        Ok(Self { rank, size, peers: Peers::Launcher(client) })
    }

    /// A job of this process alone, whatever the environment says.
    pub fn solo() -> Self {
        Self { rank: 0, size: 1, peers: Peers::None }
    }

    /// A job whose ranks already have a way to talk, such as MPI.
    ///
    /// `all_gather(mine, all)` acts as `MPI_Allgather` on bytes: it fills `all` with every rank's
    /// `mine`, in rank order. `mine` is never empty, and is equally long on every rank.
    pub fn with_all_gather(
        rank: usize,
        size: usize,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), ExchangeError> + Send + 'static,
    ) -> Result<Self, JobError> {
        check_rank(rank, size)?;
        Ok(Self { rank, size, peers: Peers::Caller(Box::new(all_gather)) })
    }

    /// This process's number, below [`Job::size`].
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether a launcher started this process, even as the only rank.
    pub fn is_launched(&self) -> bool {
        matches!(self.peers, Peers::Launcher(_))
    }

    /// Waits for every rank to call this, and returns their records, joined in rank order.
    ///
    /// Records of unequal length give every rank the same error, and leave the job usable.
    pub fn all_gather(&mut self, mine: &[u8]) -> Result<Vec<u8>, JobError> {
        match &mut self.peers {
            Peers::None => Ok(mine.to_vec()),
            Peers::Launcher(client) => gather::through_launcher(client, self.rank, self.size, mine),
            Peers::Caller(exchange) => gather::through_caller(exchange, self.size, mine),
        }
    }

    /// Asks the launcher to end every rank with `status`, which may be 0, and exits with it.
    ///
    /// With no launcher to ask, or in a forked child, only this process exits.
    pub fn abort(&self, status: u8) -> ! {
        // Some launchers kill this rank before it can exit by itself.
        let _ = io::stdout().flush();
        if let Peers::Launcher(client) = &self.peers {
            client.abort(status);
        }
        process::exit(status.into())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut job = f.debug_struct("Job");
        job.field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}

fn check_rank(rank: usize, size: usize) -> Result<(), JobError> {
    if rank < size { Ok(()) } else { Err(JobError::BadRank { rank, size }) }
}
