//! Giving queues up, and taking them back through their image.
#![allow(unsafe_code)]

use std::thread;
use std::time::Duration;

use udma::device::soft;
use udma::provider::Mapping;
use udma::qp_table::image::layout::DeviceMeta;
use udma::qp_table::{AttachConfig, Attached, Direct, Kind, Relay, Route, TableError};
use udma::{Device, Work};

use crate::cluster::{Cluster, HEAP_LEN};
use crate::fails_with;
use crate::support::plain::Memory;
use crate::support::ranks::SCHEDULES;

/// Attaches to what `Image::to_memory` made.
pub fn attach(memory: &Mapping, kind: Kind, config: &AttachConfig) -> Result<Attached, TableError> {
    let meta: DeviceMeta = Memory(memory.clone()).read(0);
    // SAFETY: each test keeps its queues and its image for longer, and is their only driver.
    unsafe { Attached::new(&meta, kind, config) }
}

pub fn on(device: &Device) -> AttachConfig {
    AttachConfig { device: Some(device.clone()), ..AttachConfig::default() }
}

/// Ranks whose rings are about to wrap their 32-bit counters.
pub fn near_wrap(device: &str, size: usize) -> Cluster {
    let mut config: soft::Config = device.parse().unwrap();
    config.first_index = u32::MAX - 20;
    Cluster::of(&(0..size).map(|_| Device::soft(config.clone()).unwrap()).collect::<Vec<_>>(), None)
}

#[test]
fn an_exported_table_has_every_route_and_a_cell_for_each_pe() {
    let cluster = Cluster::new("soft", 4);
    let exported = cluster.table::<Relay>(1, 2).export().unwrap();
    assert_eq!(exported.heap(), cluster.heaps[1].descriptor());
    let image = exported.image();
    assert_eq!((image.entries().len(), image.shape().heap_len), (3 * 3 * 2, HEAP_LEN as u64));
    for (route, entry) in image.entries() {
        let (heap, target) = (cluster.heaps[route.pe].descriptor(), entry.region.target);
        assert_eq!((entry.region.addr, entry.region.len), (heap.addr, heap.len));
        assert_eq!(target.key(), heap.key());
        let far = route.relay.unwrap_or(1);
        assert_eq!(target.eid(), cluster.directories[1].port(route.pe, far).unwrap());
        assert_eq!((entry.send.depth.get(), entry.completions.depth.get()), (64, 64));
        for (other, theirs) in image.entries() {
            assert_eq!(theirs.result_cell == entry.result_cell, other.pe == route.pe);
        }
        let cell = std::ptr::with_exposed_provenance::<u64>(entry.result_cell as usize);
        // SAFETY: the cell lives as long as `exported`, and nothing has been posted.
        assert_eq!(unsafe { cell.read() }, 0);
    }
}

#[test]
fn a_table_with_work_outstanding_comes_back() {
    let cluster = Cluster::new("soft", 2);
    let mut table = cluster.table::<Direct>(0, 1);
    let link = table.link(1).unwrap();
    link.pair.post(Work::put(b"12345678", link.heap.at(0)).id(7)).unwrap();
    let rejected = table.export().unwrap_err();
    assert!(matches!(rejected.error, TableError::Busy { route: Route { pe: 1, .. } }));

    let mut table = rejected.returned;
    assert_eq!(table.link(1).unwrap().pair.wait(Duration::from_secs(30)).unwrap().id, 7);
    let exported = table.export().unwrap();
    let entry = exported.image().entry(1).unwrap();
    let counters = [entry.send.head, entry.send.tail, entry.cqes_requested, entry.completions.tail];
    assert_eq!(counters.map(|counter| counter.0), [1; 4]);

    let memory = exported.image().to_memory().unwrap();
    let mut attached = attach(&memory, Kind::Direct, &AttachConfig::default()).unwrap();
    let link = attached.link(1).unwrap();
    assert_eq!(link.pair.fetch_add(link.heap.at(0), 1_u64).unwrap().to_le_bytes(), *b"12345678");
}

#[test]
fn attached_queues_are_ordinary_ones_and_can_be_attached_again() {
    for device in SCHEDULES {
        let cluster = near_wrap(device, 3);
        let exported = cluster.table::<Relay>(0, 1).export().unwrap();
        let memory = exported.image().to_memory().unwrap();
        for round in 0..3_u64 {
            let mut attached = attach(&memory, Kind::Relay, &on(cluster.device(0))).unwrap();
            let link = attached.link(Route::to(1).via(2)).unwrap();
            let data: Vec<_> = (0..5000).map(|at| (at + round) as u8).collect();
            let mut back = vec![0; data.len()];
            link.pair.put(&data, link.heap.at(64)).unwrap();
            link.pair.get(&mut back, link.heap.at(64)).unwrap();
            assert_eq!(back, data);
            assert_eq!(link.pair.compare_swap(link.heap.at(0), round, round + 1).unwrap(), round);
            fails_with(link.pair.put(b"xx", link.heap.at(HEAP_LEN - 1)), &["outside a segment"]);
            // Detaching must wait for these too.
            for _ in 0..40 {
                let work = Work::put(&data[..8], link.heap.at(8)).unsignalled();
                link.pair.post(work).unwrap();
            }
            fails_with(attached.link(0), &["this rank"]);
            attached.detach().unwrap();
            assert_eq!(cluster.word(1, 8).to_le_bytes(), data[..8]);
        }
        assert_eq!(cluster.requests((0, 2), (1, 2)), 3 * 43);
        assert_eq!(cluster.requests((0, 1), (1, 0)), 0);
    }
}

#[test]
fn threads_that_share_a_result_cell_get_their_own_results() {
    let cluster = Cluster::new("soft:async", 2);
    let exported = cluster.table::<Direct>(0, 3).export().unwrap();
    let memory = exported.image().to_memory().unwrap();
    let links = attach(&memory, Kind::Direct, &AttachConfig::default()).unwrap().into_links();
    thread::scope(|scope| {
        for mut link in links {
            scope.spawn(move || {
                let (at, step) = (link.heap.at(8 * link.route.qp), 1 + link.route.qp as u64);
                for count in 0..100 {
                    assert_eq!(link.pair.fetch_add(at, step).unwrap(), count * step);
                }
            });
        }
    });
}

#[test]
fn a_failure_is_reported_by_its_call_or_else_by_detach() {
    let cluster = Cluster::new("soft:async", 3);
    let exported = cluster.table::<Direct>(0, 1).export().unwrap();
    let memory = exported.image().to_memory().unwrap();
    let mut attached = attach(&memory, Kind::Direct, &AttachConfig::default()).unwrap();
    cluster.set_link(0, 1, false);
    cluster.set_link(0, 2, false);
    let link = attached.link(1).unwrap();
    link.pair.post(Work::put(b"lost", link.heap.at(0))).unwrap();
    let link = attached.link(2).unwrap();
    fails_with(link.pair.get(&mut [0; 4], link.heap.at(0)), &["without a device"]);
    fails_with(link.pair.put(b"lost", link.heap.at(0)), &["ack_timeout"]);
    fails_with(link.pair.recover(), &["attached from an image"]);
    fails_with(attached.detach(), &["PE 1", "write failed with ack_timeout"]);
}
