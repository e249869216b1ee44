//! Which port each rank has on its link to each other rank.

use std::ffi::{OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use udma::qp_table::Topology;

use crate::boundary::{answer, end, input, string};
use crate::device::udma_eid;
use crate::error::udma_result;

/// The ports of a job's links.
pub struct udma_topology(pub(crate) Topology);

/// Reads the vendor's rootinfo file, and the topology file that it names. Rank `r` of `size` is on
/// the device whose `device_id` is `devices[r]`. If `size` is 0 there is a rank on every device, in
/// order of id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_topology_from_rootinfo(
    path: *const c_char,
    devices: *const u32,
    size: usize,
    out: Option<&mut MaybeUninit<Box<udma_topology>>>,
) -> udma_result {
    answer(out, || {
        // SAFETY: the header's contract.
        let (path, devices) = unsafe { (string("path", path)?, input("devices", devices, size)?) };
        let path = OsStr::from_bytes(path.to_bytes());
        Ok(Box::new(udma_topology(Topology::from_rootinfo(path, (size > 0).then_some(devices))?)))
    })
}

/// A topology of `size` ranks, in which `ports[a * size + b]` is the port of `a` on its link to `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_topology_from_ports(
    ports: *const udma_eid,
    size: usize,
    out: Option<&mut MaybeUninit<Box<udma_topology>>>,
) -> udma_result {
    answer(out, || {
        // SAFETY: the header's contract.
        let ports = unsafe { input("ports", ports, size.saturating_mul(size)) }?;
        Ok(Box::new(udma_topology(Topology::from_fn(size, |a, b| ports[a * size + b].into()))))
    })
}

/// Ends a topology's handle.
#[unsafe(no_mangle)]
pub extern "C" fn udma_topology_destroy(topology: Option<Box<udma_topology>>) -> udma_result {
    end(topology)
}
