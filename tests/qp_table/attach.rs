//! Attaching to a queue that is only memory, with the test as its device and its other driver.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use udma::cq::Cqe;
use udma::cq::layout::Head;
use udma::provider::Mapping;
use udma::qp_table::image::layout::{CqContext, DeviceMeta, WqContext};
use udma::qp_table::image::{DoorbellMode, Entry, Region, RingFacts, Shape};
use udma::qp_table::{AttachConfig, Attached, Image, Kind, TableError};
use udma::sqe::{Block, Counter, Decoded, Depth, Eid, Id, Opcode, Payload, Target, Token, Tpn};
use udma::{Device, Error, Work};
use zerocopy::FromZeros;

use crate::export::attach;
use crate::fails_with;
use crate::support::panicky::Panicky;
use crate::support::plain::Memory;

const DEPTH: u32 = 64;
const QUEUE: u16 = 5312;
const CQ: usize = 4096;
const SQ_DOORBELL: usize = 8192 + 0x80;
const CQ_DOORBELL: usize = 8192 + 0x100;
const CELL: usize = 8192 + 0x200;

/// `sq.head`, `sq.tail`, `sq.cqe_cnt` and `scq.tail`.
type Counters = [u32; 4];

fn target() -> Target {
    Target::new(Eid(1 << 100), Tpn::new(7).unwrap(), Id::new(8).unwrap(), Some(Token(9)))
        .with_hint(3)
}

struct Bench {
    memory: Memory,
    entry: Entry,
}

impl Bench {
    fn new([head, tail, requested, consumed]: Counters) -> Self {
        let memory = Memory(Mapping::anonymous(3 * 4096).unwrap());
        let addr = |offset| memory.0.addr() + offset as u64;
        let ring = |id, at, doorbell, head, tail| RingFacts {
            id: Id::new(id).unwrap(),
            addr: addr(at),
            depth: Depth::new("ring", DEPTH, DEPTH).unwrap(),
            head: Counter(head),
            tail: Counter(tail),
            doorbell: addr(doorbell),
            doorbell_mode: DoorbellMode::Memory,
        };
        let entry = Entry {
            send: ring(QUEUE.into(), 0, SQ_DOORBELL, head, tail),
            completions: ring(1, CQ, CQ_DOORBELL, 0, consumed),
            cqes_requested: Counter(requested),
            service_level: 0,
            result_cell: addr(CELL),
            region: Region { target: target(), addr: 0x5000, len: 4096 },
        };
        memory.write(SQ_DOORBELL, head);
        memory.write(CQ_DOORBELL, consumed & 0xff_ffff);
        let bench = Self { memory, entry };
        (1..=DEPTH).for_each(|back| bench.complete(consumed.wrapping_sub(back), 0, 0));
        bench
    }

    fn image(&self) -> Mapping {
        let shape = Shape { kind: Kind::Direct, me: 1, size: 2, qp_num: 1, heap_len: 4096 };
        Image::from_fn(shape, |_| Ok(self.entry)).unwrap().to_memory().unwrap()
    }

    /// Writes CQE number `index`, for the WQE that ends at `end`.
    fn complete(&self, index: u32, end: u32, status: u8) {
        let head = Head::new()
            .with_owner(index & DEPTH == 0)
            .with_status(status)
            .with_entry_idx(end.wrapping_sub(1) as u16)
            .with_local_id_low(QUEUE);
        self.memory.write(CQ + 64 * (index % DEPTH) as usize, Cqe { head, ..Cqe::new_zeroed() });
    }

    /// The blocks of the WQE at `start`.
    fn wqe(&self, start: u32) -> Vec<Block> {
        let block = |at| self.memory.read::<Block>(64 * (start.wrapping_add(at) % DEPTH) as usize);
        (0..block(0).wqe_blocks().unwrap() as u32).map(block).collect()
    }

    fn await_doorbell(&self, value: u32) {
        let start = Instant::now();
        while self.memory.read::<u32>(SQ_DOORBELL) != value {
            assert!(start.elapsed() < Duration::from_secs(30), "the doorbell never rang {value}");
            thread::yield_now();
        }
    }
}

fn counters(image: &Mapping) -> Counters {
    let (image, arrays) = (Memory(image.clone()), 128 + 48);
    let (sq, cq): (WqContext, CqContext) = (image.read(arrays), image.read(arrays + 2 * 128));
    [sq.head, sq.tail, sq.cqe_cnt, cq.tail]
}

fn patient(image: &Mapping) -> Result<Attached, TableError> {
    attach(image, Kind::Direct, &AttachConfig::default())
}

fn hasty(image: &Mapping) -> Result<Attached, TableError> {
    let config = AttachConfig { timeout: Duration::from_millis(20), ..AttachConfig::default() };
    attach(image, Kind::Direct, &config)
}

#[test]
fn counters_go_on_across_their_wraps_and_the_cq_doorbell_has_24_bits() {
    let bench = Bench::new([u32::MAX, u32::MAX, 0x1c0_0000, 0x1c0_0000]);
    let image = bench.image();
    let mut attached = patient(&image).unwrap();
    let link = attached.link(0).unwrap();
    link.pair.post(Work::put(&[1; 40], link.heap.at(16)).id(5)).unwrap();
    assert_eq!(bench.memory.read::<u32>(SQ_DOORBELL), 1);
    let blocks = bench.wqe(u32::MAX);
    let wqe = Decoded::new(&blocks).unwrap();
    assert_eq!(
        (wqe.request().target, wqe.request().payload),
        (target(), Payload::Inline(&[1; 40]))
    );

    assert!(link.pair.poll_one().unwrap().is_none());
    bench.complete(0x1c0_0000, 1, 0);
    assert_eq!(link.pair.poll_one().unwrap().unwrap().id, 5);
    assert_eq!(bench.memory.read::<u32>(CQ_DOORBELL), 0xc0_0001);
    drop(attached);
    assert_eq!(counters(&image), [1, 1, 0x1c0_0001, 0x1c0_0001]);
}

#[test]
fn a_cq_as_deep_as_the_send_ring_keeps_room_for_a_flush() {
    let bench = Bench::new([0; 4]);
    let image = bench.image();
    let mut attached = patient(&image).unwrap();
    let pair = &mut attached.link(0).unwrap().pair;
    for lap in 0..3 {
        (0..63).for_each(|_| pair.post(Work::nop()).unwrap());
        let error = pair.post(Work::nop()).unwrap_err().error;
        assert!(matches!(error, Error::QueueFull { free: 0, .. }));
        (63 * lap..63 * (lap + 1)).for_each(|index| bench.complete(index, index + 1, 0));
        assert_eq!(std::iter::from_fn(|| pair.poll_one().unwrap()).count(), 63);
    }
}

#[test]
fn a_blocking_atomic_lands_in_the_result_cell() {
    let bench = Bench::new([0; 4]);
    let image = bench.image();
    let mut link = patient(&image).unwrap().into_links().remove(0);
    thread::scope(|scope| {
        let caller = scope.spawn(|| link.pair.fetch_add(link.heap.at(8), 1_u32));
        bench.await_doorbell(2);
        let blocks = bench.wqe(0);
        let wqe = Decoded::new(&blocks).unwrap();
        let Payload::Sges([sge]) = wqe.request().payload else { panic!("one SGE is due") };
        assert_eq!((sge.addr, sge.len), (bench.entry.result_cell, 4));
        bench.memory.write(CELL, 0xffff_ffff_0000_002a_u64);
        bench.complete(0, 2, 0);
        assert_eq!(caller.join().unwrap().unwrap(), 42);
    });
}

#[test]
fn outstanding_work_is_awaited_and_an_unsignalled_tail_is_closed() {
    let bench = Bench::new([3, u32::MAX - 2, 0, u32::MAX - 1]);
    let image = bench.image();
    thread::scope(|scope| {
        let caller = scope.spawn(|| patient(&image).and_then(Attached::detach));
        bench.complete(u32::MAX - 1, u32::MAX, 0);
        bench.complete(u32::MAX, 1, 0);
        bench.await_doorbell(4);
        assert_eq!(bench.wqe(3)[0].opcode().unwrap(), Opcode::Nop);
        assert!(!caller.is_finished());
        bench.complete(0, 4, 0);
        caller.join().unwrap().unwrap();
    });
    assert_eq!(counters(&image), [4, 4, 1, 1]);
}

#[test]
fn a_ring_that_is_handed_over_full_is_taken() {
    let bench = Bench::new([64, 0, 64, 0]);
    (0..64).for_each(|index| bench.complete(index, index + 1, 0));
    let image = bench.image();
    assert_eq!(patient(&image).unwrap().link(0).unwrap().pair.free_blocks(), 63);
    assert_eq!(counters(&image), [64; 4]);
}

#[test]
fn inherited_work_that_is_late_or_fails_is_an_error_that_loses_nothing() {
    let bench = Bench::new([13, 10, 7, 5]);
    let image = bench.image();
    bench.complete(5, 11, 0);
    fails_with(hasty(&image), &["PE 0", "the other driver's work"]);
    assert_eq!(counters(&image), [13, 11, 7, 6]);

    bench.complete(6, 13, 1);
    fails_with(patient(&image), &["PE 0", "unsupported_opcode", "attach again"]);
    assert_eq!(counters(&image), [13, 13, 7, 7]);
    patient(&image).unwrap().detach().unwrap();
}

#[test]
fn work_that_outlasts_detach_is_counted_for_the_next_driver() {
    let bench = Bench::new([10, 10, 5, 5]);
    let image = bench.image();
    let mut attached = hasty(&image).unwrap();
    let link = attached.link(0).unwrap();
    link.pair.post(Work::put(&[0xff; 100], link.heap.at(0))).unwrap();
    link.pair.post(Work::put(b"silent", link.heap.at(0)).unsignalled()).unwrap();
    fails_with(attached.detach(), &["PE 0", "gave up"]);
    // Three blocks, one block, and the NOP that closes the tail.
    assert_eq!(counters(&image), [15, 10, 7, 5]);

    bench.complete(5, 13, 0);
    bench.complete(6, 15, 0);
    patient(&image).unwrap().detach().unwrap();
    assert_eq!(counters(&image), [15, 15, 7, 7]);
}

#[test]
fn a_buffer_that_outlasts_its_queue_stays_mapped_even_if_the_logger_panics() {
    // With only one subscriber, `tracing` silences each event that another test meets first.
    let _second = tracing::Dispatch::new(Panicky);
    for panics in [false, true] {
        let bench = Bench::new([0; 4]);
        let image = bench.image();
        let mut link = hasty(&image).unwrap().into_links().remove(0);
        let mut buffer = Device::open("soft").unwrap().buffer(8).unwrap();
        buffer.copy_from_slice(b"in use..");
        let addr = buffer.sge().addr;
        link.pair.post(Work::put(buffer, link.heap.at(0))).unwrap();
        if panics {
            let logged = || tracing::subscriber::with_default(Panicky, || drop(link));
            assert!(catch_unwind(AssertUnwindSafe(logged)).is_err());
        } else {
            drop(link);
        }
        let mut found = [0; 8];
        File::open("/proc/self/mem").unwrap().read_exact_at(&mut found, addr).unwrap();
        assert_eq!(&found, b"in use..");
    }
}

#[test]
fn a_doorbell_in_memory_exposes_stale_counters_and_a_register_is_not_read() {
    let mut bench = Bench::new([10, 10, 5, 5]);
    bench.memory.write(CQ_DOORBELL, 9_u32);
    fails_with(patient(&bench.image()), &["scq.tail is 5", "holds 9", "out of date"]);
    bench.entry.completions.doorbell_mode = DoorbellMode::Register;
    patient(&bench.image()).unwrap().detach().unwrap();
}

#[test]
fn memory_that_this_process_lacks_is_an_error() {
    static READ_ONLY: u64 = 1;
    let mut bench = Bench::new([0; 4]);
    let before = bench.memory.bytes();
    bench.entry.result_cell = (&raw const READ_ONLY).addr() as u64;
    fails_with(patient(&bench.image()), &["sq.amo_addr for PE 0", "not writable"]);
    bench.entry.send.addr = 1 << 62;
    let image = bench.image();
    fails_with(patient(&image), &["sq.buf_addr for PE 0", "not writable"]);
    let meta = DeviceMeta { qp_info_address: 8, ..Memory(image.clone()).read(0) };
    Memory(image.clone()).write(0, meta);
    fails_with(patient(&image), &["qp_info_address", "outside the memory"]);
    assert_eq!(bench.memory.bytes(), before);
}
