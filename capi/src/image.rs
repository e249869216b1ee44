//! Table images: giving queues to another driver, and taking over another's.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Duration;

use udma::qp_table::image::Shape;
use udma::qp_table::image::layout::DeviceMeta;
use udma::qp_table::{
    AttachConfig, Attached, AttachedLink, DefaultRouting, Exported, Image, Kind, Route, Routing,
};
use zerocopy::{FromBytes, IntoBytes, TryFromBytes, transmute};

use crate::boundary::{answer, call, end, input, member, output};
use crate::device::udma_device;
use crate::error::{Failed, Result, udma_result};
use crate::queue::udma_queue;
use crate::remote::udma_remote;
use crate::rma::route::{udma_route, unpack};
use crate::rma::udma_rma;

/// How a table's slots are numbered. An image does not say which kind it is.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_table_kind {
    /// A slot for each PE.
    UDMA_TABLE_DIRECT,
    /// A slot for each PE and relay.
    UDMA_TABLE_RELAY,
}

fn table_kind(code: u32) -> Result<Kind> {
    Ok(match member(code)? {
        udma_table_kind::UDMA_TABLE_DIRECT => Kind::Direct,
        udma_table_kind::UDMA_TABLE_RELAY => Kind::Relay,
    })
}

/// A rank's place in its job, and where its image is: the vendor's aclshmemi_udma_device_meta_t.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct udma_device_meta {
    /// Zero.
    pub entity_id: u32,
    /// This rank.
    pub rank_id: u32,
    /// The number of ranks.
    pub rank_size: u32,
    /// Zero.
    pub extra_context_size: u32,
    /// The length of the symmetric heap.
    pub symmetric_size: u64,
    /// The address of the image.
    pub qp_info_address: u64,
    /// Zero.
    pub reserved: [u64; 12],
}

impl From<&udma_device_meta> for DeviceMeta {
    fn from(meta: &udma_device_meta) -> Self {
        transmute!(*meta)
    }
}

/// A table of queues that another driver posts to and polls.
pub struct udma_exported(Exported);

/// What the driver of an exported table must know beside its image.
#[repr(C)]
pub struct udma_exported_info {
    /// The length of the image.
    pub image_len: usize,
    /// The address of this rank's heap. What lies at an offset from it lies at the same offset in
    /// the region of each entry.
    pub heap: u64,
}

/// The queues of another driver's image.
pub struct udma_attached {
    shape: Shape,
    /// Those that the caller has not taken.
    links: HashMap<Route, AttachedLink>,
}

/// The kind of this library's own tables: UDMA_TABLE_RELAY if it was built with the `relay` feature.
#[unsafe(no_mangle)]
pub extern "C" fn udma_own_table_kind() -> udma_table_kind {
    match DefaultRouting::KIND {
        Kind::Direct => udma_table_kind::UDMA_TABLE_DIRECT,
        Kind::Relay => udma_table_kind::UDMA_TABLE_RELAY,
    }
}

/// Makes a new table of queues to the other ranks' heaps, for another driver to use. It keeps this
/// rank's heap alive. No fence, quiet or barrier knows of its work.
#[unsafe(no_mangle)]
pub extern "C" fn udma_export(
    rma: Option<&udma_rma>,
    out: Option<&mut MaybeUninit<Box<udma_exported>>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        Ok(Box::new(udma_exported(rma.export()?)))
    })
}

/// Describes an exported table.
#[unsafe(no_mangle)]
pub extern "C" fn udma_exported_query(
    exported: Option<&udma_exported>,
    out: Option<&mut MaybeUninit<udma_exported_info>>,
) -> udma_result {
    answer(out, || {
        given!(exported);
        let (image, heap) = (exported.0.image(), exported.0.heap());
        Ok(udma_exported_info { image_len: image.byte_len(), heap: heap.addr })
    })
}

/// Writes a table's image into the `len` bytes of `image`, as it must be to be used at the address
/// `base`, a multiple of 8, and gives its meta. Only one copy may be used, since a driver keeps its
/// counters there. A heap of 4 GiB or more does not fit an entry's length, and is refused unless
/// that is to `saturate`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_exported_write(
    exported: Option<&udma_exported>,
    image: *mut c_void,
    len: usize,
    base: u64,
    saturate: bool,
    out: Option<&mut MaybeUninit<udma_device_meta>>,
) -> udma_result {
    answer(out, || {
        given!(exported);
        let table = exported.0.image().clone();
        let bytes = if saturate { table.saturating_lengths() } else { table }.to_bytes(base)?;
        // SAFETY: the header's contract.
        let room = unsafe { output("image", image.cast(), len) }?.get_mut(..bytes.len());
        let short = || {
            let message = format_args!(
                "the image needs {} bytes, not {len}; give it its `image_len`",
                bytes.len()
            );
            Failed::new(udma_result::UDMA_ERR_RANGE, message)
        };
        room.ok_or_else(short)?.copy_from_slice(&bytes);
        Ok(transmute!(exported.0.image().meta(base)))
    })
}

/// Ends an exported table and destroys its queues, so their driver must have finished.
#[unsafe(no_mangle)]
pub extern "C" fn udma_exported_destroy(exported: Option<Box<udma_exported>>) -> udma_result {
    end(exported)
}

/// Checks a copy of an image of a udma_table_kind, which was written for the address in `meta`. It
/// touches none of the addresses in it, so they may be another processor's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_image_check(
    meta: Option<&udma_device_meta>,
    kind: u32,
    image: *const c_void,
    len: usize,
) -> udma_result {
    call(|| {
        given!(meta);
        // SAFETY: the header's contract.
        let bytes = unsafe { input("image", image.cast(), len) }?;
        Ok(Image::parse(&meta.into(), table_kind(kind)?, bytes).map(drop)?)
    })
}

/// Checks the image of a udma_table_kind that `meta` points to, takes its queues over, and waits for
/// any work that its driver left. `device`, which may be null, is the one that they are on, and
/// gives their limits. `timeout_ns` is for any one request.
///
/// The image must describe real queues. Until `out` and each queue taken from it have ended, it and
/// the memory that it names must stay mapped, and no other driver may use them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_attach(
    meta: Option<&udma_device_meta>,
    kind: u32,
    device: Option<&udma_device>,
    timeout_ns: u64,
    out: Option<&mut MaybeUninit<Box<udma_attached>>>,
) -> udma_result {
    answer(out, || {
        given!(meta);
        let device = device.map(|device| device.inner.clone());
        let config = AttachConfig { device, timeout: Duration::from_nanos(timeout_ns) };
        // SAFETY: the caller's promise.
        let attached = unsafe { Attached::new(&meta.into(), table_kind(kind)?, &config) }?;
        let shape = attached.shape();
        let links = attached.into_links().into_iter().map(|link| (link.route, link)).collect();
        Ok(Box::new(udma_attached { shape, links }))
    })
}

/// Takes a route's queue, and the PE's heap over that route, as handles of the caller's.
///
/// The queue receives nothing and cannot be flushed. Destroying it waits for its work and writes its
/// counters back to the image, but does not end a request that outlasts the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn udma_attached_take(
    attached: Option<&mut udma_attached>,
    route: udma_route,
    queue: Option<&mut MaybeUninit<Box<udma_queue>>>,
    heap: Option<&mut MaybeUninit<Box<udma_remote>>>,
) -> udma_result {
    call(|| {
        given!(attached, queue, heap);
        let (Shape { kind, me, size, qp_num, .. }, mut route) = (attached.shape, unpack(route));
        route.entry(kind, me, size, qp_num).and_then(|_| route.check_live(me))?;
        route.relay.take_if(|relay| *relay == me);
        let link = attached.links.remove(&route).ok_or_else(|| {
            Failed::invalid(format_args!("the queue to {route} is taken; keep its first handle"))
        })?;
        queue.write(Box::new(udma_queue(link.pair)));
        heap.write(Box::new(udma_remote { segment: link.heap, _peer: None }));
        Ok(())
    })
}

/// Ends the handle, and gives the queues that were not taken back to the image's driver.
#[unsafe(no_mangle)]
pub extern "C" fn udma_detach(attached: Option<Box<udma_attached>>) -> udma_result {
    end(attached)
}
