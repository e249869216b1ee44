//! Starting up: one exchange, after which any rank can reach any other without its help.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::context::World;
use super::heap::RESERVED;
use super::liveness::Prober;
use super::{Error, Heap, Result};
use crate::Device;
use crate::job::Job;
use crate::memory::{Access, Protection, QueueAddress, Rights, SegmentDescriptor};
use crate::qp_table::{Directory, Endpoint, Kind, TableConfig, Topology};
use crate::queue::QueueConfig;

/// The settings of a rank. All ranks must agree on `heap_len`, `qp_num` and `topology`.
#[derive(Clone, Debug)]
pub struct Config {
    /// The bytes in each rank's symmetric heap. A software device spends memory only on the pages
    /// that are touched. Default 256 MiB.
    pub heap_len: usize,
    /// The queue pairs on each route: 1 to 64. Default 1.
    pub qp_num: usize,
    /// The blocks in each send ring. Default 256.
    pub send_depth: u32,
    /// The ports of the ranks' links. Default a full mesh.
    pub topology: Topology,
    /// The tokens of the symmetric segments. With [`Protection::Short`], a 64-bit signal that adds
    /// needs no WQE of its own. Default 32 random bits.
    pub protection: Protection,
    /// How long a wait for other ranks may last. Default `None`: for as long as they are there.
    pub timeout: Option<Duration>,
    /// How long the device may take over any one WQE. Default 30 s.
    pub device_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let QueueConfig { send_depth, timeout: device_timeout, protection, .. } =
            QueueConfig::default();
        Self {
            heap_len: 256 << 20,
            qp_num: 1,
            send_depth,
            topology: Topology::full_mesh(),
            protection,
            timeout: None,
            device_timeout,
        }
    }
}

impl Config {
    pub(super) fn access(&self) -> Access {
        Access { rights: Rights::All, protection: self.protection }
    }

    /// The length of segment 0.
    pub(super) fn segment_len(&self) -> usize {
        RESERVED.saturating_add(self.heap_len).checked_next_multiple_of(4096).unwrap_or(usize::MAX)
    }
}

/// What each rank tells the others. A rank that could not set up sends zeroes.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Card {
    version: u8,
    kind: u8,
    qp_num: u8,
    heap_len: U64,
    topology: U64,
    fabric: U64,
    address: [u8; QueueAddress::LEN],
    heap: [u8; SegmentDescriptor::LEN],
}

const VERSION: u8 = 1;

/// Every rank reads the same cards, so all fail alike.
fn check_agreement(cards: &[Card]) -> Result<()> {
    type Setting = (&'static str, fn(&Card) -> String);
    let settings: [Setting; 5] = [
        ("the protocol version", |card| card.version.to_string()),
        ("the table kind", |card| {
            Kind::from_repr(card.kind).map_or_else(String::new, |kind| kind.to_string())
        }),
        ("the heap size", |card| card.heap_len.to_string()),
        ("qp_num", |card| card.qp_num.to_string()),
        ("the topology with digest", |card| format!("{:016x}", card.topology.get())),
    ];
    if let Some(rank) = cards.iter().position(|card| card.version == 0) {
        return Err(Error::SetupFailed { rank });
    }
    for (what, setting) in settings {
        let first = setting(&cards[0]);
        if let Some((rank, theirs)) =
            cards.iter().map(setting).enumerate().find(|(_, theirs)| *theirs != first)
        {
            return Err(Error::Mismatch { rank, what, theirs, first });
        }
    }
    cards
        .iter()
        .position(|card| card.fabric != cards[0].fabric)
        .map_or(Ok(()), |rank| Err(Error::OutOfReach { rank }))
}

pub(super) fn join(job: &mut Job, device: &Device, config: &Config, kind: Kind) -> Result<World> {
    let queue = QueueConfig {
        send_depth: config.send_depth,
        timeout: config.device_timeout,
        stop_on_error: true,
        ..TableConfig::default().queue
    };
    let table = TableConfig { qp_num: config.qp_num, queue };
    // A rank that fails here still takes part in the exchange, so that no other is left waiting.
    let local = (|| {
        table.check(device)?;
        Ok::<_, Error>((
            // Before the exchange, after which a faster rank may already send to them.
            config.topology.open_ports(device, job.rank(), job.size())?,
            device.allocate(config.segment_len(), config.access())?,
            Prober::new(device)?,
        ))
    })();
    let card = local.as_ref().map_or(Card::new_zeroed(), |(_, heap, prober)| Card {
        version: VERSION,
        kind: kind as u8,
        qp_num: config.qp_num as u8,
        heap_len: (config.heap_len as u64).into(),
        topology: foldhash::quality::FixedState::default().hash_one(&config.topology).into(),
        fabric: device.info().fabric.0.into(),
        address: prober.address().to_bytes(),
        heap: heap.descriptor().to_bytes(),
    });
    let cards = job.all_gather(card.as_bytes());
    let (_ports, heap, prober) = local?;
    let cards: Vec<_> =
        cards?.chunks_exact(size_of::<Card>()).flat_map(Card::read_from_bytes).collect();
    check_agreement(&cards)?;

    let endpoint = |card: &Card| {
        Ok(Endpoint {
            address: QueueAddress::from_bytes(&card.address)?,
            heap: SegmentDescriptor::from_bytes(&card.heap)?,
        })
    };
    let endpoints = cards.iter().map(endpoint).collect::<crate::Result<_>>()?;
    let directory =
        Arc::new(Directory::new(device, job.rank(), endpoints, config.topology.clone())?);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Only on a software device are all the ranks known to be on this host.
    let is_crowded = device.controls().is_some() && job.size() > cores;
    Ok(World { heap: Heap::new(heap), directory, prober, table, is_crowded })
}
