//! The one encoder: a checked request becomes a run of 16-byte units.
//!
//! Every unit of every block is written whole, so nothing survives from a ring's earlier lap. No
//! unit straddles a block, so a ring wraps by masking the block's number.

use zerocopy::{IntoBytes, transmute};

use super::layout::{
    AtomicAddWqe, Control, Header, Immediate, KeyWord, Notify, Route, ShortKeyWord,
};
use super::{
    Block, Checked, Counter, Limits, MAX_BLOCKS, Op, Payload, Position, Request, RequestError,
    Signal, Target,
};

pub(crate) type Unit = [u64; 2];

const UNIT_BYTES: usize = size_of::<Unit>();
const BLOCK_UNITS: usize = size_of::<Block>() / UNIT_BYTES;

/// An encoded WQE, outside any ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wqe {
    blocks: [Block; MAX_BLOCKS],
    len: usize,
    doorbell: Counter,
}

impl Wqe {
    /// Its blocks, in WQE order.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks[..self.len]
    }

    /// The same blocks as bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.blocks().as_bytes()
    }

    /// The producer index after it, which is the value for the doorbell.
    pub fn doorbell(&self) -> Counter {
        self.doorbell
    }
}

impl Request<'_> {
    /// The WQE that posting this request at `position` writes, with no device's limits applied.
    pub fn encode(&self, position: Position) -> Result<Wqe, RequestError> {
        let checked = self.check(&Limits::FORMAT)?;
        let mut blocks = [Block::default(); MAX_BLOCKS];
        let stamp = Control::new().with_owner(position.depth.owner(position.pi));
        checked.emit(stamp, &mut blocks);
        Ok(Wqe { blocks, len: checked.blocks as usize, doorbell: position.pi + checked.blocks })
    }
}

/// Where the blocks of a WQE go.
pub(crate) trait Sink {
    /// Sets one of the units of a block.
    fn unit(&mut self, block: usize, unit: usize, value: Unit);

    /// Copies `bytes` to `offset` in the WQE.
    fn bytes(&mut self, offset: usize, bytes: &[u8]);
}

impl Sink for &mut [Block; MAX_BLOCKS] {
    fn unit(&mut self, block: usize, unit: usize, value: Unit) {
        self[block].0.as_chunks_mut().0[unit] = value;
    }

    fn bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.as_mut_bytes()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Numbers units as they are written.
struct Writer<S> {
    sink: S,
    written: usize,
}

impl<S: Sink> Writer<S> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, units: [Unit; N]) {
        for unit in units {
            self.sink.unit(self.written / BLOCK_UNITS, self.written % BLOCK_UNITS, unit);
            self.written += 1;
        }
    }

    /// Ends a WQE of `blocks` with inline bytes.
    #[inline(always)]
    fn end_with(mut self, bytes: &[u8], blocks: usize) {
        if bytes.len() <= UNIT_BYTES {
            if !bytes.is_empty() {
                self.put([[padded_word(bytes), bytes.get(8..).map_or(0, padded_word)]]);
            }
            return self.pad();
        }
        // The padding goes first, in whole units, and one copy then covers what it must.
        let last = blocks - 1;
        for unit in 0..BLOCK_UNITS {
            if last * BLOCK_UNITS + unit > self.written {
                self.sink.unit(last, unit, [0; 2]);
            }
        }
        self.sink.bytes(self.written * UNIT_BYTES, bytes);
    }

    /// Zeroes the rest of the last block. Three tests, which fold away where a loop would not.
    #[inline(always)]
    fn pad(&mut self) {
        for unit in 1..BLOCK_UNITS {
            if self.written % BLOCK_UNITS == unit {
                self.put([[0; 2]]);
            }
        }
    }
}

/// Up to the first 8 of `bytes`, zero-extended, by overlapping loads instead of a call to `memcpy`.
#[inline(always)]
fn padded_word(bytes: &[u8]) -> u64 {
    if let Some(word) = bytes.first_chunk() {
        u64::from_le_bytes(*word)
    } else if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [low, high] = [*low, *high].map(|half| u64::from(u32::from_le_bytes(half)));
        low | high << (8 * (bytes.len() - 4))
    } else if let Some(last) = bytes.len().checked_sub(1) {
        let in_place = |index: usize| u64::from(bytes[index]) << (8 * index);
        in_place(0) | in_place(last / 2) | in_place(last)
    } else {
        0
    }
}

/// The first unit of a WQE in one register. Fields that do not overlap are joined in it with `|`.
#[inline(always)]
fn pair(control: Control, route: Route) -> wide::u64x2 {
    [control.into(), route.into()].into()
}

impl Checked<'_> {
    /// Gives `sink` the whole WQE.
    ///
    /// `stamp` holds the header bits that the ring decides: the owner bit, and any forced CQE.
    #[inline(always)]
    pub(crate) fn emit(&self, stamp: Control, sink: impl Sink) {
        let mut out = Writer { sink, written: 0 };
        let request = &self.request;
        let header = self.header(stamp);
        match request.op {
            Op::WriteAtomicAdd { add, .. } => {
                return out.put::<4>(transmute!(self.atomic_add(&header, &add)));
            }
            Op::WriteImm { imm, receiver, .. } => {
                out.put::<3>(transmute!(header));
                out.put::<1>(transmute!(Immediate { imm, receiver: receiver.into() }));
            }
            Op::WriteNotify { notify: Signal { key, addr, value }, .. } => {
                out.put::<3>(transmute!(header));
                out.put::<2>(transmute!(Notify {
                    key: key.into(),
                    addr,
                    data: value,
                    reserved: 0
                }));
            }
            _ => out.put::<3>(transmute!(header)),
        }
        if let Payload::Inline(bytes) = request.payload {
            return out.end_with(bytes, self.blocks as usize);
        }
        for sge in request.sges() {
            if sge.len != 0 || request.has_fixed_length() {
                out.put([[sge.len.into(), if sge.len == 0 { 0 } else { sge.addr }]]);
            }
        }
        match (request.op, self.len) {
            (Op::Faa { add, .. }, _) => out.put([[add, 0]]),
            (Op::Cas { compare, swap, .. }, 16) => out.put::<2>(transmute!([swap, compare])),
            (Op::Cas { compare, swap, .. }, width) => {
                out.put::<1>(transmute!(swap | compare << (8 * width)));
            }
            _ => {}
        }
        out.pad();
    }

    #[inline(always)]
    fn header(&self, stamp: Control) -> Header {
        let Request { op, target, payload, flags, reduce } = self.request;
        let target = if matches!(op, Op::Nop) { Target::default() } else { target };
        let mut control = Control::new()
            .with_order(flags.order as u8)
            .with_comp_order(flags.comp_order)
            .with_fence(flags.fence)
            .with_solicited(flags.solicited)
            .with_cqe(flags.cqe)
            .with_udf(reduce.is_some())
            .with_opcode(op.opcode() as u8);
        if let Payload::Inline(bytes) = payload {
            control = control.with_inline(true).with_inline_len(bytes.len() as u16);
        }
        let mut access = target.access;
        if let Some(reduce) = reduce {
            access.set_reduce_type(reduce.element as u8);
            access.set_reduce_op(reduce.operator as u8);
        }
        let route = Route::new().with_sge_num(self.sges as u8);
        let [control, route] =
            (pair(target.control, target.route) | pair(control, route) | pair(stamp, Route::new()))
                .to_array();
        Header {
            control: control.into(),
            route: route.into(),
            eid: target.eid,
            access,
            remote_addr: match op {
                Op::SendImm { imm } => imm,
                Op::SendInv { invalidate } => KeyWord::from(invalidate).into_bits(),
                _ => op.remote_addr().unwrap_or(0),
            },
        }
    }

    #[inline(always)]
    fn atomic_add(&self, header: &Header, add: &Signal) -> AtomicAddWqe {
        let (len, payload) = match self.request.payload {
            Payload::Inline(bytes) => (0, padded_word(bytes)),
            Payload::Sges(list) => {
                let source = list.iter().find(|sge| sge.len != 0).or(list.first());
                (self.len, source.map_or(0, |sge| sge.addr))
            }
        };
        AtomicAddWqe {
            control: header.control,
            route: header.route.with_sge_num(len as u8).with_len_high((len >> 8) as u16),
            eid: header.eid[0] as u32,
            token: header.access.token(),
            remote_addr: header.remote_addr,
            add_key: ShortKeyWord::new().with_id(add.key.id).with_token(add.key.token.0),
            add_addr: add.addr,
            add: add.value,
            payload,
        }
    }
}
