//! The one decoder. It accepts any bytes, and ignores what a device ignores: the owner bit,
//! `bb_idx`, reserved bits and padding.

use zerocopy::{FromBytes, IntoBytes, transmute};

use super::layout::{AtomicAddWqe, Control, Header, Immediate, KeyWord, Notify, Route};
use super::{
    BLOCK_BYTES, Block, DecodeError, Eid, Element, Flags, JettyType, Key, Op, Opcode, Operator,
    Order, Payload, Reduce, Request, Sge, Signal, Target, Token,
};

impl Block {
    /// The first word of the WQE that starts with this block.
    #[inline(always)]
    pub fn control(&self) -> Control {
        self.0[0].into()
    }

    /// The opcode of the WQE that starts with this block.
    #[inline(always)]
    pub fn opcode(&self) -> Result<Opcode, DecodeError> {
        let code = self.control().opcode();
        Opcode::from_repr(code).ok_or(DecodeError::UnknownOpcode(code))
    }

    /// The number of blocks in the WQE that starts with this one. An opcode with no published
    /// layout counts as 1.
    pub fn wqe_blocks(&self) -> Result<usize, DecodeError> {
        self.wqe_blocks_as(self.opcode()?)
    }

    /// [`Self::wqe_blocks`] for a caller that has read the opcode, and is specialised for it.
    #[inline(always)]
    pub(crate) fn wqe_blocks_as(&self, opcode: Opcode) -> Result<usize, DecodeError> {
        Ok(opcode.blocks(self.payload_bytes(opcode)?))
    }

    /// The room that the SGEs or inline bytes take up.
    #[inline(always)]
    fn payload_bytes(&self, opcode: Opcode) -> Result<usize, DecodeError> {
        let within = |field, value: usize, min, max| match (min..=max).contains(&value) {
            true => Ok(value),
            false => Err(DecodeError::OutOfRange { opcode, field, value, min, max }),
        };
        let control = self.control();
        if opcode.max_sges() == 0 {
            Ok(0)
        } else if control.inline() {
            let undefined = DecodeError::Undefined { opcode, field: "the inline flag", value: 1 };
            let max = opcode.max_inline().ok_or(undefined)?;
            within("inline_len", control.inline_len().into(), 0, max)
        } else if opcode == Opcode::WriteAtomicAdd {
            Ok(0)
        } else {
            let min = usize::from(matches!(opcode, Opcode::Cas | Opcode::Faa));
            let count = Route::from(self.0[1]).sge_num().into();
            Ok(within("sge_num", count, min, opcode.max_sges())? * size_of::<Sge>())
        }
    }
}

/// A decoded WQE.
///
/// It exists because `write_atomic_add` has no SGE in its bytes for a request to borrow.
#[derive(Clone, Copy, Debug)]
pub struct Decoded<'a> {
    request: Request<'a>,
    packed_sge: Option<Sge>,
}

impl<'a> Decoded<'a> {
    /// Decodes the WQE at the start of `blocks`. Of an opcode with no published layout, only the
    /// header is read.
    pub fn new(blocks: &'a [Block]) -> Result<Self, DecodeError> {
        let first = blocks.first().ok_or(DecodeError::Truncated { needed: 1, given: 0 })?;
        Self::with_opcode(first.opcode()?, blocks)
    }

    /// The request that the WQE holds.
    #[inline(always)]
    pub fn request(&self) -> Request<'_> {
        match &self.packed_sge {
            Some(sge) => {
                Request { payload: Payload::Sges(std::slice::from_ref(sge)), ..self.request }
            }
            None => self.request,
        }
    }

    /// [`Self::new`] for a caller that has read the opcode, and is specialised for it.
    #[inline(always)]
    pub(crate) fn with_opcode(opcode: Opcode, blocks: &'a [Block]) -> Result<Self, DecodeError> {
        let truncated = |needed| DecodeError::Truncated { needed, given: blocks.len() };
        let first = blocks.first().ok_or(truncated(1))?;
        let payload_bytes = first.payload_bytes(opcode)?;
        let needed = opcode.blocks(payload_bytes);
        let wqe =
            Reader { opcode, bytes: blocks.get(..needed).ok_or(truncated(needed))?.as_bytes() };

        let mut header: Header = wqe.at(0);
        let mut packed_sge = None;
        if opcode == Opcode::WriteAtomicAdd {
            let packed: AtomicAddWqe = transmute!(*first);
            let len = u32::from(packed.route.len_high()) << 8 | u32::from(packed.route.sge_num());
            packed_sge = (!header.control.inline()).then_some(Sge::new(packed.payload, len));
            header.eid = [packed.eid.into(), 0];
            header.access = u64::from(packed.token).into();
            header.remote_addr = packed.remote_addr;
        }
        let bytes = &wqe.bytes[opcode.payload_offset()..][..payload_bytes];
        let payload = match header.control.inline() && opcode.max_inline().is_some() {
            true => Payload::Inline(bytes),
            // Blocks are aligned, and SGEs start at a multiple of 16, so the cast cannot fail.
            false => Payload::Sges(<[Sge]>::ref_from_bytes(bytes).unwrap_or_default()),
        };
        let request = Request {
            op: wqe.op(header.remote_addr)?,
            target: wqe.target(&header)?,
            payload,
            flags: wqe.flags(header.control)?,
            reduce: wqe.reduce(&header)?,
        };
        Ok(Self { request, packed_sge })
    }
}

/// The bytes of one whole WQE.
struct Reader<'a> {
    opcode: Opcode,
    bytes: &'a [u8],
}

impl Reader<'_> {
    /// The opcode fixes a WQE's least length, so each of its own fields is there.
    #[inline(always)]
    fn at<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.bytes[offset..])
            .map_or_else(|_| T::new_zeroed(), |(field, _)| field)
    }

    #[inline(always)]
    fn undefined(&self, field: &'static str, value: impl Into<u32>) -> DecodeError {
        DecodeError::Undefined { opcode: self.opcode, field, value: value.into() }
    }

    #[inline(always)]
    fn flags(&self, control: Control) -> Result<Flags, DecodeError> {
        let order = control.order();
        Ok(Flags {
            order: Order::from_repr(order).ok_or(self.undefined("order", order))?,
            comp_order: control.comp_order(),
            fence: control.fence(),
            solicited: control.solicited(),
            cqe: control.cqe(),
        })
    }

    #[inline(always)]
    fn target(&self, header: &Header) -> Result<Target, DecodeError> {
        if self.opcode == Opcode::Nop {
            return Ok(Target::default());
        }
        let Header { control, route, eid, access, .. } = *header;
        let kind = control.jetty_type();
        let jetty_type = JettyType::from_repr(kind).ok_or(self.undefined("jetty_type", kind))?;
        let token = control.token_en().then_some(Token(access.token()));
        let target = Target::new(Eid::from_words(eid), route.tpn(), route.id(), token);
        Ok(target.with_jetty_type(jetty_type).with_hint(control.hint()))
    }

    #[inline(always)]
    fn reduce(
        &self,
        Header { control, access, .. }: &Header,
    ) -> Result<Option<Reduce>, DecodeError> {
        if !control.udf() || !self.opcode.has_layout() {
            return Ok(None);
        }
        if !self.opcode.can_reduce() {
            return Err(self.undefined("the udf flag", 1_u8));
        }
        if access.udf_type() != 0 {
            return Err(self.undefined("udf_type", access.udf_type()));
        }
        let (element, operator) = (access.reduce_type(), access.reduce_op());
        Ok(Some(Reduce {
            element: Element::from_repr(element).ok_or(self.undefined("reduce type", element))?,
            operator: Operator::from_repr(operator).ok_or(self.undefined("reduce op", operator))?,
        }))
    }

    #[inline(always)]
    fn op(&self, addr: u64) -> Result<Op, DecodeError> {
        const EXTRA: usize = size_of::<Header>();
        Ok(match self.opcode {
            Opcode::Send => Op::Send,
            Opcode::SendImm => Op::SendImm { imm: addr },
            Opcode::SendInv => Op::SendInv { invalidate: KeyWord::from(addr).into() },
            Opcode::Write => Op::Write { addr },
            Opcode::WriteImm => {
                let Immediate { imm, receiver } = self.at(EXTRA);
                Op::WriteImm { addr, imm, receiver: receiver.into() }
            }
            Opcode::WriteNotify => {
                let word: Notify = self.at(EXTRA);
                let notify = Signal { key: word.key.into(), addr: word.addr, value: word.data };
                Op::WriteNotify { addr, notify }
            }
            Opcode::Read => Op::Read { addr },
            Opcode::Cas => {
                let [swap, compare] = match self.at::<Sge>(EXTRA).len {
                    4 => self.at::<[u32; 2]>(BLOCK_BYTES).map(u128::from),
                    8 => self.at::<[u64; 2]>(BLOCK_BYTES).map(u128::from),
                    16 => self.at(BLOCK_BYTES),
                    width => return Err(self.undefined("the SGE's length", width)),
                };
                Op::Cas { addr, compare, swap }
            }
            Opcode::Swap => Op::Swap { addr },
            Opcode::Store => Op::Store { addr },
            Opcode::Load => Op::Load { addr },
            Opcode::Faa => match self.at::<Sge>(EXTRA).len {
                4 => Op::Faa { addr, add: self.at::<u32>(BLOCK_BYTES).into() },
                8 => Op::Faa { addr, add: self.at(BLOCK_BYTES) },
                width => return Err(self.undefined("the SGE's length", width)),
            },
            Opcode::Nop => Op::Nop,
            Opcode::WriteAtomicAdd => {
                let AtomicAddWqe { add_key, add_addr, add, .. } = self.at(0);
                let key = Key { id: add_key.id(), token: Token(add_key.token()) };
                Op::WriteAtomicAdd { addr, add: Signal { key, addr: add_addr, value: add } }
            }
        })
    }
}
