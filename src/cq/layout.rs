//! The raw layout of a CQE, bit for bit: `aclshmemi_jfc_cqe_ctx_t` of the vendor's shmem library.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

use super::Status;
use crate::sqe::layout::assert_layout;
use crate::sqe::{Id, Tpn};

/// Bytes 0 to 7 of a CQE. The device makes them visible last, as they hold the owner bit.
#[bitfield(u64)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Head {
    /// Set for a receive, clear for a send.
    #[inline]
    pub receive: bool,
    /// The local id names a jetty, not a bare send or receive queue.
    #[inline]
    pub is_jetty: bool,
    /// 1 on the ring's first lap, then alternating.
    #[inline]
    pub owner: bool,
    /// A received message is in the CQE.
    #[inline]
    pub inline: bool,
    /// For a receive: 0 `send`, 1 `send_imm`, 2 `send_inv`, 3 `write_imm`.
    #[bits(3)]
    #[inline]
    pub opcode: u8,
    /// For a send: the queue's flush has ended, and this CQE belongs to no WQE.
    #[inline]
    pub flush_done: bool,
    __: u8,
    /// The second half of a [`Status`].
    #[inline]
    pub substatus: u8,
    /// The first half of a [`Status`].
    #[inline]
    pub status: u8,
    /// For a send, the low bits of the index of the WQE's last block; for a receive, its slot.
    #[inline]
    pub entry_idx: u16,
    /// Bits 0 to 15 of the local queue's id.
    #[inline]
    pub local_id_low: u16,
}

/// Bytes 8 to 15 of a CQE.
#[bitfield(u64)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Origin {
    /// Bits 16 to 19 of the local queue's id.
    #[bits(4)]
    #[inline]
    pub local_id_high: u8,
    /// The sender's queue.
    #[bits(20)]
    #[inline]
    pub remote_id: Id,
    __: u8,
    /// The transport path.
    #[bits(24)]
    #[inline]
    pub tpn: Tpn,
    __: u8,
}

/// One slot of a completion ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed(4))]
pub struct Cqe {
    /// Kind, status and position.
    pub head: Head,
    /// Queues and path.
    pub origin: Origin,
    /// The number of bytes transferred.
    pub byte_count: u32,
    /// For a send, the constant that the queue was created with.
    pub user_data: u64,
    /// The remote EID, low word first.
    pub remote_eid: [u64; 2],
    /// An immediate or a key in the first 8 bytes, if the opcode has one; then any inline message.
    pub data: [u8; 20],
}

impl Cqe {
    /// The words in which it is copied.
    ///
    /// This and [`Self::from_words`] go by halves, since some fields straddle two words. A CQE would
    /// otherwise pass through the stack, where loads that straddle two stores stall.
    #[inline(always)]
    #[expect(clippy::many_single_char_names, reason = "a loop would keep the CQE in memory")]
    pub(crate) fn to_words(self) -> [u64; 8] {
        let [a, b, c, d, e, f, g, h]: [[u32; 2]; 8] = transmute!(self);
        let join = |[low, high]: [u32; 2]| u64::from(high) << 32 | u64::from(low);
        [join(a), join(b), join(c), join(d), join(e), join(f), join(g), join(h)]
    }

    #[inline(always)]
    #[expect(clippy::many_single_char_names, reason = "as above")]
    pub(crate) fn from_words([a, b, c, d, e, f, g, h]: [u64; 8]) -> Self {
        let split = |word: u64| [word as u32, (word >> 32) as u32];
        transmute!([split(a), split(b), split(c), split(d), split(e), split(f), split(g), split(h)])
    }

    /// How the request ended.
    #[inline(always)]
    pub fn status(&self) -> Status {
        let head = self.head;
        Status::from_codes(head.status(), head.substatus())
    }

    #[inline(always)]
    pub(crate) fn set_status(&mut self, status: Status) {
        let (code, subcode) = status.codes();
        self.head = { self.head }.with_status(code).with_substatus(subcode);
    }

    #[inline(always)]
    pub(crate) fn set_local_id(&mut self, id: Id) {
        self.head = { self.head }.with_local_id_low(id.get() as u16);
        self.origin = { self.origin }.with_local_id_high((id.get() >> 16) as u8);
    }

    /// The queue that this CQE is for.
    #[inline(always)]
    pub fn local_id(&self) -> Id {
        let (head, origin) = (self.head, self.origin);
        Id::from_bits(u32::from(origin.local_id_high()) << 16 | u32::from(head.local_id_low()))
    }
}

assert_layout!(
    Cqe, 64, head @ 0, origin @ 8, byte_count @ 16, user_data @ 20, remote_eid @ 28, data @ 44
);
const _: () = assert!(align_of::<Cqe>() == 4);
