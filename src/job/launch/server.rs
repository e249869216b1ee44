//! The launcher's side of the PMI-1 protocol: a key-value store and a barrier.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::net::UnixStream;
use std::process;

use super::Outcome;
use crate::job::ProtocolError;
use crate::job::pmi::{Channel, Message};

/// The limits that MPICH's own launcher states, and so those that its clients are built for.
const MAXES: &str = "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024";

pub(super) struct Server {
    size: usize,
    /// By rank, as far as they have been started.
    clients: Vec<Client>,
    store: HashMap<String, String>,
    /// How many ranks are in the barrier.
    waiting: usize,
    /// The first rank to hang up or finalize.
    departed: Option<usize>,
}

struct Client {
    channel: Channel,
    phase: Phase,
    connected: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Started,
    Joined,
    InBarrier,
    Finalized,
}

impl Server {
    pub fn new(size: usize) -> Self {
        // MPICH learns from this that one node, number 0, holds all ranks.
        let mapping = ("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{size}))"));
        Self { size, clients: Vec::new(), store: [mapping].into(), waiting: 0, departed: None }
    }

    /// Takes on the next rank, whose socket does not block.
    pub fn add(&mut self, socket: UnixStream) {
        let channel = Channel::new(socket);
        self.clients.push(Client { channel, phase: Phase::Started, connected: true });
    }

    /// Answers all that `rank` has sent, and breaks if that ends the job.
    pub fn serve(&mut self, rank: usize) -> ControlFlow<Outcome> {
        while self.clients[rank].connected {
            match self.clients[rank].channel.receive() {
                Ok(None) => break,
                Ok(Some(request)) => match self.answer(rank, &request) {
                    Ok(flow) => flow?,
                    Err(cause) => return Break(Outcome::BadRequest { rank, cause }),
                },
                Err(ProtocolError::Closed) => self.disconnect(rank),
                Err(cause) => return Break(Outcome::BadRequest { rank, cause }),
            }
        }
        Continue(())
    }

    pub fn disconnect(&mut self, rank: usize) {
        self.clients[rank].channel.hang_up();
        self.clients[rank].connected = false;
        self.departed.get_or_insert(rank);
    }

    pub fn owes_finalize(&self, rank: usize) -> bool {
        matches!(self.clients[rank].phase, Phase::Joined | Phase::InBarrier)
    }

    /// A rank that has left although others wait for it in the barrier.
    pub fn deserter(&self) -> Option<usize> {
        self.departed.filter(|_| self.waiting > 0)
    }

    fn answer(
        &mut self,
        rank: usize,
        request: &Message,
    ) -> Result<ControlFlow<Outcome>, ProtocolError> {
        match (self.clients[rank].phase, request.command()) {
            (_, "abort") => {
                let code = request.field::<i32>("exitcode").unwrap_or(1);
                // A status has eight bits, and a failure such as 256 must not read as a success.
                let status = code.to_le_bytes()[0].max(u8::from(code != 0));
                return Ok(Break(Outcome::Aborted { rank, status }));
            }
            (Phase::Started, "init") if request.text("pmi_version") == Some("1") => {
                self.clients[rank].phase = Phase::Joined;
                self.send(rank, "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1")?;
            }
            (Phase::Joined, "barrier_in") => return Ok(self.enter_barrier(rank)),
            (Phase::Joined, "finalize") => {
                self.clients[rank].phase = Phase::Finalized;
                self.send(rank, "cmd=finalize_ack rc=0")?;
                self.disconnect(rank);
            }
            (Phase::Joined, _) => {
                let reply = self.query(request)?;
                self.send(rank, &reply)?;
            }
            _ => return Err(ProtocolError::Unsupported { line: request.line() }),
        }
        Ok(Continue(()))
    }

    /// The reply to a request that leaves the rank's phase as it is.
    fn query(&mut self, request: &Message) -> Result<String, ProtocolError> {
        Ok(match request.command() {
            "get_maxes" => MAXES.to_owned(),
            "get_appnum" => "cmd=appnum rc=0 appnum=0".to_owned(),
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.size),
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname=udma_{}", process::id()),
            "put" => {
                self.store.insert(request.field("key")?, request.field("value")?);
                "cmd=put_result rc=0".to_owned()
            }
            "get" => match self.store.get(&request.field::<String>("key")?) {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found".to_owned(),
            },
            _ => return Err(ProtocolError::Unsupported { line: request.line() }),
        })
    }

    fn enter_barrier(&mut self, rank: usize) -> ControlFlow<Outcome> {
        self.clients[rank].phase = Phase::InBarrier;
        self.waiting += 1;
        if self.waiting == self.size {
            self.waiting = 0;
            for rank in 0..self.size {
                self.clients[rank].phase = Phase::Joined;
                if let Err(cause) = self.send(rank, "cmd=barrier_out rc=0") {
                    return Break(Outcome::BadRequest { rank, cause });
                }
            }
        }
        Continue(())
    }

    fn send(&self, rank: usize, reply: &str) -> Result<(), ProtocolError> {
        match self.clients[rank].channel.send(reply) {
            // The rank's exit will say more than this could.
            Err(ProtocolError::Closed) => Ok(()),
            result => result,
        }
    }
}
