//! An opened device: its ports, and the segments that they share.
//!
//! Every segment is registered on every open port, whichever came first. A port stays open for as
//! long as the device does.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::capabilities::Capabilities;
use super::context::{Context, Node, open_node};
use super::diagnosis;
use super::host::{Descriptor, Host, Lease};
use super::name::{EidChoice, Name};
use super::path::Path;
use super::segment::Exposure;
use super::sysfs::{self, EidEntry, Entry};
use super::ummu::{self, Terms};
use crate::error::{Doing, Result};
use crate::provider::{DeviceId, QueueAddress};
use crate::sqe::{Eid, Id, Key, Tpn};

/// The bits of a packet's sequence number.
const PSN_MASK: u32 = (1 << 24) - 1;

pub(super) struct Port {
    pub(super) index: u32,
    /// By peer and its port. A path lasts as long as our port.
    paths: Mutex<HashMap<(DeviceId, Eid), Path>>,
    pub(super) context: Arc<Context>,
}

impl Port {
    fn open(node: &Node, entry: EidEntry) -> Result<Arc<Self>> {
        let context = Context::open(node, entry)?;
        Ok(Arc::new(Self { index: entry.index, paths: Mutex::default(), context }))
    }
}

/// Fields are in the order in which they are torn down.
struct State {
    segments: HashMap<Id, Exposure>,
    ports: Vec<Arc<Port>>,
}

pub(super) struct Adapter {
    pub(super) id: DeviceId,
    pub(super) capabilities: Capabilities,
    pub(super) node: Node,
    state: Mutex<State>,
    ummu: Arc<Lease<Descriptor>>,
}

impl Adapter {
    /// Opens a device, and the port that `name` selects.
    pub(super) fn open(host: &Arc<Host>, name: &Name) -> Result<(Arc<Self>, Arc<Port>)> {
        let name = &Name { device: sysfs::find(&*host.kernel, name)?, ..name.clone() };
        let entry = Entry::read(&*host.kernel, &name.device)?;
        let eid = entry.select(name)?;
        let ummu = Arc::new(host.ummu.lease(|| open_node(host, name, ummu::NODE))?);
        let (node, attributes) = Node::probe(host, name, &entry.node)?;
        let port = Port::open(&node, eid)?;
        let adapter = Self {
            id: DeviceId(getrandom::u64().doing("draw a device id")?),
            capabilities: Capabilities::new(name, &attributes, port.context.features)?,
            node,
            state: Mutex::new(State { segments: HashMap::new(), ports: vec![port.clone()] }),
            ummu,
        };
        Ok((Arc::new(adapter), port))
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.node.host.check().map(|()| self.state.lock())
    }

    pub(super) fn port(&self, eid: Eid) -> Result<Arc<Port>> {
        let State { segments, ports } = &mut *self.state()?;
        if let Some(port) = ports.iter().find(|port| port.context.eid == eid) {
            return Ok(port.clone());
        }
        let name = Name { eid: Some(EidChoice::Address(eid)), ..self.node.name.clone() };
        let entry = Entry::read(&*self.node.host.kernel, &name.device)?.select(&name)?;
        let port = Port::open(&self.node, entry)?;
        let pins = segments.values().map(|segment| segment.pin(&port.context));
        let pins = pins.collect::<Result<Vec<_>>>()?;
        segments.values_mut().zip(pins).for_each(|(segment, pin)| segment.pins.push(pin));
        ports.push(port.clone());
        Ok(port)
    }

    pub(super) fn expose(&self, terms: Terms) -> Result<Id> {
        let State { segments, ports } = &mut *self.state()?;
        let segment = Exposure::new(&self.ummu, ports.iter().map(|port| &port.context), terms)?;
        Ok(*segments.entry(segment.id).insert_entry(segment).key())
    }

    pub(super) fn invalidate(&self, key: Key) -> Result<bool> {
        let mut state = self.state()?;
        state.segments.get_mut(&key.id).map_or(Ok(false), |segment| segment.invalidate(key.token))
    }

    pub(super) fn release(&self, id: Id) -> Result<()> {
        if self.node.host.is_forked() {
            return Ok(());
        }
        let segment = self.state.lock().segments.remove(&id);
        segment.map_or(Ok(()), |mut segment| segment.release())
    }

    pub(super) fn connect(&self, port: &Port, peer: &QueueAddress) -> Result<Tpn> {
        self.node.host.check()?;
        let key = (peer.device, peer.eid);
        if let Some(path) = port.paths.lock().get(&key) {
            return Ok(path.tpn);
        }
        // Not under the lock: the fabric may take long, and others' paths need not wait for it.
        let psn = getrandom::u32().doing("draw a sequence number")? & PSN_MASK;
        let path = Path::open(&port.context, self.capabilities.transport, peer, psn)?;
        Ok(port.paths.lock().entry(key).or_insert(path).tpn)
    }

    /// The error counters, as `port` reads them, and the recent events of every port.
    pub(super) fn dump(&self, port: &Port) -> Result<String> {
        let ports = self.state()?.ports.clone();
        let counters = diagnosis::counters(&port.context.channel);
        let counters = counters.unwrap_or_else(|error| error.to_string());
        let events = ports.iter().map(|port| port.context.alerts.recent(port.context.eid));
        Ok(format!("the device's error counters: {counters}\n{}", events.collect::<String>()))
    }
}
