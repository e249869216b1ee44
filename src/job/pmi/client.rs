//! A rank's side of the protocol.
//!
//! Slurm reads at most 1024 bytes at a time and takes them for exactly one request. So no request
//! is longer than that, and each waits for its reply.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{process, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::{Channel, Message};
use crate::job::{JobError, ProtocolError};

/// The longest request, with its newline.
const MAX_REQUEST: usize = 1024;
/// The longest name of a key-value store that MPICH and Slurm allow.
const MAX_STORE_NAME: usize = 256;
/// The least room for keys and values that fits our keys, and a length in one value.
const MIN_LIMIT: usize = 32;
/// How long a launcher may take over a reply that depends on no other rank.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to the launcher and its key-value store.
pub(in crate::job) struct Client {
    channel: Channel,
    /// The process that connected. A forked child shares the socket and must keep off it.
    owner: u32,
    state: State,
    store_name: String,
    max_value: usize,
    barriers_passed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connected,
    Joined,
    /// An exchange failed, so this rank is out of step with the launcher or the other ranks.
    Broken,
}

impl Client {
    pub fn new(socket: OwnedFd) -> Result<Self, JobError> {
        // A TCP socket serves too: nothing that we call depends on the address family.
        let socket = UnixStream::from(socket);
        socket
            .set_nonblocking(false)
            .and_then(|()| socket.set_read_timeout(Some(REPLY_TIMEOUT)))
            .map_err(|error| JobError::Launcher { request: "init", cause: ProtocolError::Io(error) })?;
        Ok(Self {
            channel: Channel::new(socket),
            owner: process::id(),
            state: State::Connected,
            store_name: String::new(),
            max_value: 0,
            barriers_passed: 0,
        })
    }

    /// Trades `id` for the rank and size, as a connection to a port must before `init`.
    pub fn introduce(&mut self, id: usize) -> Result<(usize, usize), JobError> {
        self.request("initack", &format!(" pmiid={id}"), |channel| {
            reply(channel, "initack")?;
            let size = reply(channel, "set")?.field("size")?;
            let rank = reply(channel, "set")?.field("rank")?;
            reply(channel, "set")?.field::<i32>("debug")?;
            Ok((rank, size))
        })
    }

    pub fn init(&mut self) -> Result<(), JobError> {
        let version = " pmi_version=1 pmi_subversion=1";
        self.request("init", version, |channel| reply(channel, "response_to_init"))?;
        self.max_value = self.request("get_maxes", "", |channel| {
            let maxes = reply(channel, "maxes")?;
            let limit = |field| match maxes.field(field)? {
                value @ ..MIN_LIMIT => {
                    Err(ProtocolError::LimitTooLow { field, value, min: MIN_LIMIT })
                }
                // The limits count C's terminating zero.
                value => Ok(value - 1),
            };
            limit("keylen_max").and(limit("vallen_max"))
        })?;
        self.store_name = self.request("get_my_kvsname", "", |channel| {
            let (reply, field) = (reply(channel, "my_kvsname")?, "kvsname");
            let name = reply.text(field).filter(|name| (1..=MAX_STORE_NAME).contains(&name.len()));
            name.map(str::to_owned).ok_or(ProtocolError::BadField { line: reply.line(), field })
        })?;
        self.state = State::Joined;
        Ok(())
    }

    /// Stores `bytes` under a new `key`, for all ranks to load after the next barrier.
    ///
    /// The text `LENGTH:BASE64` is cut into the values of `key.0`, `key.1` and so on.
    pub fn store(&mut self, key: &str, bytes: &[u8]) -> Result<(), JobError> {
        let encoded = BASE64.encode(bytes);
        let text = format!("{}:{encoded}", encoded.len());
        let (mut rest, mut part) = (text.as_str(), 0);
        while !rest.is_empty() {
            let fields = format!("{} value=", self.address(key, part));
            let room = self.max_value.min(MAX_REQUEST - "cmd=put\n".len() - fields.len());
            let (value, after) = rest.split_at(room.min(rest.len()));
            self.request("put", &(fields + value), |channel| reply(channel, "put_result"))?;
            (rest, part) = (after, part + 1);
        }
        Ok(())
    }

    /// The bytes that some rank stored under `key`.
    pub fn load(&mut self, key: &str) -> Result<Vec<u8>, JobError> {
        let first = self.get(key, 0)?;
        let (len, mut encoded) = first
            .split_once(':')
            .and_then(|(len, start)| Some((len.parse::<usize>().ok()?, start.to_owned())))
            .ok_or_else(|| self.corrupt(key))?;
        let mut part = 1;
        while encoded.len() < len {
            match self.get(key, part)?.as_str() {
                "" => break,
                value => encoded += value,
            }
            part += 1;
        }
        BASE64
            .decode(&encoded)
            .ok()
            .filter(|_| encoded.len() == len)
            .ok_or_else(|| self.corrupt(key))
    }

    /// Gives up on a store that holds something else than a rank put there.
    pub fn corrupt(&mut self, key: &str) -> JobError {
        self.state = State::Broken;
        JobError::Corrupt { key: key.to_owned() }
    }

    /// Waits for the other ranks however long they take, unless the launcher goes away.
    pub fn barrier(&mut self) -> Result<(), JobError> {
        self.request("barrier_in", "", |channel| {
            loop {
                if let Some(message) = channel.receive()? {
                    return message.into_reply("barrier_out");
                }
            }
        })?;
        self.barriers_passed += 1;
        Ok(())
    }

    /// A count on which all ranks agree, and so a source of new keys.
    pub fn barriers_passed(&self) -> u64 {
        self.barriers_passed
    }

    /// Asks for the job to end, and waits to be killed or hung up on.
    pub fn abort(&self, status: u8) {
        if self.is_owner() && self.channel.send(&format!("cmd=abort exitcode={status}")).is_ok() {
            // A launcher that saw this rank exit first would report a crash instead of `status`.
            let _ = self.channel.socket().read_exact(&mut [0]);
        }
    }

    fn get(&mut self, key: &str, part: usize) -> Result<String, JobError> {
        self.request("get", &self.address(key, part), |channel| {
            reply(channel, "get_result")?.field("value")
        })
    }

    fn address(&self, key: &str, part: usize) -> String {
        format!(" kvsname={} key={key}.{part:x}", self.store_name)
    }

    fn request<T>(
        &mut self,
        request: &'static str,
        fields: &str,
        read_reply: impl FnOnce(&mut Channel) -> Result<T, ProtocolError>,
    ) -> Result<T, JobError> {
        if !self.is_owner() {
            return Err(JobError::Forked);
        }
        if self.state == State::Broken {
            return Err(JobError::Broken);
        }
        let sent = self.channel.send(&format!("cmd={request}{fields}"));
        sent.and_then(|()| read_reply(&mut self.channel)).map_err(|cause| {
            self.state = State::Broken;
            JobError::Launcher { request, cause }
        })
    }

    fn is_owner(&self) -> bool {
        process::id() == self.owner
    }
}

impl Drop for Client {
    /// Only a healthy rank finalizes. The launcher takes any other for dead and ends the job,
    /// so that no rank waits for it.
    fn drop(&mut self) {
        if !self.is_owner() {
            return;
        }
        if thread::panicking() {
            self.channel.hang_up();
        } else if self.state == State::Joined
            && let Err(error) =
                self.request("finalize", "", |channel| reply(channel, "finalize_ack"))
        {
            tracing::warn!(%error, "cannot leave the job cleanly");
        }
    }
}

fn reply(channel: &mut Channel, expected: &'static str) -> Result<Message, ProtocolError> {
    channel.receive()?.ok_or(ProtocolError::Silent(REPLY_TIMEOUT))?.into_reply(expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_launcher_is_an_error_that_sticks() {
        let (ours, _silent) = UnixStream::pair().unwrap();
        let mut client = Client::new(ours.into()).unwrap();
        let socket = client.channel.socket();
        assert_eq!(socket.read_timeout().unwrap(), Some(REPLY_TIMEOUT));
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let error = client.init().unwrap_err().to_string();
        assert_eq!(error, "PMI `init` to the launcher failed: no reply came within 30s");
        assert!(matches!(client.barrier(), Err(JobError::Broken)));
    }
}
