//! No allocation per operation, and no CPU when idle. Each is counted in a process of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use udma::device::soft::Config;
use udma::sqe::{Element, Operator, Reduce};
use udma::{Buffer, RemoteSegment, Work};

use crate::child::{Child, in_child};
use crate::rig::{KINDS, LONG, Rig, eventually};
use crate::setups::each_device;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[expect(unsafe_code, reason = "an allocator is unsafe to implement")]
// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

/// One of each operation, posted and blocking.
fn exercise(rig: &mut Rig, remote: &RemoteSegment, [local, landing]: [Buffer; 2]) -> [Buffer; 2] {
    let (at, word, near) = (remote.at(8), remote.at(0), &mut rig.near);
    near.pair.post(Work::put(b"inline", at).unsignalled()).unwrap();
    let local = near.run(Work::put_signal(local, at, word, 1)).ok().unwrap().buffer.unwrap();
    let local = near.run(Work::get(local, at)).ok().unwrap().buffer.unwrap();
    near.pair.put(&[0; 500], at).unwrap();
    near.pair.get(&mut [0; 500], at).unwrap();
    near.pair.fetch_add(word, 1_u64).unwrap();
    near.pair.compare_swap(word, 0, 1_u64).unwrap();
    near.pair
        .reduce(&[0; 8], at, Reduce { element: Element::F32, operator: Operator::Add })
        .unwrap();
    rig.far.pair.post_receive(0, landing).unwrap();
    near.pair.send(&[0; 500], &rig.peer).unwrap();
    [local, rig.far.message().buffer.unwrap()]
}

fn count_allocations(named: &Config) {
    for (kind, registered_only) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)])
    {
        let mut config = named.clone();
        config.registered_only |= registered_only;
        let mut rig = Rig::new(&config);
        let (_memory, remote) = rig.expose(kind, 1024);
        let mut buffers = [rig.near.holding(&[0; 500]), rig.far.holding(&[0; 500])];
        buffers = exercise(&mut rig, &remote, buffers);
        let before = ALLOCATIONS.load(Relaxed);
        for _ in 0..50 {
            // Long enough for the device's thread to fall asleep, so that waking it counts too.
            thread::sleep(Duration::from_micros(300));
            buffers = exercise(&mut rig, &remote, buffers);
        }
        // A few are made once, as when a lock is first contended.
        let count = ALLOCATIONS.load(Relaxed) - before;
        assert!(count < 10, "{count} allocations in 50 rounds on {kind:?} memory");
    }
}

#[test]
fn no_thread_allocates_for_an_operation() {
    in_child(count_allocations);
    each_device(|config| Child::start(config, None).join());
}

/// The state and the context switches of each of this process's threads whose name starts so.
fn threads(name: &str) -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap());
    let telling = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches:");
    let named = statuses.filter(|status| status.starts_with(&format!("Name:\t{name}")));
    named.map(|status| status.lines().filter(telling).collect()).collect()
}

fn watch_idle_threads(config: &Config) {
    let mut rig = Rig::new(config);
    let memories = KINDS.map(|kind| rig.expose(kind, 1024));
    for (_, remote) in &memories {
        let buffers = [rig.near.holding(&[0; 500]), rig.far.holding(&[0; 500])];
        exercise(&mut rig, remote, buffers);
    }
    rig.far.offer(0, 8);
    let waiter = thread::Builder::new().name("udma-waiter".into());
    waiter.spawn(move || rig.far.pair.wait_message(3 * LONG).map(drop)).unwrap();
    // A thread that is asleep at both looks, with no switch between, has not run at all.
    eventually(|| {
        let before = threads("udma-");
        thread::sleep(Duration::from_millis(200));
        let asleep = before.iter().filter(|thread| thread.contains("(sleeping)")).count();
        asleep == 3 && threads("udma-") == before
    });
}

#[test]
fn idle_devices_and_a_waiting_caller_never_run() {
    in_child(watch_idle_threads);
    each_device(|config| Child::start(config, None).join());
}
