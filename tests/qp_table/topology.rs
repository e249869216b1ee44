//! The vendor's topology files.

use udma::Device;
use udma::qp_table::{Directory, Relay, Route, TableError, Topology};
use udma::sqe::Eid;

use crate::cluster::Cluster;
use crate::fails_with;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/qp_table/files");
const ROOTINFO: &str = include_str!("files/rootinfo.json");
const MESH: &str = include_str!("files/mesh.json");

/// By local id.
const PORTS: [[u128; 3]; 3] = [
    [0, 0x0011_2233_4455_6677_8899_aabb_ccdd_ee01, 0x0011_2233_4455_6677_8899_aabb_ccdd_ee02],
    [0xc000_0201, 0, 0x2001_0db8 << 96 | 0x12],
    [1 << 120 | 0x20, 1 << 120 | 0x21, 0],
];

fn expected(local_ids: &[usize]) -> Topology {
    Topology::from_fn(local_ids.len(), |a, b| Eid(PORTS[local_ids[a]][local_ids[b]]))
}

fn read(name: &str, devices: Option<&[u32]>) -> Result<Topology, TableError> {
    Topology::from_rootinfo(format!("{FOLDER}/{name}"), devices)
}

#[test]
fn every_form_of_address_is_read_and_ranks_map_to_devices() {
    assert_eq!(read("rootinfo.json", None).unwrap(), expected(&[0, 1, 2]));
    assert_eq!(read("rootinfo.json", Some(&[7, 4])).unwrap(), expected(&[2, 0]));
}

#[test]
fn the_way_that_a_file_was_saved_does_not_matter() {
    let saved =
        |text: &str| format!("\u{feff}\r\n{}\r\n", text.to_lowercase().replace('\n', "\r\n"));
    let topology = Topology::from_json(&saved(ROOTINFO), &saved(MESH), None);
    assert_eq!(topology.unwrap(), expected(&[0, 1, 2]));
}

#[test]
fn traffic_uses_the_ports_of_the_files() {
    let devices = [(); 3].map(|()| Device::open("soft").unwrap());
    let cluster = Cluster::of(&devices, Some(&read("rootinfo.json", None).unwrap()));
    let mut table = cluster.table::<Relay>(0, 1);
    for (route, from, to) in
        [(Route::to(1), PORTS[0][1], PORTS[1][0]), (Route::to(1).via(2), PORTS[0][2], PORTS[1][2])]
    {
        let link = table.link(route).unwrap();
        link.pair.put(b"abc", link.heap.at(0)).unwrap();
        assert_eq!(devices[0].controls().unwrap().traffic(Eid(from), Eid(to)).bytes, 3);
    }
    let endpoints = cluster.directories[0].endpoints().to_vec();
    let small = Directory::new(&devices[0], 0, endpoints, expected(&[0, 1]));
    fails_with(small, &["has 2 ranks", "job has 3"]);
}

#[test]
fn each_fault_of_a_file_is_named() {
    for (from, to, message) in [
        ("\"rank_list\"", "\"ranks\"", "the rootinfo: missing field `rank_list`"),
        ("\"device_id\": 4,", "\"device_id\": 4", "at line 7"),
        ("\"device_id\": 4", "\"device_id\": -4", "-4 is not an id"),
        ("\"local_id\": \"1\"", "\"local_id\": \"one\"", "\"one\" is not an id"),
        ("\"local_id\": 2", "\"local_id\": 0", "two ranks have local id 0"),
        ("TOPO_FILE_DESC", "RING", "device 4 has no level whose net_type is MESH"),
        ("ddee01", "ddee1", "port \"1/0\" of device 4 has the addr"),
        ("0, 32]", "0, 256]", "not 32 hex digits or an array of 16 bytes"),
        ("0, 32]", "32]", "not 32 hex digits or an array of 16 bytes"),
        ("192.0.2.1", "192.0.2", "not an IPv4 address"),
        ("db8::12", "db8:12", "not an IPv6 address"),
        ("IPV6", "MAC", "the addr_type \"MAC\"; use EID, IPV4 or IPV6"),
        ("2001:db8::12", "100::20", "which is device 5's"),
        ("[\"0/1\"]}\n          ]", "[]}]", "port \"0/1\" of device 7 has no address"),
        ("\"edge_list\"", "\"edges\"", "the topology file: missing field `edge_list`"),
        ("\"local_b\": 2", "\"local_b\": 3", "no edge gives local id 1 a port towards 2"),
    ] {
        let [rootinfo, mesh] = [ROOTINFO, MESH].map(|text| text.replace(from, to));
        fails_with(Topology::from_json(&rootinfo, &mesh, None), &[message]);
    }
    fails_with(Topology::from_json(r#"{"rank_list": []}"#, MESH, None), &["rank_list is empty"]);
    fails_with(read("rootinfo.json", Some(&[4, 6])), &["no device 6", "[4, 5, 7]"]);
    fails_with(read("rootinfo.json", Some(&[4, 4])), &["device 4", "of its own"]);
    fails_with(read("absent.json", None), &["absent.json", "No such file"]);
    fails_with(read("mesh.json", None), &["mesh.json", "rank_list"]);
}
