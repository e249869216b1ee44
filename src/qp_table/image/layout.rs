//! The structs of a table's image, byte for byte as `shmemi_device_udma.h` has them.
//!
//! Addresses are absolute, in the address space of the driver that reads the image.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `aclshmemi_udma_qp_table_t`: five arrays, each indexed by `slot * qp_num + qp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Arrays {
    /// The send rings, as [`WqContext`]s.
    pub sq_ptr: u64,
    /// A copy of those, which no driver reads.
    pub rq_ptr: u64,
    /// The send CQs, as [`CqContext`]s.
    pub scq_ptr: u64,
    /// A copy of those, which no driver reads.
    pub rcq_ptr: u64,
    /// The remote regions, as [`MemoryInfo`]s.
    pub mem_ptr: u64,
}

/// `aclshmemi_aiv_udma_info_t`: the start of an image.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Info {
    /// The queue pairs in each slot.
    pub qp_num: u32,
    /// Zero.
    pub padding: u32,
    /// The direct table or the relay table. Nothing says which.
    pub table: Arrays,
}

/// `aclshmemi_udma_wq_ctx_t`: a send ring.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct WqContext {
    /// The id that its CQEs name.
    pub wqn: u32,
    /// Zero.
    pub padding_a: u32,
    /// Its first block.
    pub buf_addr: u64,
    /// The bytes in a block: 64.
    pub wqe_size: u32,
    /// Its blocks.
    pub depth: u32,
    /// The blocks posted.
    pub head: u32,
    /// The blocks known to be done with.
    pub tail: u32,
    /// A [`DoorbellMode`](super::DoorbellMode), or -1 for none.
    pub db_mode: i32,
    /// Zero.
    pub padding_b: u32,
    /// Its doorbell.
    pub db_addr: u64,
    /// Its service level.
    pub sl: u32,
    /// The CQEs asked for.
    pub cqe_cnt: u32,
    /// The 8 bytes in which atomics leave their result.
    pub amo_addr: u64,
}

/// `aclshmemi_udma_cq_ctx_t`: a completion ring.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CqContext {
    /// Its id.
    pub cqn: u32,
    /// Zero.
    pub padding_a: u32,
    /// Its first entry.
    pub buf_addr: u64,
    /// The bytes in an entry: 64.
    pub cqe_size: u32,
    /// Its entries.
    pub depth: u32,
    /// Nothing keeps this up to date.
    pub head: u32,
    /// The CQEs consumed.
    pub tail: u32,
    /// A [`DoorbellMode`](super::DoorbellMode), or -1 for none.
    pub db_mode: i32,
    /// Zero.
    pub padding_b: u32,
    /// Its doorbell, which takes the low 24 bits of `tail`.
    pub db_addr: u64,
}

/// `aclshmemi_ubmem_info_t`: a remote region, and the path to it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct MemoryInfo {
    /// 1 if the region has a token, or else 0.
    pub token_value_valid: u8,
    /// A [`JettyType`](crate::sqe::JettyType), in the bits under [`Self::JETTY_TYPE_MASK`].
    pub rmt_jetty_type: u8,
    /// The member of a jetty group.
    pub target_hint: u8,
    /// Zero.
    pub padding_a: u8,
    /// The transport path.
    pub tpn: u32,
    /// The region's 20-bit id.
    pub tid: u32,
    /// Its token.
    pub rmt_token_value: u32,
    /// Its length, if that fits.
    pub len: u32,
    /// Zero.
    pub padding_b: u32,
    /// Its first byte.
    pub addr: u64,
    /// The 16 bytes of the destination port's EID, reversed as a WQE has them.
    pub eid_addr: u64,
}

impl MemoryInfo {
    /// The bits of `rmt_jetty_type` that are not padding.
    pub const JETTY_TYPE_MASK: u8 = 0b11;
}

/// `aclshmemi_udma_device_meta_t`: a rank's place in its job, and where its image is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct DeviceMeta {
    /// Which of a device's metas this is. UDMA uses 0.
    pub entity_id: u32,
    /// This rank.
    pub rank_id: u32,
    /// The number of ranks.
    pub rank_size: u32,
    /// The bytes of a context that UDMA does not use.
    pub extra_context_size: u32,
    /// The length of the symmetric heap.
    pub symmetric_size: u64,
    /// The image's [`Info`].
    pub qp_info_address: u64,
    /// Zero.
    pub reserved: [u64; 12],
}

const _: () = assert!(
    size_of::<Info>() == 48
        && size_of::<WqContext>() == 64
        && size_of::<CqContext>() == 48
        && size_of::<MemoryInfo>() == 40
        && size_of::<DeviceMeta>() == 128
);
