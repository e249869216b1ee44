//! Reading an image that someone else wrote. Nothing in it is trusted.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{Arrays, CqContext, DeviceMeta, Info, MemoryInfo, WqContext};
use super::{Entry, Extent, Image, Shape, extent};
use crate::qp_table::{Kind, TableError};
use crate::sqe::Eid;

/// The address of the `index`th `T` of an array, whose extent has been checked.
pub(in crate::qp_table) fn address_of<T>(array: u64, index: usize) -> u64 {
    array + (index * size_of::<T>()) as u64
}

fn is_zero(value: &(impl IntoBytes + Immutable)) -> bool {
    value.as_bytes().iter().all(|&byte| byte == 0)
}

struct Reader<F>(F);

impl<F: FnMut(u64, &mut [u8]) -> bool> Reader<F> {
    /// The `index`th `T` of `array`.
    fn get<T: FromBytes + IntoBytes>(
        &mut self,
        array: Extent,
        index: usize,
    ) -> Result<T, TableError> {
        array.end()?;
        let mut value = T::new_zeroed();
        match self.0(address_of::<T>(array.addr, index), value.as_mut_bytes()) {
            true => Ok(value),
            false => Err(array.bad("lies outside the memory that can be read")),
        }
    }
}

impl Image {
    /// Reads and checks `bytes`, which were written for the address `meta.qp_info_address` and
    /// hold their EIDs too. An image does not say which `kind` it is.
    pub fn parse(meta: &DeviceMeta, kind: Kind, bytes: &[u8]) -> Result<Self, TableError> {
        Self::read(meta, kind, |addr, into| {
            let offset = addr.checked_sub(meta.qp_info_address);
            let found = offset.and_then(|offset| bytes.get(offset as usize..)?.get(..into.len()));
            found.map(|found| into.copy_from_slice(found)).is_some()
        })
    }

    /// Reads and checks an image whose parts may lie anywhere. `fetch` copies the bytes at an
    /// address, and returns whether it could.
    pub fn read(
        meta: &DeviceMeta,
        kind: Kind,
        fetch: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> Result<Self, TableError> {
        Self::read_with_arrays(meta, kind, fetch).map(|(image, _)| image)
    }

    pub(in crate::qp_table) fn read_with_arrays(
        meta: &DeviceMeta,
        kind: Kind,
        fetch: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> Result<(Self, Arrays), TableError> {
        let mut reader = Reader(fetch);
        let info = Extent::new("qp_info_address", meta.qp_info_address, size_of::<Info>());
        let Info { qp_num, table, .. } = reader.get(info, 0)?;
        let shape = Shape {
            kind,
            me: meta.rank_id as usize,
            size: meta.rank_size as usize,
            qp_num: qp_num as usize,
            heap_len: meta.symmetric_size,
        };
        let count = shape.entries()?;
        let sqs = Extent::new("sq_ptr", table.sq_ptr, count * size_of::<WqContext>());
        let cqs = Extent::new("scq_ptr", table.scq_ptr, count * size_of::<CqContext>());
        let regions = Extent::new("mem_ptr", table.mem_ptr, count * size_of::<MemoryInfo>());
        let mut own = vec![info, sqs, cqs, regions];

        let mut entries = Vec::new();
        for index in 0..count {
            let raw: (WqContext, CqContext, MemoryInfo) =
                (reader.get(sqs, index)?, reader.get(cqs, index)?, reader.get(regions, index)?);
            let (is_empty, route) =
                (is_zero(&raw.0) && is_zero(&raw.1) && is_zero(&raw.2), shape.route(index));
            if is_empty == route.is_some() {
                let Shape { me, size, .. } = shape;
                let (found, due) = if is_empty { ("empty", "a") } else { ("in use", "no") };
                let problem = format!(
                    "entry {index} is {found}, where rank {me}'s {kind} table for {size} ranks has {due} queue"
                );
                return Err(TableError::BadImage { problem });
            }
            let Some(route) = route else { continue };
            let place = Extent::new("mem.eid_addr", raw.2.eid_addr, size_of::<Eid>());
            let place = place.of(route).shared();
            let entry = Entry::decode(&raw, Eid(reader.get(place, 0)?), shape.heap_len)
                .and_then(|entry| entry.check().map(|()| entry))
                .map_err(|problem| TableError::BadEntry { route, problem })?;
            entries.push((index, route, entry));
            own.push(place);
        }
        let image = Self { shape, entries };
        extent::check_apart(image.extents().chain(own))?;
        Ok((image, table))
    }
}
