//! A device that is only memory. It runs nothing: its user reads the rings and writes the CQEs.
#![allow(unsafe_code)]

use std::num::NonZeroU8;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use udma::cq::{Cqe, Entry, Side};
use udma::doorbell::{
    ArmDoorbell, Burst, CQ_INDEX_MASK, DirectWindow, RQ_INDEX_MASK, Record, SEND_DOORBELL_OFFSET,
    SendDoorbell,
};
use udma::provider::{
    CqParts, DeviceId, DeviceInfo, Grant, Group, GroupParts, GroupSpec, Jetty, JettyParts,
    JettySpec, Mapping, Provider, ReceiveParts, Registration, SendParts,
};
use udma::sqe::{Counter, Depth, Eid, Id, Key, Limits, Tpn};
use udma::{Device, QueueAddress, Result, Status};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The bytes on each side of a send ring, which the driver must never touch.
pub const GUARD: usize = 256;
/// What a send ring and its guards hold at first, as if from an earlier lap.
pub const DIRT: u8 = 0xa5;

#[derive(Clone, Copy)]
pub struct Settings {
    pub limits: Limits,
    /// Where every ring's counters start.
    pub first: Counter,
    pub direct_wqe: bool,
    /// Added to one queue's id to get the next.
    pub id_step: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { limits: Limits::FORMAT, first: Counter(0), direct_wqe: false, id_step: 1 }
    }
}

/// Memory that the driver shares with its user's hand-made device.
#[derive(Clone)]
pub struct Memory(pub Mapping);

impl Memory {
    fn new(len: usize) -> Result<Self> {
        Mapping::anonymous(len).map(Self)
    }

    pub fn read<T: FromBytes>(&self, offset: usize) -> T {
        let part = self.0.part(offset, size_of::<T>()).unwrap();
        // SAFETY: the part holds a `T`, and nothing else runs while a test looks.
        unsafe { part.as_ptr().cast::<T>().read_unaligned() }
    }

    pub fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        let part = self.0.part(offset, size_of::<T>()).unwrap();
        // SAFETY: as above.
        unsafe { part.as_ptr().cast::<T>().write_unaligned(value) }
    }

    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len()) }.to_vec()
    }
}

pub struct Cq {
    pub ring: Memory,
    /// The record at byte 0, and the arm doorbell.
    pub page: Memory,
    pub depth: Depth,
    pub pi: Counter,
}

impl Cq {
    /// Writes a CQE with this lap's owner bit.
    pub fn push(&mut self, mut cqe: Cqe) {
        cqe.head = { cqe.head }.with_owner(self.depth.owner(self.pi));
        self.ring.write(self.depth.index(self.pi) * size_of::<Cqe>(), cqe);
        self.pi += 1;
    }
}

pub struct Queue {
    pub id: Id,
    /// The send ring between its two guards.
    pub guarded_ring: Memory,
    /// The direct window and the send doorbell.
    pub page: Memory,
    /// The receive slots, the index ring and the record.
    pub receive: Option<[Memory; 3]>,
    pub stops: u32,
}

impl Queue {
    pub fn doorbell(&self) -> u32 {
        self.page.read(0x80)
    }

    /// The bytes of `count` blocks from index `first` on, round the ring's end.
    pub fn blocks(&self, first: Counter, count: u32) -> Vec<u8> {
        let len = self.guarded_ring.0.len() - 2 * GUARD;
        let offset = |block| GUARD + (first + block).0 as usize * 64 % len;
        (0..count).flat_map(|block| self.guarded_ring.read::<[u8; 64]>(offset(block))).collect()
    }

    pub fn guards_are_intact(&self) -> bool {
        let ends = [0, self.guarded_ring.0.len() - GUARD];
        ends.iter().all(|&at| self.guarded_ring.read::<[u8; GUARD]>(at) == [DIRT; GUARD])
    }

    /// The entry that ends the WQE whose last block is just before `end`.
    pub fn completion(&self, end: Counter, status: Status) -> Entry {
        Entry {
            side: Side::Send { user_data: 0 },
            owner: false,
            is_jetty: true,
            status,
            entry_idx: (end - 1).0 as u16,
            local_id: self.id,
            remote_eid: Eid::default(),
            remote_id: Id::default(),
            tpn: Tpn::default(),
            byte_count: 0,
        }
    }
}

/// All that the driver has asked for, in order.
#[derive(Default)]
pub struct Hardware {
    /// Each group's send CQ, then its receive CQ.
    pub cqs: Vec<Cq>,
    pub queues: Vec<Queue>,
    /// Makes destroying a queue and releasing a segment fail.
    pub clings: bool,
    /// How often the driver has tried to release a segment.
    pub releases: u32,
    /// Whether a send CQ and a receive CQ have an event for the driver to acknowledge.
    pub events: [bool; 2],
}

impl Hardware {
    /// Ends, on the first send CQ, the WQE of `queue` whose last block is just before `end`.
    pub fn complete(&mut self, queue: usize, end: Counter, status: Status) {
        let entry = self.queues[queue].completion(end, status);
        self.cqs[0].push(entry.encode());
    }

    /// Says, on the first send CQ, that the flush of `queue` is done.
    pub fn end_flush(&mut self, queue: usize) {
        let entry = self.queues[queue].completion(Counter(0), Status::Success);
        self.cqs[0].push(Entry { side: Side::FlushDone { user_data: 0 }, ..entry }.encode());
    }
}

#[derive(Clone)]
pub struct Plain {
    info: DeviceInfo,
    settings: Settings,
    hardware: Arc<Mutex<Hardware>>,
}

impl Plain {
    pub fn open(settings: Settings) -> (Device, Self) {
        let info = DeviceInfo {
            name: "plain".into(),
            id: DeviceId(1),
            eid: Eid(0x0a00_0001),
            limits: settings.limits,
            max_send_depth: Depth::MAX_QUEUE,
            max_receive_depth: Depth::MAX_QUEUE,
            max_cq_depth: 65536,
            max_receive_sges: NonZeroU8::new(4).unwrap(),
            takes_any_memory: false,
            makes_ports: false,
            fabric: udma::provider::FabricId::HARDWARE,
        };
        let plain = Self { info, settings, hardware: Arc::default() };
        (Device::with_provider(plain.clone()), plain)
    }

    pub fn hardware(&self) -> MutexGuard<'_, Hardware> {
        // A failed assertion must not become a second panic while the queues are dropped.
        self.hardware.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cq(&self, depth: Depth) -> Result<CqParts> {
        let (ring, page) =
            (Memory::new(depth.get() as usize * size_of::<Cqe>())?, Memory::new(128)?);
        let first = self.settings.first;
        let mut cq = Cq { ring: ring.clone(), page: page.clone(), depth, pi: first - depth.get() };
        // The lap before `first`, so that no entry looks new.
        (0..depth.get()).for_each(|_| cq.push(Cqe::new_zeroed()));
        page.write(0, first.0 & CQ_INDEX_MASK);
        let cqs = &mut self.hardware().cqs;
        cqs.push(cq);
        Ok(CqParts {
            id: Id::new(cqs.len() as u32)?,
            ring: ring.0,
            first,
            record: Record::new(&page.0, 0, CQ_INDEX_MASK, None)?,
            arm: Some(ArmDoorbell::new(&page.0, None)?),
        })
    }

    fn let_go(&self) -> Result<()> {
        let refusal =
            udma::Error::System { action: "let go", cause: std::io::ErrorKind::Other.into() };
        if self.hardware().clings { Err(refusal) } else { Ok(()) }
    }
}

// SAFETY: it touches no memory but the rings.
unsafe impl Provider for Plain {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, len: usize, _: Grant) -> Result<(Mapping, Box<dyn Registration>)> {
        Ok((Mapping::anonymous(len)?, Box::new(self.clone())))
    }

    unsafe fn register(&self, _: Mapping, _: Grant) -> Result<Box<dyn Registration>> {
        Ok(Box::new(self.clone()))
    }

    fn invalidate(&self, _: Key) -> bool {
        false
    }

    fn connect(&self, _: &QueueAddress) -> Result<Tpn> {
        Ok(Tpn::new(5)?)
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        let (send, receive) = (self.cq(spec.send_depth)?, self.cq(spec.receive_depth)?);
        Ok(GroupParts { send, receive, control: Box::new(self.clone()) })
    }
}

impl Registration for Plain {
    fn id(&self) -> Id {
        Id::MAX
    }

    fn release(&mut self) -> Result<()> {
        self.hardware().releases += 1;
        self.let_go()
    }
}

impl Group for Plain {
    fn create_jetty(&mut self, spec: JettySpec) -> Result<JettyParts> {
        let Settings { first, direct_wqe, id_step, .. } = self.settings;
        let len = spec.send_depth.get() as usize * 64;
        let (guarded_ring, page) = (Memory::new(len + 2 * GUARD)?, Memory::new(256)?);
        (0..guarded_ring.0.len()).step_by(64).for_each(|at| guarded_ring.write(at, [DIRT; 64]));
        let send = SendParts {
            ring: guarded_ring.0.part(GUARD, len)?,
            first,
            doorbell: SendDoorbell::new(&page.0, SEND_DOORBELL_OFFSET, None)?,
            direct: direct_wqe
                .then(|| DirectWindow::new(&page.0, Burst::Vector, None))
                .transpose()?,
        };
        let slots = spec.receive_depth.map(|depth| depth.get() as usize);
        let memory =
            slots.map(|slots| [slots * 64, slots * 4, 4].map(|len| Memory::new(len).unwrap()));
        let receive = memory.clone().map(|[slots, indices, record]| ReceiveParts {
            slots: slots.0,
            indices: indices.0,
            first,
            record: Record::new(&record.0, 0, RQ_INDEX_MASK, None).unwrap(),
        });
        let queues = &mut self.hardware().queues;
        let (index, id) = (queues.len(), Id::new(7 + id_step * queues.len() as u32)?);
        queues.push(Queue { id, guarded_ring, page, receive: memory, stops: 0 });
        Ok(JettyParts { id, send, receive, control: Box::new(PlainJetty(self.clone(), index)) })
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn take_events(&mut self) -> Result<[bool; 2]> {
        Ok(std::mem::take(&mut self.hardware().events))
    }
}

struct PlainJetty(Plain, usize);

impl Jetty for PlainJetty {
    fn stop(&mut self) -> Result<()> {
        self.0.hardware().queues[self.1].stops += 1;
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        Ok(())
    }

    fn destroy(&mut self) -> Result<()> {
        self.0.let_go()
    }
}
