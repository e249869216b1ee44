//! A queue's questions to its peers. None blocks: the WQE stalls, and asks again when it is rerun.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::epoll::EpollFlags;

use super::Halt;
use super::node::{Cause, Node};
use super::wire::{Answer, Ask, Line, MAX_DATA, Parcel, RawAsk};
use crate::cq::Status;
use crate::mapping::{SharedBytes, Source};
use crate::provider::DeviceId;

/// How long a peer that is alive may take to answer. Only one that is stopped takes so long.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// The most lines that a queue keeps open between questions.
const MAX_IDLE_LINES: usize = 8;

struct Pending {
    device: DeviceId,
    ask: Ask,
    since: Instant,
    sent: bool,
}

#[derive(Default)]
pub(super) struct Calls {
    lines: HashMap<DeviceId, Line>,
    pending: Option<Pending>,
    /// The data of the question, then of the answer.
    data: Vec<u8>,
}

impl Calls {
    /// Asks, or collects the answer if this was already asked. Returns it with its data.
    pub(super) fn call(
        &mut self,
        node: &Node,
        device: DeviceId,
        ask: Ask,
        source: Source<'_>,
    ) -> Result<(Parcel<Answer>, &[u8]), Halt> {
        if self
            .pending
            .as_ref()
            .is_some_and(|pending| (pending.device, pending.ask) != (device, ask))
        {
            self.abandon();
        }
        let since = self
            .pending
            .get_or_insert_with(|| Pending { device, ask, since: Instant::now(), sent: false })
            .since;
        match self.advance(node, source) {
            Ok(Some(parcel)) => {
                self.pending = None;
                parcel.head.check()?;
                let data = &self.data[..parcel.len];
                return Ok((parcel, data));
            }
            Ok(None) if since.elapsed() < PATIENCE => return Err(Halt::Stalled),
            Ok(None) => tracing::warn!(%device, "the peer does not answer"),
            Err(error) => tracing::warn!(%device, %error, "cannot ask the peer"),
        }
        self.abandon();
        Err(Status::AckTimeout.into())
    }

    fn advance(&mut self, node: &Node, source: Source<'_>) -> io::Result<Option<Parcel<Answer>>> {
        let Some(pending) = &mut self.pending else { return Ok(None) };
        if self.lines.len() >= MAX_IDLE_LINES && !self.lines.contains_key(&pending.device) {
            self.lines.clear();
        }
        let line = match self.lines.entry(pending.device) {
            Entry::Occupied(line) => line.into_mut(),
            Entry::Vacant(place) => {
                let line = match Line::connect(pending.device) {
                    // The peer has a long line of callers.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                    line => line?,
                };
                node.listen(&line, EpollFlags::EPOLLIN, Cause::Answer).map_err(io::Error::other)?;
                place.insert(line)
            }
        };
        if let (Ask::Access { .. }, true) = (pending.ask, self.data.is_empty()) {
            self.data = vec![0; MAX_DATA];
        }
        if !pending.sent {
            SharedBytes::from_mut(&mut self.data).copy_from(source);
            line.send(&RawAsk::from(pending.ask), &self.data[..source.len()], &[])?;
            pending.sent = true;
        }
        line.receive(&mut self.data)
    }

    /// Takes the line to a peer out of use for questions.
    pub(super) fn take_line(&mut self, device: DeviceId) -> Option<Line> {
        self.lines.remove(&device)
    }

    /// Hangs up on an unanswered question, so that its answer is never taken for another's.
    pub(super) fn abandon(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.lines.remove(&pending.device);
        }
    }
}
