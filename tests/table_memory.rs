//! What tables cost in memory. The count is the whole process's, so this program has one test.
#![allow(unsafe_code)]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use support::ranks;
use udma::qp_table::{Direct, Directory, Endpoint, QpTable, Relay, Routing, TableConfig, Topology};
use udma::rma::{Config, Rma};
use udma::{Device, QueueConfig, Rights, Work};

const RANKS: usize = 8;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

/// Adds up what each thread asks for, touched or not.
struct Counting;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The KiB of private and shared memory that the process has touched.
fn resident() -> usize {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let field = |name| text.split(name).nth(1)?.split_whitespace().next()?.parse::<usize>().ok();
    field("Pss_Anon:").unwrap() + field("Pss_Shmem:").unwrap()
}

/// Fills every ring of a relay table, and its bounce buffers. Returns the KiB that each queue took.
fn use_every_queue(rma: &Rma<Relay>) -> (usize, QpTable<Relay>) {
    let data = vec![1; 128 << 10];
    let mut table = QpTable::<Relay>::new(rma.directory().clone(), TableConfig::default()).unwrap();
    let before = resident();
    table.connect_all().unwrap();
    for route in table.links().map(|link| link.route).collect::<Vec<_>>() {
        let link = table.link(route).unwrap();
        link.pair.put(&data, link.heap.at(1 << 20)).unwrap();
        for _ in 0..4 {
            (0..128).for_each(|_| link.pair.post(Work::nop()).unwrap());
            link.pair.drain().unwrap();
            while link.pair.poll(128, drop).unwrap() != 0 {}
        }
    }
    let queues = table.links().len();
    ((resident() - before) / queues, table)
}

/// The bytes that a directory and a table for `size` ranks ask for, with one queue in use.
fn allocated<R: Routing>(size: usize) -> usize {
    let device = Device::open("soft").unwrap();
    let anchor = device.queue_pair(&QueueConfig::default()).unwrap();
    let heap = device.allocate(4096, Rights::All).unwrap();
    let endpoint = Endpoint { address: anchor.address(), heap: heap.descriptor() };
    let before = ALLOCATED.get();
    let directory = Directory::new(&device, 0, vec![endpoint; size], Topology::full_mesh());
    let mut table =
        QpTable::<R>::new(Arc::new(directory.unwrap()), TableConfig::default()).unwrap();
    table.link(size - 1).unwrap();
    ALLOCATED.get() - before
}

#[test]
fn tables_stay_within_their_memory() {
    // A huge page would be counted whole.
    nix::sys::prctl::set_thp_disable(true).unwrap();
    let mut kept = Vec::new();
    for name in ["soft", "soft,registered-only"] {
        let before = resident();
        let join =
            |job, device: &Device| Rma::<Relay>::new(job, device, &Config::default()).unwrap();
        let job = ranks::run(name, RANKS, join);
        let rank = resident().saturating_sub(before) / RANKS;
        let (queue, table) = use_every_queue(&job[0]);
        println!("{name}: {rank} KiB a rank before traffic, {queue} KiB a queue in use");
        assert!((1..4096).contains(&rank) && (48..256).contains(&queue));
        // What is freed would be used again, and so go uncounted.
        kept.push((job, table));
    }
    std::thread::scope(|scope| {
        for rma in kept.into_iter().flat_map(|(job, _)| job) {
            scope.spawn(|| rma.finish().unwrap());
        }
    });

    for size in [256, 2048] {
        let direct = allocated::<Direct>(size) - allocated::<Direct>(2);
        let relay = allocated::<Relay>(size) - allocated::<Relay>(2);
        println!("{size} ranks: {} bytes each, or {} with relays", direct / size, relay / size);
        assert!(direct.max(relay) < 128 * size);
    }
}
