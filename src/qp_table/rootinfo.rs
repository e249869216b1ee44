//! The vendor's two topology files.
//!
//! The rootinfo gives each device a local id, and its named ports their addresses. The topology
//! file says which ports join which local ids. Parts that a job does not use are not looked into.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{TableError, Topology};
use crate::sqe::Eid;

/// Far above any real file, and stops a path like `/dev/zero` from filling the memory.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// An id, which may be written as a number or as a string.
#[derive(Clone, Copy)]
struct Number(u32);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = match &value {
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_u64().and_then(|number| number.try_into().ok()),
        };
        let bad = || D::Error::custom(format!("{value} is not an id from 0 to {}", u32::MAX));
        number.map(Self).ok_or_else(bad)
    }
}

#[derive(Deserialize)]
struct RootInfo {
    topo_file_path: Option<PathBuf>,
    rank_list: Vec<Rank>,
}

#[derive(Deserialize)]
struct Rank {
    device_id: Number,
    local_id: Number,
    #[serde(default)]
    level_list: Vec<Level>,
}

#[derive(Deserialize)]
struct Level {
    net_type: Option<String>,
    #[serde(default)]
    rank_addr_list: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    addr_type: Option<String>,
    #[serde(default)]
    addr: Value,
    #[serde(default)]
    ports: Vec<String>,
}

#[derive(Deserialize)]
struct Links {
    edge_list: Vec<Edge>,
}

/// An edge to a switch has only one local id.
#[derive(Deserialize)]
#[expect(clippy::struct_field_names, reason = "they are the keys of the file")]
struct Edge {
    local_a: Option<Number>,
    local_b: Option<Number>,
    #[serde(default)]
    local_a_ports: Vec<String>,
    #[serde(default)]
    local_b_ports: Vec<String>,
}

fn is_named(text: &str, name: &str) -> bool {
    text.trim().eq_ignore_ascii_case(name)
}

impl Address {
    fn eid(&self) -> Result<Eid, String> {
        let (kind, text) = (self.addr_type.as_deref().unwrap_or("EID"), self.addr.as_str());
        let text = text.map(str::trim);
        let (bits, form) = if is_named(kind, "IPV4") {
            let address = text.and_then(|text| text.parse::<Ipv4Addr>().ok());
            (address.map(|address| address.to_bits().into()), "an IPv4 address")
        } else if is_named(kind, "IPV6") {
            (text.and_then(|text| text.parse().ok()).map(Ipv6Addr::to_bits), "an IPv6 address")
        } else if is_named(kind, "EID") {
            let bytes = || Deserialize::deserialize(&self.addr).ok().map(u128::from_be_bytes);
            (text.map_or_else(bytes, hex_digits), "32 hex digits or an array of 16 bytes")
        } else {
            return Err(format!("the addr_type {kind:?}; use EID, IPV4 or IPV6"));
        };
        bits.map(Eid).ok_or_else(|| format!("the addr {}, which is not {form}", self.addr))
    }
}

/// 32 hex digits, among any other characters.
fn hex_digits(text: &str) -> Option<u128> {
    let digits =
        text.strip_prefix("0x").unwrap_or(text).replace(|c: char| !c.is_ascii_hexdigit(), "");
    u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)
}

impl Rank {
    /// The address of each port of its mesh. Of two for one port the vendor takes the later.
    fn ports(&self) -> Result<HashMap<&str, &Address>, String> {
        let is_mesh = |kind: &str| is_named(kind, "MESH") || is_named(kind, "TOPO_FILE_DESC");
        let level =
            self.level_list.iter().find(|level| level.net_type.as_deref().is_some_and(is_mesh));
        let level = level.ok_or_else(|| {
            let device = self.device_id.0;
            format!("device {device} has no level whose net_type is MESH or TOPO_FILE_DESC")
        })?;
        let named = level.rank_addr_list.iter();
        Ok(named.flat_map(|at| at.ports.iter().map(move |port| (port.trim(), at))).collect())
    }
}

impl RootInfo {
    /// The entry of each rank's device.
    fn ranks(&self, devices: Option<&[u32]>) -> Result<Vec<&Rank>, String> {
        // In reverse, so that the first entry of a device wins.
        let known: BTreeMap<_, _> =
            self.rank_list.iter().rev().map(|rank| (rank.device_id.0, rank)).collect();
        let all: Vec<_> = known.keys().copied().collect();
        if all.is_empty() {
            return Err("its rank_list is empty; list each device".into());
        }
        let mut taken = HashSet::new();
        let find = |device| match known.get(device) {
            Some(rank) if taken.insert(rank.local_id.0) => Ok(*rank),
            Some(rank) => Err(format!(
                "two ranks have local id {} (device {device}); give each a device of its own",
                rank.local_id.0
            )),
            None => Err(format!("it has no device {device}; use those of {all:?}")),
        };
        devices.unwrap_or(&all).iter().map(find).collect()
    }
}

impl Links {
    /// For two local ids, the first one's port towards the second.
    fn ports(&self) -> HashMap<(u32, u32), &str> {
        let mut ports = HashMap::new();
        for edge in &self.edge_list {
            let (Some(Number(a)), Some(Number(b))) = (edge.local_a, edge.local_b) else { continue };
            for (ends, names) in [((a, b), &edge.local_a_ports), ((b, a), &edge.local_b_ports)] {
                if let Some(name) = names.first() {
                    ports.entry(ends).or_insert(name.trim());
                }
            }
        }
        ports
    }
}

/// A file's contents, and its name for errors.
struct Parsed<T> {
    name: String,
    contents: T,
}

fn bad(name: &str, problem: impl Display) -> TableError {
    TableError::BadTopology { file: name.into(), problem: problem.to_string() }
}

impl<T: DeserializeOwned> Parsed<T> {
    fn new(name: String, text: &str) -> Result<Self, TableError> {
        match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            Ok(contents) => Ok(Self { name, contents }),
            Err(error) if error.is_data() => Err(bad(&name, error)),
            Err(error) => Err(bad(&name, format!("it is not plain JSON: {error}"))),
        }
    }

    fn read(path: &Path) -> Result<Self, TableError> {
        let (name, mut text) = (path.display().to_string(), String::new());
        let file = File::open(path).map(|file| file.take(MAX_FILE_BYTES + 1));
        match file.and_then(|mut file| file.read_to_string(&mut text)) {
            Ok(len) if len as u64 <= MAX_FILE_BYTES => Self::new(name, &text),
            Ok(_) => Err(bad(&name, format!("it is longer than {MAX_FILE_BYTES} bytes"))),
            Err(error) => Err(bad(&name, error)),
        }
    }
}

impl Topology {
    /// Reads the vendor's rootinfo file, and the topology file that it names.
    ///
    /// Rank `r` is on the device whose `device_id` is `devices[r]`. With `None` there is a rank on
    /// every device, in order of id.
    pub fn from_rootinfo(
        path: impl AsRef<Path>,
        devices: Option<&[u32]>,
    ) -> Result<Self, TableError> {
        let root = Parsed::<RootInfo>::read(path.as_ref())?;
        let named = root.contents.topo_file_path.as_ref();
        let named = named.ok_or_else(|| bad(&root.name, "it has no topo_file_path"))?;
        let folder = path.as_ref().parent().unwrap_or(Path::new(""));
        Self::join(&root, &Parsed::read(&folder.join(named))?, devices)
    }

    /// [`Self::from_rootinfo`] for the texts of the two files.
    pub fn from_json(
        rootinfo: &str,
        topology: &str,
        devices: Option<&[u32]>,
    ) -> Result<Self, TableError> {
        let root = Parsed::new("the rootinfo".into(), rootinfo)?;
        Self::join(&root, &Parsed::new("the topology file".into(), topology)?, devices)
    }

    fn join(
        root: &Parsed<RootInfo>,
        links: &Parsed<Links>,
        devices: Option<&[u32]>,
    ) -> Result<Self, TableError> {
        let in_root = |problem: String| bad(&root.name, problem);
        let (ranks, names) =
            (root.contents.ranks(devices).map_err(in_root)?, links.contents.ports());
        let (mut rows, mut owners) = (Vec::new(), HashMap::new());
        for rank in &ranks {
            let (device, near) = (rank.device_id.0, rank.local_id.0);
            let ports = rank.ports().map_err(in_root)?;
            let towards = |far: u32| {
                if far == near {
                    return Ok(Eid::default());
                }
                let name = names.get(&(near, far)).ok_or_else(|| {
                    let problem = format!("no edge gives local id {near} a port towards {far}");
                    bad(&links.name, problem + "; use devices that are all linked to each other")
                })?;
                let eid = ports.get(name).map_or(Err("no address".into()), |at| at.eid());
                let eid = eid.and_then(|eid| match *owners.entry(eid).or_insert(device) {
                    owner if owner == device => Ok(eid),
                    owner => Err(format!("the EID {eid}, which is device {owner}'s")),
                });
                eid.map_err(|what| in_root(format!("port {name:?} of device {device} has {what}")))
            };
            let row = ranks.iter().map(|far| far.local_id.0).map(towards);
            rows.push(row.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(Self::from_fn(rows.len(), |a, b| rows[a][b]))
    }
}
