//! Writing an image: the info, the sq, rq, scq, rcq and mem arrays, and an EID for each entry.

use zerocopy::{Immutable, IntoBytes};

use super::layout::{Arrays, CqContext, DeviceMeta, Info, MemoryInfo, WqContext};
use super::{Extent, Image, address_of, extent};
use crate::mapping::Mapping;
use crate::qp_table::TableError;
use crate::sqe::Eid;

impl Image {
    fn count(&self) -> usize {
        self.shape.kind.slots(self.shape.size) * self.shape.qp_num
    }

    /// The length of [`Self::to_bytes`].
    pub fn byte_len(&self) -> usize {
        let rings = size_of::<WqContext>() + size_of::<CqContext>();
        size_of::<Info>() + self.count() * (2 * rings + size_of::<MemoryInfo>() + size_of::<Eid>())
    }

    /// The bytes to be copied to the address `base`, which must be a multiple of 8.
    ///
    /// A region of 4 GiB or more is refused: see [`Self::saturating_lengths`].
    pub fn to_bytes(&self, base: u64) -> Result<Vec<u8>, TableError> {
        let whole = Extent::new("the image", base, self.byte_len());
        extent::check_apart(self.extents().chain([whole]))?;
        let count = self.count();
        let sq_ptr = address_of::<Info>(base, 1);
        let rq_ptr = address_of::<WqContext>(sq_ptr, count);
        let scq_ptr = address_of::<WqContext>(rq_ptr, count);
        let rcq_ptr = address_of::<CqContext>(scq_ptr, count);
        let mem_ptr = address_of::<CqContext>(rcq_ptr, count);
        let eids = address_of::<MemoryInfo>(mem_ptr, count);

        let mut out = Writer { bytes: vec![0; whole.len], base };
        let table = Arrays { sq_ptr, rq_ptr, scq_ptr, rcq_ptr, mem_ptr };
        out.set(&[base], 0, &Info { qp_num: self.shape.qp_num as u32, padding: 0, table });
        for &(index, route, ref entry) in &self.entries {
            let ((sq, cq), region) = (entry.encode(), entry.region);
            let memory = region.encode(address_of::<Eid>(eids, index));
            let memory = memory.ok_or(TableError::RegionTooLong { route, len: region.len })?;
            out.set(&[sq_ptr, rq_ptr], index, &sq);
            out.set(&[scq_ptr, rcq_ptr], index, &cq);
            out.set(&[mem_ptr], index, &memory);
            out.set(&[eids], index, &region.target.eid().0);
        }
        Ok(out.bytes)
    }

    /// The device meta for the bytes at `base`.
    pub fn meta(&self, base: u64) -> DeviceMeta {
        DeviceMeta {
            rank_id: self.shape.me as u32,
            rank_size: self.shape.size as u32,
            symmetric_size: self.shape.heap_len,
            qp_info_address: base,
            ..DeviceMeta::default()
        }
    }

    /// Fresh memory of this process that holds the device meta, and after it the image.
    pub fn to_memory(&self) -> Result<Mapping, TableError> {
        let memory = Mapping::anonymous(size_of::<DeviceMeta>() + self.byte_len())?;
        let base = address_of::<DeviceMeta>(memory.addr(), 1);
        memory.bytes().write(0, self.meta(base).as_bytes())?;
        memory.bytes().write(size_of::<DeviceMeta>(), &self.to_bytes(base)?)?;
        Ok(memory)
    }

    /// The same, with `u32::MAX` for each region's length that does not fit its field. The device
    /// meta still has the heap's whole length, which is the one that [`Self::read`] takes.
    #[must_use]
    pub fn saturating_lengths(mut self) -> Self {
        for (.., entry) in &mut self.entries {
            entry.region.len = entry.region.len.min(u32::MAX.into());
        }
        self
    }
}

struct Writer {
    bytes: Vec<u8>,
    base: u64,
}

impl Writer {
    /// Sets the `index`th element of each of `arrays`.
    fn set<T: IntoBytes + Immutable>(&mut self, arrays: &[u64], index: usize, value: &T) {
        for &array in arrays {
            let offset = (address_of::<T>(array, index) - self.base) as usize;
            self.bytes[offset..][..size_of::<T>()].copy_from_slice(value.as_bytes());
        }
    }
}
