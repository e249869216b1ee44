//! Answering peers' questions.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use nix::sys::epoll::EpollFlags;

use super::action::Action;
use super::group::Shared;
use super::node::{Cause, Node};
use super::roster::Roster;
use super::wire::{Answer, Ask, Line, Listener, MAX_DATA, Parcel, RawAsk};
use crate::cq::Status;
use crate::error::{Doing, Result};
use crate::mapping::{Borrowed, SharedBytes};
use crate::sqe::Key;

/// A connected peer.
struct Caller {
    line: Line,
    /// The channel that it opened, which lasts as long as the line.
    channel: Option<(Weak<Shared>, Weak<Roster>, u32)>,
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some((group, roster, number)) = &self.channel
            && let Some((group, roster)) = group.upgrade().zip(roster.upgrade())
        {
            roster.close(*number);
            // The sender may have died between leaving a message and raising the event for it.
            group.raise_for_messages(roster.header());
        }
    }
}

pub(super) struct Server {
    node: Arc<Node>,
    listener: Listener,
    callers: HashMap<u32, Caller>,
    last_caller: u32,
    data: Vec<u8>,
    /// Whether callers were left waiting, for want of descriptors or behind a crowd of strangers.
    pub(super) is_behind: bool,
}

impl Server {
    pub(super) fn new(node: &Arc<Node>) -> Result<Self> {
        let listener = Listener::bind(node.id).doing("listen for peers")?;
        node.listen(&listener, EpollFlags::EPOLLIN, Cause::Caller)?;
        let data = vec![0; MAX_DATA];
        Ok(Self {
            node: node.clone(),
            listener,
            callers: HashMap::new(),
            last_caller: 0,
            data,
            is_behind: false,
        })
    }

    pub(super) fn accept(&mut self) {
        self.is_behind = loop {
            let line = match self.listener.accept() {
                Ok(Some(line)) => line,
                other => break other.is_err(),
            };
            while self.callers.contains_key(&self.last_caller) {
                self.last_caller = self.last_caller.wrapping_add(1);
            }
            if self
                .node
                .listen(&line, EpollFlags::EPOLLIN, Cause::Question(self.last_caller))
                .is_ok()
            {
                self.callers.insert(self.last_caller, Caller { line, channel: None });
            }
        };
    }

    /// Answers what has come on a line, and hangs up if that is not a question.
    pub(super) fn serve(&mut self, number: u32) {
        let Some(caller) = self.callers.get_mut(&number) else { return };
        let mut turn = || {
            let Some(Parcel { head, len, .. }) = caller.line.receive::<RawAsk>(&mut self.data)?
            else {
                return Ok(false);
            };
            let outcome = match head.parse().ok_or(io::ErrorKind::InvalidData)? {
                Ask::Segment(key) => segment(&self.node, &caller.line, key),
                Ask::Port { eid, up } => match self.node.set_port(eid, up) {
                    Ok(()) => Ok(caller.line.send(&Answer::default(), &[], &[])),
                    Err(_) => Err(Status::RemoteUnsupportedRequest),
                },
                Ask::Channel(key) => channel(&self.node, caller, key),
                Ask::Access { len: wanted, action, .. }
                    if action.is_outbound() && len != wanted as usize =>
                {
                    Err(Status::RemoteUnsupportedRequest)
                }
                Ask::Access { key, addr, len, action } => {
                    let data = &mut self.data[..len as usize];
                    access(&self.node, key, addr, action, data).map(|()| {
                        caller.line.send(
                            &Answer::default(),
                            if action.is_outbound() { &[] } else { data },
                            &[],
                        )
                    })
                }
            };
            outcome
                .unwrap_or_else(|status| caller.line.send(&Answer::failure(status), &[], &[]))?;
            Ok::<_, io::Error>(true)
        };
        // A peer asks again only once it is answered, which wakes us anew. So a second look can
        // only find a hang-up that came with the question, and a third is never needed.
        if turn().and_then(|asked| if asked { turn() } else { Ok(false) }).is_err() {
            self.callers.remove(&number);
        }
    }
}

/// A refusal, or the outcome of sending the answer.
type Answered = Result<io::Result<()>, Status>;

fn segment(node: &Node, line: &Line, key: Key) -> Answered {
    let exports = node.exports.read();
    let (export, file, _) = exports.segment(key)?;
    let mut answer = Answer::default();
    (answer.addr, answer.len) = (export.extent().addr, export.extent().len);
    (answer.rights, answer.open) = (export.rights as u8, export.token.is_none().into());
    Ok(line.send(&answer, &[], &[file.as_fd()]))
}

fn channel(node: &Node, caller: &mut Caller, key: Key) -> Answered {
    if caller.channel.is_some() {
        return Err(Status::RemoteUnsupportedRequest);
    }
    let (group, roster) = node.exports.read().inbox(key)?;
    let (number, channel) = roster.open()?;
    caller.channel = Some((Arc::downgrade(&group), Arc::downgrade(&roster), number));
    let mut answer = Answer::default();
    (answer.len, answer.channel) = (roster.depth().get().into(), number);
    let fds = [
        Some(roster.file().as_fd()),
        Some(channel.as_fd()),
        group.events.as_ref().map(AsFd::as_fd),
    ];
    Ok(caller.line.send(&answer, &[], &fds.into_iter().flatten().collect::<Vec<_>>()))
}

/// The lock is held throughout, so memory is never touched once its release has returned.
fn access(node: &Node, key: Key, addr: u64, action: Action, data: &mut [u8]) -> Result<(), Status> {
    let exports = node.exports.read();
    let (export, ..) = exports.segment(key)?;
    let offset = export.extent().admit(addr, data.len() as u64, action)?;
    let memory =
        export.memory.bytes().range(offset, data.len()).map_err(|_| Status::RemoteAccessAbort)?;
    match action.is_outbound() {
        true => action.push(memory, Borrowed::Plain(data)),
        false => action.pull(memory, SharedBytes::from_mut(data)),
    }
}
