//! A context: a device opened at one of its EIDs. Closing it ends whatever it still owns.

use std::io;
use std::sync::Arc;

use strum::VariantNames;
use zerocopy::{IntoBytes, transmute};

use super::Revision;
use super::alerts::Alerts;
use super::commands::{Attributes, ContextBlob, CreateContext, QueryDevice, zeroed};
use super::envelope::{Channel, Command, refusal, unless};
use super::host::{Descriptor, Host, Lease};
use super::name::Name;
use super::sysfs::EidEntry;
use crate::doorbell::{Burst, CQ_INDEX_MASK};
use crate::error::{Doing, Error, Result};
use crate::mapping::Mapping;
use crate::sqe::{BLOCK_BYTES, Eid, Id};

/// The device's own page: the least that a ring takes, and the size of a queue's registers.
const DEVICE_PAGE: usize = 4096;
const FLAG_DIRECT_WQE: u32 = 1 << 8;
const FLAG_REDUCE: u32 = 1 << 9;
/// Fills a reply beforehand, to show how much of it the kernel writes.
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// What a page of the device's node holds.
#[derive(Clone, Copy)]
enum Kind {
    ArmDoorbell = 1,
    SendDoorbell = 2,
    SendWindow = 3,
    Ring = 4,
}

impl Kind {
    fn page(self, index: u32) -> u64 {
        u64::from(index) << 4 | self as u64
    }
}

/// What a context says of its device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Features {
    pub(super) direct_wqe: Option<Burst>,
    pub(super) reduce: bool,
    pub(super) atomic_add: bool,
    pub(super) receive_sges: u32,
    pub(super) cq_index_mask: u32,
}

/// Opens a device node, or says why it cannot be.
pub(super) fn open_node(host: &Arc<Host>, name: &Name, path: &str) -> Result<Descriptor> {
    host.open(path).map_err(|cause| {
        let cure = match cause.kind() {
            io::ErrorKind::NotFound => "; load the module that makes it, uburma or ummu",
            io::ErrorKind::PermissionDenied => "; give this user the right to read and write it",
            io::ErrorKind::AlreadyExists => "; keep the vendor's libraries out of this process",
            _ => "",
        };
        name.refuse(format!("cannot open {path}: {cause}{cure}"))
    })
}

/// The node of a device, and the revisions that its kernel may speak.
pub(super) struct Node {
    pub(super) host: Arc<Host>,
    pub(super) name: Name,
    path: String,
    candidates: Vec<Revision>,
}

impl Node {
    /// Queries the device in each numbering in turn. A wrong one fails the kernel's size checks.
    pub(super) fn probe(host: &Arc<Host>, name: &Name, node: &str) -> Result<(Self, Attributes)> {
        let (path, mut dev_name) = (format!("/dev/uburma/{node}"), [0; 64]);
        Error::check_setting("the length of a device's name", node.len() as u64, 1, 63)?;
        dev_name[..node.len()].copy_from_slice(node.as_bytes());
        let numberings =
            name.revision.map_or(vec![Revision::July2026, Revision::B081], |r| vec![r]);
        let mut channel = Channel { fd: open_node(host, name, &path)?, revision: numberings[0] };
        for revision in numberings {
            channel.revision = revision;
            let reply = channel.call(QueryDevice { dev_name });
            if let Some(attributes) = unless(io::ErrorKind::InvalidInput, reply)? {
                let candidates = name.revision.map_or(revision.answered_by().into(), |r| vec![r]);
                let node = Self { host: host.clone(), name: name.clone(), path, candidates };
                return Ok((node, attributes));
            }
        }
        Err(misfit(name, "it refuses the query for the device's attributes"))
    }

    /// The revision whose reply to the creation of a context has `written` bytes. One that the
    /// user names need only have been written in full.
    fn settle(&self, written: usize) -> Result<Revision> {
        let fits = |revision: &Revision| match revision.dialect().context_reply {
            len if self.name.revision.is_some() => len <= written,
            len => len == written,
        };
        self.candidates.iter().copied().find(fits).ok_or_else(|| {
            misfit(&self.name, &format!("it describes a context in {written} bytes"))
        })
    }
}

fn misfit(name: &Name, evidence: &str) -> Error {
    let known = Revision::VARIANTS.join(", ");
    name.refuse(match name.revision {
        Some(named) => {
            format!("the kernel is not of revision {named}: {evidence}; leave `revision` out")
        }
        None => format!(
            "the kernel is of none of the revisions {known}: {evidence}; boot one that is, or name \
             the nearest with `revision=`"
        ),
    })
}

/// Fields are in the order in which they are torn down.
pub(super) struct Context {
    pub(super) eid: Eid,
    pub(super) features: Features,
    /// Where the kernel places send rings, if it does.
    pub(super) send_window: Option<Lease<Mapping>>,
    pub(super) arm_page: Mapping,
    pub(super) alerts: Arc<Alerts>,
    pub(super) channel: Channel,
}

impl Context {
    pub(super) fn open(node: &Node, EidEntry { index, eid }: EidEntry) -> Result<Arc<Self>> {
        let Node { host, name, .. } = node;
        let fd = open_node(host, name, &node.path)?;
        let mut channel = Channel { fd, revision: node.candidates[0] };
        let mut words = [UNWRITTEN; 8];
        let create = CreateContext { eid: eid.0.to_be_bytes(), eid_index: index, ..zeroed() };
        let created = channel.call_with(create, &[], words.as_mut_bytes());
        let created = unless(io::ErrorKind::InvalidInput, created)?
            .ok_or_else(|| misfit(name, &format!("it refuses a context at {eid}")))?;
        let events = channel.adopt(created.async_fd)?;
        let written = words.iter().rposition(|&word| word != UNWRITTEN).map_or(0, |last| last + 1);
        channel.revision = node.settle(written * size_of::<u64>())?;

        let (blob, dialect): (ContextBlob, _) = (transmute!(words), channel.revision.dialect());
        let cqe_bytes = blob.flags as u8;
        if usize::from(cqe_bytes) != BLOCK_BYTES {
            return Err(name.refuse(format!("its CQEs have {cqe_bytes} bytes; set it to use 64")));
        }
        let has = |flag: u32| blob.flags & flag != 0;
        let burst = if has(dialect.st64b) { Burst::St64b } else { Burst::Vector };
        let features = Features {
            direct_wqe: has(FLAG_DIRECT_WQE).then_some(burst),
            reduce: has(FLAG_REDUCE),
            atomic_add: has(dialect.atomic_add),
            receive_sges: blob.jfr_sge,
            cq_index_mask: name.cq_bits.map_or(CQ_INDEX_MASK, |bits| (1 << bits) - 1),
        };
        let alerts = Alerts::new(events, index)?;
        let arm_page = channel.fd.map(Kind::ArmDoorbell.page(0), host.kernel.page_size(), None);
        let arm_page = arm_page.map_err(|cause| refusal("map the CQs' doorbell", cause))?;
        let map_window = || {
            let (at, len) = (Some(blob.send_window_addr), blob.send_window_len as usize);
            let window = channel.fd.map(Kind::SendWindow.page(0), len, at);
            window.map_err(|cause| refusal("map the window for send rings at its address", cause))
        };
        let send_window =
            has(dialect.send_window).then(|| host.send_window.lease(map_window)).transpose()?;
        Ok(Arc::new(Self { eid, features, send_window, arm_page, alerts, channel }))
    }

    pub(super) fn host(&self) -> &Arc<Host> {
        &self.channel.fd.host
    }

    /// The length of a ring that holds `bytes`.
    pub(super) fn ring_len(bytes: usize) -> usize {
        bytes.max(DEVICE_PAGE)
    }

    /// Memory for one ring. It may be touched only while the ring's queue exists: the kernel
    /// attaches zeroed pages when it creates the queue, and removes them when it deletes it.
    pub(super) fn map_ring(&self, bytes: usize) -> Result<Mapping> {
        let len = Self::ring_len(bytes);
        if !self.channel.revision.dialect().maps_rings {
            return self.map_private(len);
        }
        let ring = self.channel.fd.map(Kind::Ring.page(0), len, None);
        ring.and_then(|ring| self.host().kernel.keep_from_children(ring))
            .map_err(|cause| refusal("map a ring", cause))
    }

    /// A page for doorbell records, on the same terms. No slot of it is used twice, so none is stale.
    pub(super) fn map_records(&self) -> Result<Mapping> {
        self.map_ring(self.host().kernel.page_size())
    }

    /// Ordinary memory for the kernel to pin.
    pub(super) fn map_private(&self, len: usize) -> Result<Mapping> {
        let kernel = &self.host().kernel;
        let pages = kernel.map_anonymous(len).and_then(|pages| kernel.keep_from_children(pages));
        pages.doing("map memory for a queue")
    }

    /// The registers of a queue pair, which share a large page with those of its neighbours.
    pub(super) fn map_registers(&self, queue: Id) -> Result<Mapping> {
        let page_size = self.host().kernel.page_size();
        let page = self.channel.fd.map(Kind::SendDoorbell.page(queue.get()), page_size, None);
        let place = (queue.get() as usize + 1) % (page_size / DEVICE_PAGE);
        page.map_err(|cause| refusal("map a queue's doorbell", cause))?
            .part(place * DEVICE_PAGE, DEVICE_PAGE)
    }

    /// Ties the command that deletes a new object to a value, so that no failure can skip it.
    pub(super) fn undo(self: &Arc<Self>, delete: impl Command + Send + Sync + 'static) -> Undo {
        let context = self.clone();
        Undo(Some(Box::new(move || match context.host().is_forked() {
            true => Ok(()),
            false => context.channel.call(delete).map(drop),
        })))
    }
}

/// Deletes an object of a context once: when it is run, or else when it is dropped.
pub(super) struct Undo(Option<Box<dyn FnOnce() -> Result<()> + Send + Sync>>);

impl Undo {
    pub(super) fn run(&mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |delete| delete())
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Err(error) = self.run() {
            tracing::error!(%error, "an object stays in the kernel until its device is closed");
        }
    }
}
