//! Discovery: what sysfs says of each device, which takes no permission to read.

use std::io;
use std::str::FromStr;

use strum::{Display, FromRepr, VariantNames};

use super::kernel::Kernel;
use super::name::{EidChoice, Name};
use crate::device::soft::Schedule;
use crate::error::{Doing, Error, Result};
use crate::sqe::Eid;

const CLASS: &str = "/sys/class/ubcore";

/// Why a host shows no hardware at all.
pub(super) const NO_MODULE: &str = "/sys/class/ubcore is missing, so the kernel has no UnifiedBus \
    driver; on a UB host, load the modules ubcore, uburma and udma";

/// The state of a physical port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr)]
#[strum(serialize_all = "snake_case")]
#[repr(u32)]
pub enum PortState {
    /// The driver does not say.
    Unknown,
    /// It has no link.
    Down,
    /// Its link is being brought up.
    Init,
    /// Its link is about to carry traffic.
    Armed,
    /// It carries traffic.
    Active,
    /// Its link has a passing fault.
    ActiveDefer,
}

/// One address of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EidEntry {
    /// Its place in the device's table.
    pub index: u32,
    /// The address.
    pub eid: Eid,
}

/// A device's directory.
pub(super) struct Entry {
    /// The name by which the kernel knows it.
    pub(super) node: String,
    pub(super) driver: String,
    /// In order of index, without the empty ones.
    pub(super) eids: Vec<EidEntry>,
    pub(super) ports: Vec<PortState>,
}

/// The names of the devices in order, or `None` if the kernel has no such class.
pub(super) fn devices(kernel: &dyn Kernel) -> Result<Option<Vec<String>>> {
    let mut names = match kernel.list(CLASS) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        names => names.doing("list /sys/class/ubcore")?,
    };
    names.retain(|name| !name.starts_with('.') && name != "ubcore");
    // Shorter first, so that udma2 comes before udma10.
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    Ok(Some(names))
}

/// The directory of the device that `name` means, in any letter case.
pub(super) fn find(kernel: &dyn Kernel, name: &Name) -> Result<String> {
    let listed = devices(kernel)?;
    let hardware = listed.iter().flatten().map(String::as_str);
    if let Some(found) = hardware.clone().find(|known| known.eq_ignore_ascii_case(&name.device)) {
        return Ok(found.into());
    }
    let known: Vec<_> = hardware.chain(Schedule::VARIANTS.iter().copied()).collect();
    let why = listed.as_ref().map_or(format!(" ({NO_MODULE})"), |_| String::new());
    Err(name.refuse(format!("there is no such device; use one of {}{why}", known.join(", "))))
}

impl Entry {
    pub(super) fn read(kernel: &dyn Kernel, device: &str) -> Result<Self> {
        let files = Files { kernel, device };
        let listed = kernel.list(&files.path("eids")).map_err(|cause| files.bad("eids", &cause))?;
        let mut eids = Vec::new();
        for file in listed {
            if let Some(index) = file.strip_prefix("eid").and_then(|index| index.parse().ok()) {
                eids.push(EidEntry { index, eid: files.value(&format!("eids/{file}"))? });
            }
        }
        // An entry reads as zero while it is empty, or belongs to another network namespace.
        eids.retain(|entry| entry.eid != Eid::default());
        eids.sort();
        let ports = (0..files.value::<u8>("port_count")?).map(|port| {
            let state = files.value(&format!("port{port}/state"))?;
            Ok(PortState::from_repr(state).unwrap_or(PortState::Unknown))
        });
        Ok(Self {
            ports: ports.collect::<Result<_>>()?,
            node: files.value("ubdev")?,
            driver: files.value("driver_name")?,
            eids,
        })
    }

    /// The EID that `name` selects, if the device can carry traffic.
    pub(super) fn select(&self, name: &Name) -> Result<EidEntry> {
        if self.driver != "udma" {
            let driver = &self.driver;
            return Err(name.refuse(format!("its driver is {driver:?}; use a device of \"udma\"")));
        }
        if !self.ports.is_empty() && !self.ports.contains(&PortState::Active) {
            let ports = self.ports.iter().enumerate();
            let states: Vec<_> = ports.map(|(n, state)| format!("port {n} is {state}")).collect();
            return Err(name.refuse(format!("{}; check the link", states.join(", "))));
        }
        let is_chosen = |entry: &&EidEntry| match name.eid {
            None => true,
            Some(EidChoice::Index(index)) => entry.index == index,
            Some(EidChoice::Address(eid)) => entry.eid == eid,
        };
        self.eids.iter().find(is_chosen).copied().ok_or_else(|| {
            let known = self.eids.iter().map(|entry| format!("{} ({})", entry.index, entry.eid));
            name.refuse(match known.collect::<Vec<_>>().join(", ").as_str() {
                "" => "it has no EID in this network namespace; have the fabric assign one".into(),
                known => format!("it has no such EID; use one of {known}"),
            })
        })
    }
}

struct Files<'a> {
    kernel: &'a dyn Kernel,
    device: &'a str,
}

impl Files<'_> {
    fn path(&self, file: &str) -> String {
        format!("{CLASS}/{}/{file}", self.device)
    }

    fn bad(&self, file: &str, problem: &dyn std::fmt::Display) -> Error {
        let problem = format!("cannot read {}: {problem}", self.path(file));
        Error::BadDevice { name: self.device.into(), problem }
    }

    fn value<T: FromStr>(&self, file: &str) -> Result<T> {
        let text = self.kernel.read(&self.path(file)).map_err(|cause| self.bad(file, &cause))?;
        text.trim().parse().map_err(|_| self.bad(file, &format_args!("it holds {text:?}")))
    }
}
