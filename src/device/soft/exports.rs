//! The segments and queues that a device offers to its peers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::action::{Extent, opens};
use super::adopt::Adoption;
use super::group::Shared;
use super::node::Node;
use super::roster::Roster;
use super::shm::{DownPorts, Shm, ShmFile};
use crate::cq::Status;
use crate::error::{Doing, Error, Result};
use crate::provider::{Grant, Mapping, Registration, Rights};
use crate::sqe::{Eid, Id, Key, Sge, Token};

/// Things by id. An id comes round again only after all the others have.
pub(super) struct Table<T> {
    entries: HashMap<Id, T>,
    last: Id,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), last: Id::default() }
    }
}

impl<T> Table<T> {
    pub(super) fn insert(&mut self, what: &'static str, entry: T) -> Result<Id> {
        Error::check_setting(what, self.entries.len() as u64 + 1, 1, Id::MAX.get().into())?;
        loop {
            self.last = Id::from_bits(self.last.get() + 1);
            if !self.entries.contains_key(&self.last) {
                self.entries.insert(self.last, entry);
                return Ok(self.last);
            }
        }
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<T> {
        self.entries.remove(&id)
    }
}

pub(super) struct Export {
    pub(super) memory: Mapping,
    pub(super) rights: Rights,
    pub(super) token: Option<Token>,
    /// What peers map: the memory itself, or only a header if it is registered in place. Local
    /// memory has none.
    pub(super) file: Option<(ShmFile, Shm)>,
}

impl Export {
    pub(super) fn extent(&self) -> Extent {
        Extent { addr: self.memory.addr(), len: self.memory.len() as u64, rights: self.rights }
    }
}

/// A queue pair, as a sender finds it.
pub(super) struct Door {
    pub(super) token: Option<Token>,
    pub(super) group: std::sync::Weak<Shared>,
    /// Of its inbox, if it receives.
    pub(super) roster: Option<Arc<Roster>>,
}

#[derive(Default)]
pub(super) struct Exports {
    segments: Table<Export>,
    /// The end of each segment by its start, for checking SGEs.
    ranges: BTreeMap<(u64, Id), u64>,
    pub(super) queues: Table<Door>,
    down: Vec<Eid>,
}

impl Exports {
    pub(super) fn is_down(&self, port: Eid) -> bool {
        self.down.contains(&port)
    }

    pub(super) fn set_port(&mut self, port: Eid, up: bool) -> Result<()> {
        self.down.retain(|&other| other != port);
        if !up && self.down.len() == DownPorts::MAX {
            return Err(DownPorts::overflow());
        }
        self.down.extend((!up).then_some(port));
        let segments = self
            .segments
            .entries
            .values()
            .filter_map(|export| Some(&export.file.as_ref()?.1.header));
        let inboxes =
            self.queues.entries.values().filter_map(|door| Some(door.roster.as_ref()?.header()));
        segments.chain(inboxes).for_each(|header| header.announce(&self.down));
        Ok(())
    }

    pub(super) fn add_inbox(&mut self, queue: Id, roster: Arc<Roster>) {
        roster.header().announce(&self.down);
        self.queues.entries.entry(queue).and_modify(|door| door.roster = Some(roster));
    }

    /// The live segment that `key` opens, and its file.
    pub(super) fn segment(&self, key: Key) -> Result<(&Export, &ShmFile, &Shm), Status> {
        match self.segments.entries.get(&key.id) {
            Some(export @ Export { file: Some((file, shm)), .. })
                if opens(export.token, key.token) && shm.header.generation.is_live() =>
            {
                Ok((export, file, shm))
            }
            _ => Err(Status::RemoteAccessAbort),
        }
    }

    /// The group of the queue that `key` opens, and the roster of its inbox.
    pub(super) fn inbox(&self, key: Key) -> Result<(Arc<Shared>, Arc<Roster>), Status> {
        let door = self.queues.entries.get(&key.id).filter(|door| opens(door.token, key.token));
        let found = door.and_then(|door| Some((door.group.upgrade()?, door.roster.clone())));
        let (group, roster) = found.ok_or(Status::RemoteAccessAbort)?;
        Ok((group, roster.ok_or(Status::RemoteUnsupportedRequest)?))
    }

    pub(super) fn invalidate(&mut self, key: Key) -> bool {
        self.segment(key).map(|(.., shm)| shm.header.generation.release()).is_ok()
    }

    /// Whether each SGE lies within one segment.
    pub(super) fn covers(&self, sges: &[Sge]) -> bool {
        sges.iter().filter(|sge| sge.len != 0).all(|sge| {
            let end = sge.addr.saturating_add(sge.len.into());
            self.ranges.range(..=(sge.addr, Id::MAX)).rev().any(|(_, &range_end)| end <= range_end)
        })
    }
}

pub(super) fn allocate(
    node: &Arc<Node>,
    len: usize,
    grant: Grant,
) -> Result<(Mapping, Box<dyn Registration>)> {
    let file = (grant.rights != Rights::Local).then(|| ShmFile::create(len)).transpose()?;
    let memory =
        file.as_ref().map_or_else(|| Mapping::anonymous(len), |(_, shm)| Ok(shm.data.clone()))?;
    Ok((memory.clone(), Box::new(export(node, memory, grant, file)?)))
}

pub(super) fn register(
    node: &Arc<Node>,
    memory: Mapping,
    grant: Grant,
) -> Result<Box<dyn Registration>> {
    let header = (grant.rights != Rights::Local).then(|| ShmFile::create(0)).transpose()?;
    Ok(Box::new(export(node, memory, grant, header)?))
}

/// # Safety
///
/// As for [`Provider::adopt`](crate::provider::Provider::adopt).
#[expect(unsafe_code, reason = "the caller vouches for the pages")]
pub(super) unsafe fn adopt(
    node: &Arc<Node>,
    pages: Mapping,
    grant: Grant,
) -> Result<Box<dyn Registration>> {
    let (file, shm) = ShmFile::create(pages.len())?;
    // SAFETY: the caller's promise.
    let adoption = unsafe { Adoption::new(&pages, &file) }.doing("adopt pages")?;
    let exported = export(node, pages, grant, Some((file, shm)))
        .inspect_err(|_| drop(adoption.give_back()))?;
    Ok(Box::new(Exported { adoption: Some(adoption), ..exported }))
}

fn export(
    node: &Arc<Node>,
    memory: Mapping,
    grant: Grant,
    file: Option<(ShmFile, Shm)>,
) -> Result<Exported> {
    let (start, end) = (memory.addr(), memory.addr() + memory.len() as u64);
    let export = Export { memory, rights: grant.rights, token: grant.token, file };
    let mut exports = node.exports.write();
    export.file.iter().for_each(|(_, shm)| shm.header.announce(&exports.down));
    let id = exports.segments.insert("the number of segments", export)?;
    exports.ranges.insert((start, id), end);
    Ok(Exported { node: node.clone(), id, adoption: None })
}

struct Exported {
    node: Arc<Node>,
    id: Id,
    adoption: Option<Arc<Adoption>>,
}

impl Registration for Exported {
    fn id(&self) -> Id {
        self.id
    }

    fn release(&mut self) -> Result<()> {
        if self.node.opener.is_forked() {
            return Ok(());
        }
        let mut exports = self.node.exports.write();
        let Some(export) = exports.segments.remove(self.id) else { return Ok(()) };
        exports.ranges.remove(&(export.memory.addr(), self.id));
        drop(exports);
        if let Some((file, shm)) = &export.file {
            shm.header.generation.release();
            self.adoption
                .iter()
                .try_for_each(Adoption::give_back)
                .doing("give back adopted pages")?;
            file.discard(shm);
        }
        Ok(())
    }
}
