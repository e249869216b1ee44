//! Several ranks in one thread, each with a device and a heap.

use std::sync::Arc;

use udma::qp_table::{Directory, Endpoint, QpTable, Routing, TableConfig, Topology};
use udma::{Device, QueueConfig, QueuePair, Rights, Segment};

pub const HEAP_LEN: usize = 64 << 10;

pub struct Cluster {
    pub directories: Vec<Arc<Directory>>,
    pub heaps: Vec<Segment>,
    _anchors: Vec<QueuePair>,
}

impl Cluster {
    pub fn new(device: &str, size: usize) -> Self {
        Self::of(&(0..size).map(|_| Device::open(device).unwrap()).collect::<Vec<_>>(), None)
    }

    pub fn of(devices: &[Device], topology: Option<&Topology>) -> Self {
        let make = |device: &Device| {
            let anchor = device.queue_pair(&QueueConfig::default()).unwrap();
            (anchor, device.allocate(HEAP_LEN, Rights::All).unwrap())
        };
        let (anchors, heaps): (Vec<_>, Vec<_>) = devices.iter().map(make).unzip();
        let endpoints: Vec<_> = std::iter::zip(&anchors, &heaps)
            .map(|(anchor, heap)| Endpoint { address: anchor.address(), heap: heap.descriptor() })
            .collect();
        let directories = devices.iter().enumerate().map(|(me, device)| {
            let topology = topology.cloned().unwrap_or_default();
            Arc::new(Directory::new(device, me, endpoints.clone(), topology).unwrap())
        });
        Self { directories: directories.collect(), heaps, _anchors: anchors }
    }

    /// A table of the smallest rings, so that they soon wrap.
    pub fn table<R: Routing>(&self, me: usize, qp_num: usize) -> QpTable<R> {
        let queue = QueueConfig { send_depth: 64, ..TableConfig::default().queue };
        QpTable::new(self.directories[me].clone(), TableConfig { qp_num, queue }).unwrap()
    }

    pub fn device(&self, rank: usize) -> &Device {
        self.directories[rank].device()
    }

    pub fn word(&self, rank: usize, offset: usize) -> u64 {
        let mut bytes = [0; 8];
        self.heaps[rank].read(offset, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// The requests that `me` has sent from its port towards `near` to `pe`'s port towards `far`.
    pub fn requests(&self, (me, near): (usize, usize), (pe, far): (usize, usize)) -> u64 {
        let port = |a, b| self.directories[me].port(a, b).unwrap();
        self.device(me).controls().unwrap().traffic(port(me, near), port(pe, far)).requests
    }

    pub fn set_link(&self, a: usize, b: usize, up: bool) {
        for (near, far) in [(a, b), (b, a)] {
            let (device, port) = (self.device(near), self.directories[0].port(near, far).unwrap());
            self.device(0).controls().unwrap().set_port(device.info().id, port, up).unwrap();
        }
    }
}
