//! A raw request as C states it, and its translation.

use std::ffi::c_void;
use std::hint::black_box;

use udma::sqe::{
    Flags, Op, Opcode, Order, Payload, Reduce, Request, RequestError, Sge, Signal, Target,
};
use zerocopy::TryFromBytes;

use super::post::Post;
use crate::boundary::{array, input, member};
use crate::error::{Failed, Result};
use crate::remote::{udma_peer, udma_remote};
use crate::value::{element, operator};

/// What a request does, and the fields of udma_request that it reads beside the local side.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_opcode {
    /// A message into the next posted receive of `peer`.
    UDMA_OP_SEND = 0x00,
    /// A send with `value[0]` for the receiver's udma_message.
    UDMA_OP_SEND_IMM = 0x01,
    /// A send that makes the receiver withdraw its segment `remote`.
    UDMA_OP_SEND_INV = 0x02,
    /// A copy to `offset` in `remote`.
    UDMA_OP_WRITE = 0x03,
    /// A write that uses up a receive of `peer`, and gives it a udma_message with `value[0]`.
    UDMA_OP_WRITE_IMM = 0x04,
    /// A write, then a store of `value[0]` at `signal_offset` in `signal`.
    UDMA_OP_WRITE_NOTIFY = 0x05,
    /// A copy from `offset` in `remote`.
    UDMA_OP_READ = 0x06,
    /// Stores `value` at `offset` in `remote` if `compare` is there. The local side, of 4, 8 or 16
    /// bytes, gets the old value.
    UDMA_OP_CAS = 0x07,
    /// Adds `value[0]` at `offset` in `remote`. The local side, of 4 or 8 bytes, gets the old value.
    UDMA_OP_FAA = 0x0b,
    /// Nothing but its ordering and its completion.
    UDMA_OP_NOP = 0x11,
    /// A write, then an atomic add of `value[0]` at `signal_offset` in `signal`.
    UDMA_OP_WRITE_ATOMIC_ADD = 0x19,
}

/// The bits of a request's flags. With none, it runs in program order and has a completion.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum udma_request_flags {
    /// It may run at any time, though a later ordered request waits for it.
    UDMA_ORDER_RELAXED = 1,
    /// It may run at any time, and no later request waits for it.
    UDMA_ORDER_NONE = 2,
    /// The receiver may report it out of order.
    UDMA_NO_COMP_ORDER = 4,
    /// It does not wait for earlier reads and atomics, unless its order says so.
    UDMA_NO_FENCE = 8,
    /// Relaxed order, with neither completion order nor fence: the usual flags for throughput.
    UDMA_RELAXED = 13,
    /// It wakes a receiver that is armed with UDMA_WAKE_SOLICITED.
    UDMA_SOLICITED = 16,
    /// It has a completion only if it fails.
    UDMA_UNSIGNALLED = 32,
    /// Its `data` is copied into the ring, and so is free when the post returns.
    UDMA_INLINE = 64,
    /// A read, a write or a write with notify combines into its destination.
    UDMA_REDUCE = 128,
}

/// A range of local memory.
#[repr(C)]
pub struct udma_sge {
    /// Its first byte.
    pub data: *mut c_void,
    /// Its length, below 4 GiB.
    pub len: usize,
}

/// One raw request. Start from zeroes, and set what its opcode reads.
#[repr(C)]
pub struct udma_request<'a> {
    /// Comes back with the completion.
    pub id: u64,
    /// A udma_opcode.
    pub opcode: u32,
    /// Any udma_request_flags.
    pub flags: u32,
    /// The local side.
    pub data: *mut c_void,
    /// Its length, below 4 GiB.
    pub len: usize,
    /// A local side of several ranges, in place of `data` and `len`.
    pub sges: *const udma_sge,
    /// How many.
    pub sge_count: usize,
    /// The remote segment.
    pub remote: Option<&'a udma_remote>,
    /// The place in it. The device checks the range.
    pub offset: u64,
    /// The receiver of a message.
    pub peer: Option<&'a udma_peer>,
    /// The segment of a 64-bit signal, at the same peer as `remote`.
    pub signal: Option<&'a udma_remote>,
    /// The place in it, a multiple of 8.
    pub signal_offset: u64,
    /// The operand, low half first. Only a UDMA_OP_CAS of 16 bytes has a high half.
    pub value: [u64; 2],
    /// What UDMA_OP_CAS expects, likewise.
    pub compare: [u64; 2],
    /// With UDMA_REDUCE, a udma_type.
    pub reduce_type: u32,
    /// With UDMA_REDUCE, a udma_reduce_op.
    pub reduce_op: u32,
}

/// Room for the most SGEs that any request or receive can have.
pub(super) type SgeRoom = [Sge; Opcode::Send.max_sges()];

#[inline(always)]
fn sge(data: *mut c_void, len: usize) -> Result<Sge> {
    Ok(Sge::of(array("data", data.cast(), len)?.as_ptr())?)
}

/// Translates `count` SGEs into `room`, leaving out the empty ones.
///
/// # Safety
///
/// As for [`input`].
#[inline(always)]
pub(super) unsafe fn translate(
    opcode: Opcode,
    sges: *const udma_sge,
    count: usize,
    room: &mut SgeRoom,
) -> Result<&[Sge]> {
    // SAFETY: the caller's promise.
    let given = unsafe { input("sges", sges, count) }?.iter().filter(|sge| sge.len != 0);
    let count = given.clone().count();
    let too_many = || RequestError::TooManySges { opcode, count, max: opcode.max_sges() };
    let room = room.get_mut(..count).ok_or_else(too_many)?;
    for (place, given) in room.iter_mut().zip(given) {
        *place = sge(given.data, given.len)?;
    }
    Ok(room)
}

impl udma_request<'_> {
    #[inline(always)]
    fn has(&self, flag: udma_request_flags) -> bool {
        self.flags & flag as u32 != 0
    }

    /// Whether it has no rare flag, and one range for its local side, which `is_inline` or not.
    #[inline(always)]
    pub(super) fn is_plain(&self, is_inline: bool) -> bool {
        use udma_request_flags::{UDMA_INLINE, UDMA_ORDER_NONE};

        let telling = UDMA_ORDER_NONE as u32 | !(UDMA_INLINE as u32 - 1);
        let difference = self.flags & telling ^ if is_inline { UDMA_INLINE as u32 } else { 0 };
        difference as usize | self.sge_count == 0
    }

    /// Posts a plain request, whose own values the arguments are. Where they are constants, this is
    /// the code that Rust would get.
    ///
    /// # Safety
    ///
    /// Its pointers must be as the header says.
    #[inline(always)]
    pub(super) unsafe fn post_plain(
        &self,
        opcode: u32,
        is_inline: bool,
        len: usize,
        ring: &mut impl Post,
    ) -> Result {
        let sges = [sge(self.data, len)?];
        let payload = match is_inline {
            // SAFETY: the caller's promise.
            true => Payload::Inline(unsafe { input("data", self.data.cast(), len) }?),
            false => Payload::Sges(&sges),
        };
        let (op, target) = self.op(opcode)?;
        let flags = flags(self.flags & !(udma_request_flags::UDMA_ORDER_NONE as u32));
        // SAFETY: the caller's promise.
        unsafe { ring.post(self.id, Request::new(op, target, payload).with_flags(flags)) }
    }

    /// Any request.
    ///
    /// # Safety
    ///
    /// Its pointers must be as the header says, for `'r`.
    #[inline(always)]
    pub(super) unsafe fn parse<'r>(&self, room: &'r mut SgeRoom) -> Result<Request<'r>> {
        use udma_request_flags::{UDMA_INLINE, UDMA_ORDER_NONE, UDMA_ORDER_RELAXED, UDMA_REDUCE};

        if self.flags >= 2 * UDMA_REDUCE as u32
            || (self.has(UDMA_ORDER_NONE) && self.has(UDMA_ORDER_RELAXED))
        {
            return Err(Failed::invalid(format_args!(
                "{:#x} is not a set of udma_request_flags; use its constants, with at most one order",
                self.flags
            )));
        }
        let (op, target) = self.op(self.opcode)?;
        let payload = match (self.has(UDMA_INLINE), self.sge_count, self.len) {
            // SAFETY: the caller's promise.
            (true, 0, len) => Payload::Inline(unsafe { input("data", self.data.cast(), len) }?),
            (false, 0, len) => {
                room[0] = sge(self.data, len)?;
                Payload::Sges(&room[..1])
            }
            (false, count, 0) => {
                // SAFETY: the caller's promise.
                Payload::Sges(unsafe { translate(op.opcode(), self.sges, count, room) }?)
            }
            (_, count, _) => {
                return Err(Failed::invalid(format_args!(
                    "a request with {count} `sges` cannot have `len` or UDMA_INLINE too; give one local side"
                )));
            }
        };
        let reduce = match self.has(UDMA_REDUCE) {
            true => Some(Reduce {
                element: element(self.reduce_type)?,
                operator: operator(self.reduce_op)?,
            }),
            false => None,
        };
        Ok(Request { op, target, payload, flags: flags(self.flags), reduce })
    }

    #[inline(always)]
    fn op(&self, opcode: u32) -> Result<(Op, Target)> {
        let &Self { remote, peer, signal, value: [value, _], .. } = self;
        let wide = |[low, high]: [u64; 2]| u128::from(high) << 64 | u128::from(low);
        let peer = || -> Result<Target> {
            given!(peer);
            Ok(peer.0.target())
        };
        let far = || -> Result<(Target, u64)> {
            given!(remote);
            Ok(place(remote, self.offset))
        };
        let signal = |data: Target| -> Result<Signal> {
            given!(signal);
            let (word, addr) = place(signal, self.signal_offset);
            Ok(Signal { key: beside(data, word)?.key(), addr, value })
        };
        let opcode = member(opcode)?;
        let (target, addr) = match opcode {
            udma_opcode::UDMA_OP_NOP => (Target::default(), 0),
            udma_opcode::UDMA_OP_SEND
            | udma_opcode::UDMA_OP_SEND_IMM
            | udma_opcode::UDMA_OP_SEND_INV => (peer()?, 0),
            _ => far()?,
        };
        let op = match opcode {
            udma_opcode::UDMA_OP_SEND => Op::Send,
            udma_opcode::UDMA_OP_SEND_IMM => Op::SendImm { imm: value },
            udma_opcode::UDMA_OP_SEND_INV => {
                Op::SendInv { invalidate: beside(target, far()?.0)?.key() }
            }
            udma_opcode::UDMA_OP_WRITE => Op::Write { addr },
            udma_opcode::UDMA_OP_WRITE_IMM => {
                Op::WriteImm { addr, imm: value, receiver: beside(target, peer()?)?.key() }
            }
            udma_opcode::UDMA_OP_WRITE_NOTIFY => Op::WriteNotify { addr, notify: signal(target)? },
            udma_opcode::UDMA_OP_READ => Op::Read { addr },
            udma_opcode::UDMA_OP_CAS => {
                Op::Cas { addr, compare: wide(self.compare), swap: wide(self.value) }
            }
            udma_opcode::UDMA_OP_FAA => Op::Faa { addr, add: value },
            udma_opcode::UDMA_OP_NOP => Op::Nop,
            udma_opcode::UDMA_OP_WRITE_ATOMIC_ADD => {
                Op::WriteAtomicAdd { addr, add: signal(target)? }
            }
        };
        Ok((op, target))
    }
}

/// The bits lie as in a WQE, so that the compiler can move them all at once.
#[inline(always)]
fn flags(bits: u32) -> Flags {
    use udma_request_flags::{
        UDMA_NO_COMP_ORDER, UDMA_NO_FENCE, UDMA_ORDER_NONE, UDMA_ORDER_RELAXED, UDMA_SOLICITED,
        UDMA_UNSIGNALLED,
    };

    let order = match (bits & UDMA_ORDER_NONE as u32, bits & UDMA_ORDER_RELAXED as u32) {
        (0, 0) => Order::Strong,
        (0, _) => Order::Relaxed,
        _ => Order::None,
    };
    // Hidden, or it would negate each bit by itself.
    let negated = UDMA_NO_COMP_ORDER as u32 | UDMA_NO_FENCE as u32 | UDMA_UNSIGNALLED as u32;
    let bits = black_box(bits ^ negated);
    let is_set = |flag| bits & flag as u32 != 0;
    Flags {
        order,
        comp_order: is_set(UDMA_NO_COMP_ORDER),
        fence: is_set(UDMA_NO_FENCE),
        solicited: is_set(UDMA_SOLICITED),
        cqe: is_set(UDMA_UNSIGNALLED),
    }
}

/// An offset that wraps lands before the segment, where the device refuses it.
#[inline(always)]
fn place(remote: &udma_remote, offset: u64) -> (Target, u64) {
    (remote.segment.target(), remote.segment.addr().wrapping_add(offset))
}

/// A request has one path, so its `second` operand would be looked up at the peer of the `first`.
#[inline(always)]
fn beside(first: Target, second: Target) -> Result<Target> {
    if first.tpn() == second.tpn() {
        return Ok(second);
    }
    Err(udma::Error::TwoPeers { first: first.eid(), second: second.eid() }.into())
}
