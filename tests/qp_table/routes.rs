//! Slots, routes and links on the software device.

use udma::qp_table::{DefaultRouting, Direct, Kind, QpTable, Relay, Route, Routing, TableConfig};
use udma::{Error, Status};

use crate::cluster::Cluster;
use crate::fails_with;
use crate::support::ranks::SCHEDULES;

#[test]
fn the_feature_picks_the_default_kind() {
    let expected = if cfg!(feature = "relay") { Kind::Relay } else { Kind::Direct };
    assert_eq!(DefaultRouting::KIND, expected);
    let cluster = Cluster::new("soft", 3);
    let mut table: QpTable = cluster.table(0, 1);
    assert_eq!(table.link(Route::to(1).via(2)).is_ok(), cfg!(feature = "relay"));
}

#[test]
fn plain_traffic_takes_the_slot_whose_relay_is_this_rank() {
    let cluster = Cluster::new("soft", 4);
    let (direct, relay) = (cluster.table::<Direct>(1, 2), cluster.table::<Relay>(1, 2));
    assert_eq!(direct.entry(Route::to(3).qp(1)).unwrap(), 3 * 2 + 1);
    assert_eq!(direct.entry(Route::to(3).via(1)).unwrap(), 3 * 2);
    assert_eq!(relay.entry(Route::to(3).qp(1)).unwrap(), (3 * 4 + 1) * 2 + 1);
    assert_eq!(relay.entry(Route::to(3).via(2)).unwrap(), (3 * 4 + 2) * 2);
}

#[test]
fn queues_are_made_on_first_use_or_all_at_once() {
    let cluster = Cluster::new("soft", 4);
    let (mut direct, mut relay) = (cluster.table::<Direct>(1, 2), cluster.table::<Relay>(1, 2));
    assert_eq!(relay.links().len(), 0);
    let plain = relay.link(3).unwrap().pair.address();
    assert_eq!(relay.link(Route::to(3).via(1)).unwrap().pair.address(), plain);
    assert_eq!(relay.links().len(), 1);
    relay.connect_all().unwrap();
    direct.connect_all().unwrap();
    assert_eq!((direct.links().len(), relay.links().len()), (3 * 2, 3 * 3 * 2));
    assert_eq!(relay.link(3).unwrap().pair.address(), plain);
}

#[test]
fn routes_that_are_not_in_the_table_are_refused() {
    let cluster = Cluster::new("soft", 4);
    let mut table = cluster.table::<Relay>(1, 2);
    fails_with(table.link(4), &["PE 4", "0 to 3"]);
    fails_with(table.link(Route::to(0).via(usize::MAX)), &["relay", "0 to 3"]);
    fails_with(table.link(Route::to(0).qp(2)), &["queue pair 2", "0 to 1"]);
    fails_with(table.link(Route::to(1).via(2)), &["PE 1 is this rank"]);
    fails_with(table.link(Route::to(2).via(2)), &["PE 2 cannot relay"]);
    assert_eq!(table.links().len(), 0);
    fails_with(cluster.table::<Direct>(1, 1).link(Route::to(0).via(2)), &["direct table"]);
    for qp_num in [0, 65] {
        let config = TableConfig { qp_num, ..TableConfig::default() };
        let table = QpTable::<Direct>::new(cluster.directories[0].clone(), config);
        fails_with(table, &["qp_num", "1 to 64"]);
    }
}

#[test]
fn each_route_has_its_own_ports_and_counters() {
    for device in SCHEDULES {
        let cluster = Cluster::new(device, 4);
        let mut table = cluster.table::<Relay>(1, 1);
        for (relay, puts) in [(1, 1), (0, 2), (2, 3)] {
            let link = table.link(Route::to(3).via(relay)).unwrap();
            for _ in 0..puts {
                link.pair.put(&u64::to_le_bytes(puts), link.heap.at(8 * relay)).unwrap();
            }
        }
        assert_eq!([0, 8, 16].map(|offset| cluster.word(3, offset)), [2, 1, 3]);
        assert_eq!(cluster.requests((1, 3), (3, 1)), 1);
        assert_eq!(cluster.requests((1, 0), (3, 0)), 2);
        assert_eq!(cluster.requests((1, 2), (3, 2)), 3);
        assert_eq!(cluster.requests((1, 2), (2, 1)), 0, "a relay is not a destination");
        assert!(cluster.heaps[2].to_vec().iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_cut_link_fails_only_the_routes_that_cross_it() {
    for device in SCHEDULES {
        let cluster = Cluster::new(device, 4);
        let mut table = cluster.table::<Relay>(0, 1);
        let mut put = |relay: usize, value: u64| {
            let link = table.link(Route::to(1).via(relay)).unwrap();
            match link.pair.put(&value.to_le_bytes(), link.heap.at(8 * relay)) {
                Ok(()) => true,
                Err(Error::Failed { status: Status::AckTimeout, .. }) => {
                    link.pair.recover().unwrap();
                    false
                }
                Err(other) => panic!("{other}"),
            }
        };
        let relays = [0, 2, 3];
        assert_eq!(relays.map(|relay| put(relay, 1)), [true; 3]);
        for (value, (a, b), arrives) in [
            (2, (0, 1), [false, true, true]),
            (3, (0, 2), [true, false, true]),
            (4, (3, 1), [true, true, false]),
            (5, (2, 3), [true, true, true]),
        ] {
            cluster.set_link(a, b, false);
            assert_eq!(relays.map(|relay| put(relay, value)), arrives, "{device}: {a}-{b}");
            assert_eq!(relays.map(|relay| cluster.word(1, 8 * relay) == value), arrives);
            cluster.set_link(a, b, true);
        }
    }
}
