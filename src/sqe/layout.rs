//! The raw layouts of a WQE, bit for bit. Integers are little-endian, and unnamed bits are zero.
//!
//! [`Header`], [`Sge`] and [`Notify`] are `aclshmemi_sqe_ctx_t`, `aclshmemi_sge_ctx_t` and
//! `aclshmemi_notify_ctx_t` of the vendor's shmem library. The others follow its URMA provider.
//!
//! A field's `#[inline]` goes to its accessors, which a caller's crate would otherwise have to call.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Id, Key, RequestError, Token, Tpn};

/// The size of one slot of a send ring.
pub const BLOCK_BYTES: usize = 64;
/// The most blocks in one WQE.
pub const MAX_BLOCKS: usize = 4;

/// One slot of a send ring.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Block(pub [u64; 8]);

/// Bytes 0 to 7 of every WQE.
#[bitfield(u64)]
#[derive(PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Control {
    /// In a direct WQE, the low 16 bits of the new producer index; otherwise 0.
    #[inline]
    pub bb_idx: u16,
    /// An [`Order`](super::Order); 3 is reserved.
    #[bits(2)]
    #[inline]
    pub order: u8,
    /// The receiver reports this WQE's completion in order.
    #[inline]
    pub comp_order: bool,
    /// Waits for earlier reads and atomics.
    #[inline]
    pub fence: bool,
    /// Wakes a receiver that is armed for solicited messages.
    #[inline]
    pub solicited: bool,
    /// Asks for a CQE on success.
    #[inline]
    pub cqe: bool,
    /// The payload is in the WQE.
    #[inline]
    pub inline: bool,
    /// The reduce fields are valid.
    #[inline]
    pub udf: bool,
    #[bits(3)]
    __: u8,
    /// Always 0.
    #[inline]
    pub nf: bool,
    /// The target has a token.
    #[inline]
    pub token_en: bool,
    /// A [`JettyType`](super::JettyType); 3 is reserved.
    #[bits(2)]
    #[inline]
    pub jetty_type: u8,
    /// 1 on the ring's first lap, then alternating.
    #[inline]
    pub owner: bool,
    /// Picks a member of a jetty group.
    #[inline]
    pub hint: u8,
    /// An [`Opcode`](super::Opcode).
    #[inline]
    pub opcode: u8,
    #[bits(6)]
    __: u8,
    /// The number of inline bytes.
    #[bits(10)]
    #[inline]
    pub inline_len: u16,
}

/// Bytes 8 to 15 of every WQE.
#[bitfield(u64)]
#[derive(PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Route {
    /// The transport path.
    #[bits(24)]
    #[inline]
    pub tpn: Tpn,
    /// The number of SGEs. In `write_atomic_add`, bits 0 to 7 of the SGE's length.
    #[inline]
    pub sge_num: u8,
    /// The remote queue of a send, or the remote segment of any other operation.
    #[bits(20)]
    #[inline]
    pub id: Id,
    /// In `write_atomic_add`, bits 8 to 17 of the SGE's length; otherwise 0.
    #[bits(10)]
    #[inline]
    pub len_high: u16,
    #[bits(2)]
    __: u8,
}

/// Bytes 32 to 39 of a WQE.
#[bitfield(u64)]
#[derive(PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Access {
    /// The token that goes with [`Route::id`].
    #[inline]
    pub token: u32,
    /// 0, which selects reduce when [`Control::udf`] is set.
    #[inline]
    pub udf_type: u8,
    /// An [`Element`](super::Element).
    #[bits(4)]
    #[inline]
    pub reduce_type: u8,
    /// An [`Operator`](super::Operator).
    #[bits(4)]
    #[inline]
    pub reduce_op: u8,
    __: u16,
}

/// An id and its token, as the longer WQEs and the `send_inv` CQE hold them.
#[bitfield(u64)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct KeyWord {
    /// A segment or a queue.
    #[bits(20)]
    #[inline]
    pub id: Id,
    #[bits(12)]
    __: u16,
    /// Its token.
    #[inline]
    pub token: u32,
}

impl From<Key> for KeyWord {
    #[inline(always)]
    fn from(key: Key) -> Self {
        Self::new().with_id(key.id).with_token(key.token.0)
    }
}

impl From<KeyWord> for Key {
    #[inline(always)]
    fn from(word: KeyWord) -> Self {
        Self { id: word.id(), token: Token(word.token()) }
    }
}

/// The first 48 bytes of every WQE but `write_atomic_add`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// Flags and opcode.
    pub control: Control,
    /// Path, SGE count and remote id.
    pub route: Route,
    /// The remote EID, low word first.
    pub eid: [u64; 2],
    /// Token and reduce fields.
    pub access: Access,
    /// The remote address. `send_imm` has its immediate here, and `send_inv` a [`KeyWord`].
    pub remote_addr: u64,
}

/// A scatter/gather element: one range of local memory.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Sge {
    /// The length in bytes.
    pub len: u32,
    /// A local token id, which the encoder writes as 0 and the device ignores.
    pub token_id: u32,
    /// The address of the first byte.
    pub addr: u64,
}

impl Sge {
    /// The `len` bytes at `addr`.
    #[inline(always)]
    pub const fn new(addr: u64, len: u32) -> Self {
        Self { len, token_id: 0, addr }
    }

    /// The bytes behind a pointer, or an error if there are more than an SGE can count.
    #[inline(always)]
    pub fn of(bytes: *const [u8]) -> Result<Self, RequestError> {
        super::names::fit("SGE length", bytes.len() as u128, u32::BITS)?;
        Ok(Self::new(bytes.cast::<u8>().expose_provenance() as u64, bytes.len() as u32))
    }
}

/// Bytes 48 to 63 of `write_imm`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Immediate {
    /// The value for the receiver's completion.
    pub imm: u64,
    /// The receiving queue.
    pub receiver: KeyWord,
}

/// Bytes 48 to 79 of `write_notify`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Notify {
    /// The segment that holds `addr`.
    pub key: KeyWord,
    /// Where `data` is stored.
    pub addr: u64,
    /// The value to store.
    pub data: u64,
    /// Zero.
    pub reserved: u64,
}

/// Bytes 32 to 39 of `write_atomic_add`: the segment of the add, with a shortened token.
#[bitfield(u64)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ShortKeyWord {
    /// The segment.
    #[bits(20)]
    #[inline]
    pub id: Id,
    #[bits(12)]
    __: u16,
    /// Its token.
    #[bits(24)]
    #[inline]
    pub token: u32,
    __: u8,
}

/// The whole of `write_atomic_add`, which shortens fields to fit one block.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct AtomicAddWqe {
    /// Flags and opcode.
    pub control: Control,
    /// Path, length and the segment of the write.
    pub route: Route,
    /// The low 32 bits of the remote EID.
    pub eid: u32,
    /// The token of the write.
    pub token: u32,
    /// The remote address of the write.
    pub remote_addr: u64,
    /// The segment of the add.
    pub add_key: ShortKeyWord,
    /// The remote address of the add.
    pub add_addr: u64,
    /// The addend.
    pub add: u64,
    /// The local address, or the inline bytes.
    pub payload: u64,
}

/// Fails the build unless a struct has this size and these field offsets.
macro_rules! assert_layout {
    ($name:ty, $size:literal $(, $field:ident @ $offset:literal)*) => {
        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)*
        };
    };
}
pub(crate) use assert_layout;

assert_layout!(Block, 64);
assert_layout!(Header, 48, control @ 0, route @ 8, eid @ 16, access @ 32, remote_addr @ 40);
assert_layout!(Sge, 16, len @ 0, token_id @ 4, addr @ 8);
assert_layout!(Immediate, 16, imm @ 0, receiver @ 8);
assert_layout!(Notify, 32, key @ 0, addr @ 8, data @ 16, reserved @ 24);
assert_layout!(
    AtomicAddWqe, 64, control @ 0, route @ 8, eid @ 16, token @ 20, remote_addr @ 24,
    add_key @ 32, add_addr @ 40, add @ 48, payload @ 56
);
