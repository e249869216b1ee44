//! The conformance suite and a small job, through the hardware's driver on the fake kernel.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use strum::VariantArray;

use super::{PATIENCE, assert_says, loopback};
use crate::conformance::{Outcome, Suite};
use crate::device::uburma::Revision;
use crate::device::uburma::fake::{Fake, Setup, eid};
use crate::job::Job;
use crate::qp_table::{Relay, Route, Topology};
use crate::rma::{Config, Rma};
use crate::{QueueAddress, QueueConfig, Rights, Status, Work};

const DIRECT_WQE: u32 = 1 << 8;
const REDUCE: u32 = 1 << 9;
/// In the oldest revision, huge pages.
const SEND_WINDOW: u32 = 1 << 11;
/// Only in the newest revision.
const ATOMIC_ADD: u32 = 1 << 13;

/// Small pages go with the plainest device, and large ones with the other side of every choice.
fn passes(revision: Revision, page_size: usize, long: bool) {
    let mut setup = Setup::new(revision, page_size);
    // Small limits let the `long/` cases reach them quickly.
    setup.attributes = vec![
        ("max_read_size", 1 << 20),
        ("max_write_size", 1 << 20),
        ("max_jfs_depth", 128),
        ("max_jfr_depth", 256),
    ];
    setup.context_flags |= ATOMIC_ADD;
    let mut name = "udma0";
    if page_size > 4096 {
        setup.context_flags |= DIRECT_WQE | SEND_WINDOW;
        (setup.hw_cap, name) = (0xb, "udma1,eid=1,transport=rtp");
    }
    let fake = Fake::new(setup);
    let report =
        Suite { timeout: PATIENCE, long, ..Suite::default() }.run(&fake.open(name).unwrap());
    assert!(report.passed(), "{report}");
    let skipped =
        report.findings.iter().filter(|it| matches!(it.outcome, Outcome::NotApplicable(_)));
    let mut expected = vec!["transfer/write_atomic_add", "recovery/link_down"];
    expected.drain(..usize::from(revision == Revision::July2026));
    assert_eq!(skipped.map(|finding| finding.name).collect::<Vec<_>>(), expected, "{report}");
    fake.assert_clean();
}

macro_rules! conformance {
    ($($test:ident: $revision:ident, $page_size:literal;)*) => {$(
        #[test]
        fn $test() {
            passes(Revision::$revision, $page_size, false);
        }
    )*};
}

conformance! {
    conforms_on_july_2026_with_small_pages: July2026, 4096;
    conforms_on_july_2026_with_large_pages: July2026, 65536;
    conforms_on_b081_with_small_pages: B081, 4096;
    conforms_on_b081_with_large_pages: B081, 65536;
    conforms_on_december_2025_with_small_pages: December2025, 4096;
    conforms_on_december_2025_with_large_pages: December2025, 65536;
}

#[test]
#[ignore = "slow"]
fn conforms_with_the_long_cases_too() {
    thread::scope(|scope| {
        for &revision in Revision::VARIANTS {
            for page_size in [4096, 65536] {
                scope.spawn(move || passes(revision, page_size, true));
            }
        }
    });
}

/// Runs `rank` on three threads, each with a device of its own.
fn job(setup: Setup, topology: &Topology, rank: impl Fn(&mut Rma<Relay>) + Sync) {
    let fake = Fake::new(setup);
    job_on(&fake, topology, rank);
    fake.assert_clean();
}

fn job_on(fake: &Fake, topology: &Topology, rank: impl Fn(&mut Rma<Relay>) + Sync) {
    let board = Arc::new((Barrier::new(3), Mutex::new(vec![Vec::new(); 3])));
    let join = |me: usize| {
        let board = board.clone();
        let job = Job::with_all_gather(me, 3, move |mine, all| {
            board.1.lock()[me] = mine.into();
            board.0.wait();
            all.copy_from_slice(&board.1.lock().concat());
            board.0.wait();
            // The others start to send before this rank has done anything more.
            thread::sleep(Duration::from_millis(if me == 2 { 50 } else { 0 }));
            Ok(())
        });
        let (topology, timeout) = (topology.clone(), Some(PATIENCE));
        let config = Config { heap_len: 1 << 20, topology, timeout, ..Config::default() };
        let mut rma = Rma::new(job.unwrap(), &fake.open(&format!("udma{me}")).unwrap(), &config);
        rank(rma.as_mut().unwrap());
        rma.unwrap().finish().unwrap();
    };
    thread::scope(|scope| (0..3).for_each(|me| drop(scope.spawn(move || join(me)))));
}

#[test]
fn a_context_leaks_what_a_queue_that_cannot_be_destroyed_may_use() {
    const BUFFER: usize = 1280;
    const SEGMENT: usize = 3 << 12;
    let fake = Fake::new(Setup { refused: Some("DELETE_JETTY"), ..Setup::default() });
    job_on(&fake, &Topology::full_mesh(), |rma| {
        let (array, next) = (rma.add_segment(SEGMENT).unwrap(), (rma.rank() + 1) % 3);
        let buffer = rma.device().buffer(BUFFER).unwrap();
        let _unclaimed = rma.get_buffer(buffer, array, next).unwrap();
    });
    let left = fake.audit().left;
    for len in [BUFFER, SEGMENT] {
        let leak = format!("Anonymous mapping of {len} bytes");
        assert_eq!(left.iter().filter(|&it| *it == leak).count(), 3, "{leak}");
    }
}

#[test]
fn a_job_relays_through_a_port_for_each_link() {
    let topology = Topology::from_fn(3, |a, b| eid(a, (b + 2 - a) % 3));
    job(Setup::default(), &topology, |rma| {
        let (me, inbox, total) =
            (rma.rank(), rma.alloc::<u32>(2000).unwrap(), rma.alloc(1).unwrap());
        let (next, other) = ((me + 1) % 3, (me + 2) % 3);
        let values = |rank: usize| (0..2000).map(|n| n * 3 + rank as u32).collect::<Vec<_>>();
        rma.put(inbox, &values(me), Route::to(next).via(other)).unwrap();
        rma.fetch_add(total, 1_u64 << me, 0).unwrap();
        rma.barrier().unwrap();
        assert_eq!(rma.heap().view(inbox).unwrap().to_vec(), values(other));
        let mut sum = [0];
        rma.get(&mut sum, total, 0).unwrap();
        assert_eq!(sum, [0b111]);
    });
}

#[test]
fn a_job_lowers_what_its_devices_lack() {
    let attributes = vec![("atomic_feat", 1), ("max_write_size", 1024), ("max_jfs_inline_len", 16)];
    let mut setup = Setup { attributes, ..Setup::default() };
    setup.context_flags &= !REDUCE;
    job(setup, &Topology::full_mesh(), |rma| {
        let (inbox, total) = (rma.alloc::<u8>(5000).unwrap(), rma.alloc::<u32>(1).unwrap());
        let next = (rma.rank() + 1) % 3;
        rma.put(inbox, &[7; 5000], next).unwrap();
        rma.fetch_add(total, 5, 1).unwrap();
        rma.barrier().unwrap();
        assert_eq!(rma.heap().view(inbox).unwrap().to_vec(), [7; 5000]);
        assert_eq!(rma.fetch_add(total, 0, 1).unwrap(), 15);
    });
}

#[test]
fn what_a_device_lacks_is_refused_by_name() {
    let attributes = vec![("atomic_feat", 1), ("max_cas_size", 8), ("max_jfs_depth", 100)];
    let fake = Fake::new(Setup { attributes, context_flags: 64, ..Setup::default() });
    let device = fake.open("udma0").unwrap();
    let (mut queue, _segment, remote) = loopback(&device);
    let peer = device.connect(&queue.address()).unwrap();
    assert_eq!(queue.compare_swap(remote.at(0), 0_u64, 1).unwrap(), 0);
    assert_says(queue.compare_swap(remote.at(0), 0_u128, 1), "16-byte cas");
    assert_says(queue.fetch_add(remote.at(0), 1_u64), "faa");
    assert_says(queue.send(&[0; 4097], &peer), "4096");
    assert_says(
        device.queue_pair(&QueueConfig { send_depth: 512, ..QueueConfig::default() }),
        "256",
    );
    assert!(!device.info().limits.reduce && !device.info().limits.atomic_add);
}

#[test]
fn a_segment_is_on_every_port_whichever_came_first() {
    let fake = Fake::new(Setup::default());
    {
        let (target, sender) = (fake.open("udma0").unwrap(), fake.open("udma1").unwrap());
        let (first_queue, before, _) = loopback(&target);
        let port = target.port(eid(0, 1)).unwrap();
        assert_eq!(port.info().name, "udma0,eid=1,transport=ctp");
        let after = target.allocate(8, Rights::ReadWrite).unwrap();
        let mut queue = sender.queue_pair(&QueueConfig::default()).unwrap();
        for (segment, index) in [(&before, 0), (&before, 1), (&after, 0), (&after, 1)] {
            let address = QueueAddress { eid: eid(0, index), ..first_queue.address() };
            let remote = sender.connect(&address).unwrap().import(&segment.descriptor()).unwrap();
            queue.put(&[9], remote.at(index)).unwrap();
            assert_eq!(segment.to_vec()[index], 9);
        }
        let contexts = || fake.calls().iter().filter(|call| *call == "CREATE_CTX").count();
        assert_eq!((target.port(eid(0, 1)).unwrap().info().eid, contexts()), (eid(0, 1), 3));
        assert_says(target.port(eid(1, 0)), "no such EID; use one of 0 (");
    }
    fake.assert_clean();
}

#[test]
fn a_peer_that_has_gone_stops_the_queue_until_it_is_recovered() {
    let fake = Fake::new(Setup::default());
    let (device, other) = (fake.open("udma0").unwrap(), fake.open("udma1").unwrap());
    let (mut queue, _segment, near) = loopback(&device);
    let (address, descriptor) = {
        let (queue, segment, _) = loopback(&other);
        (queue.address(), segment.descriptor())
    };
    let far = device.connect(&address).unwrap().import(&descriptor).unwrap();
    drop(other);
    queue.post(Work::put(device.buffer(8).unwrap(), far.at(0))).unwrap();
    assert_eq!(queue.wait(PATIENCE).unwrap().status, Status::AckTimeout);
    queue.recover().unwrap();
    queue.put(b"again", near.at(0)).unwrap();
    assert_says(device.connect(&QueueAddress { eid: eid(7, 0), ..address }), "cannot reach");
}
