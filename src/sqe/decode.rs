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
        Ok(self.outline(self.opcode()?)?.blocks())
    }

    /// The outline of the WQE that starts with this block, whose opcode has been read.
    #[inline(always)]
    pub(crate) fn outline(&self, opcode: Opcode) -> Result<Outline, DecodeError> {
        let within = |field, value: usize, min, max| match (min..=max).contains(&value) {
            true => Ok(value),
            false => Err(DecodeError::OutOfRange { opcode, field, value, min, max }),
        };
        let control = self.control();
        let inline = control.inline() && opcode.max_sges() != 0;
        let payload_bytes = if inline {
            let undefined = DecodeError::Undefined { opcode, field: "the inline flag", value: 1 };
            within(
                "inline_len",
                control.inline_len().into(),
                0,
                opcode.max_inline().ok_or(undefined)?,
            )?
        } else if opcode.max_sges() == 0 || opcode == Opcode::WriteAtomicAdd {
            0
        } else {
            let min = usize::from(matches!(opcode, Opcode::Cas | Opcode::Faa));
            let count = Route::from(self.0[1]).sge_num().into();
            within("sge_num", count, min, opcode.max_sges())? * size_of::<Sge>()
        };
        Ok(Outline { opcode, inline, reduces: control.udf() && opcode.has_layout(), payload_bytes })
    }
}

/// What decides how the rest of a WQE is read. A caller that knows it at compile time gets a decoder
/// that is specialised for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    pub(crate) opcode: Opcode,
    pub(crate) inline: bool,
    pub(crate) reduces: bool,
    /// The room that the SGEs or inline bytes take up.
    pub(crate) payload_bytes: usize,
}

impl Outline {
    #[inline(always)]
    pub(crate) const fn blocks(self) -> usize {
        self.opcode.blocks(self.payload_bytes)
    }
}

/// The bytes of one valid WQE.
#[derive(Clone, Copy, Debug)]
pub struct Decoded<'a> {
    outline: Outline,
    bytes: &'a [u8],
    /// The SGE of `write_atomic_add`, which has none in its bytes for a request to borrow.
    packed_sge: [Sge; 1],
}

impl<'a> Decoded<'a> {
    /// Checks the WQE at the start of `blocks`. Of an opcode with no published layout, only the
    /// header is read.
    pub fn new(blocks: &'a [Block]) -> Result<Self, DecodeError> {
        let first = blocks.first().ok_or(DecodeError::Truncated { needed: 1, given: 0 })?;
        Self::with_outline(first.outline(first.opcode()?)?, blocks)
    }

    /// [`Self::new`] for a caller that has read the outline.
    #[inline(always)]
    pub(crate) fn with_outline(outline: Outline, blocks: &'a [Block]) -> Result<Self, DecodeError> {
        let needed = outline.blocks();
        let Some(whole @ [first, ..]) = blocks.get(..needed) else {
            return Err(DecodeError::Truncated { needed, given: blocks.len() });
        };
        let AtomicAddWqe { route, payload, .. } = transmute!(*first);
        let packed_sge =
            [Sge::new(payload, u32::from(route.len_high()) << 8 | u32::from(route.sge_num()))];
        let wqe = Self { outline, bytes: whole.as_bytes(), packed_sge };
        wqe.check_codes()?;
        Ok(wqe)
    }

    /// Checks the fields that have values with no meaning.
    #[inline(always)]
    fn check_codes(&self) -> Result<(), DecodeError> {
        let opcode = self.outline.opcode;
        let defined = |is_defined, field, value: u32| match is_defined {
            true => Ok(()),
            false => Err(DecodeError::Undefined { opcode, field, value }),
        };
        let Header { control, access, .. } = self.at(0);
        if matches!(opcode, Opcode::Cas | Opcode::Faa) {
            let width = self.width();
            defined(
                matches!((width, opcode), (4 | 8, _) | (16, Opcode::Cas)),
                "the SGE's length",
                width,
            )?;
        }
        let (kind, order) = (control.jetty_type(), control.order());
        defined(
            opcode == Opcode::Nop || JettyType::from_repr(kind).is_some(),
            "jetty_type",
            kind.into(),
        )?;
        defined(Order::from_repr(order).is_some(), "order", order.into())?;
        if self.outline.reduces {
            let (element, operator) = (access.reduce_type(), access.reduce_op());
            defined(opcode.can_reduce(), "the udf flag", 1)?;
            defined(access.udf_type() == 0, "udf_type", access.udf_type().into())?;
            defined(Element::from_repr(element).is_some(), "reduce type", element.into())?;
            defined(Operator::from_repr(operator).is_some(), "reduce op", operator.into())?;
        }
        Ok(())
    }

    /// The opcode fixes a WQE's least length, so each of its own fields is there.
    #[inline(always)]
    fn at<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.bytes[offset..])
            .map_or_else(|_| T::new_zeroed(), |(field, _)| field)
    }

    /// The width of an atomic.
    #[inline(always)]
    fn width(&self) -> u32 {
        self.at::<Sge>(size_of::<Header>()).len
    }

    /// The request that the WQE holds.
    #[inline(always)]
    pub fn request(&self) -> Request<'_> {
        let mut header: Header = self.at(0);
        if self.outline.opcode == Opcode::WriteAtomicAdd {
            let packed: AtomicAddWqe = self.at(0);
            header.eid = [packed.eid.into(), 0];
            header.access = u64::from(packed.token).into();
            header.remote_addr = packed.remote_addr;
        }
        let Header { control, access, .. } = header;
        let codes =
            Element::from_repr(access.reduce_type()).zip(Operator::from_repr(access.reduce_op()));
        Request {
            op: self.op(header.remote_addr),
            target: if self.outline.opcode == Opcode::Nop {
                Target::default()
            } else {
                target(&header)
            },
            payload: self.payload(),
            flags: Flags {
                order: Order::from_repr(control.order()).unwrap_or(Order::Strong),
                comp_order: control.comp_order(),
                fence: control.fence(),
                solicited: control.solicited(),
                cqe: control.cqe(),
            },
            reduce: if self.outline.reduces {
                codes.map(|(element, operator)| Reduce { element, operator })
            } else {
                None
            },
        }
    }

    #[inline(always)]
    fn payload(&self) -> Payload<'_> {
        let bytes =
            &self.bytes[self.outline.opcode.payload_offset()..][..self.outline.payload_bytes];
        if self.outline.inline {
            Payload::Inline(bytes)
        } else if self.outline.opcode == Opcode::WriteAtomicAdd {
            Payload::Sges(&self.packed_sge)
        } else {
            // Blocks are aligned, and SGEs start at a multiple of 16, so the cast cannot fail.
            Payload::Sges(<[Sge]>::ref_from_bytes(bytes).unwrap_or_default())
        }
    }

    #[inline(always)]
    fn op(&self, addr: u64) -> Op {
        const EXTRA: usize = size_of::<Header>();
        match self.outline.opcode {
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
                let [swap, compare] = match self.width() {
                    4 => self.at::<[u32; 2]>(BLOCK_BYTES).map(u128::from),
                    8 => self.at::<[u64; 2]>(BLOCK_BYTES).map(u128::from),
                    _ => self.at(BLOCK_BYTES),
                };
                Op::Cas { addr, compare, swap }
            }
            Opcode::Swap => Op::Swap { addr },
            Opcode::Store => Op::Store { addr },
            Opcode::Load => Op::Load { addr },
            Opcode::Faa if self.width() == 4 => {
                Op::Faa { addr, add: self.at::<u32>(BLOCK_BYTES).into() }
            }
            Opcode::Faa => Op::Faa { addr, add: self.at(BLOCK_BYTES) },
            Opcode::Nop => Op::Nop,
            Opcode::WriteAtomicAdd => {
                let AtomicAddWqe { add_key, add_addr, add, .. } = self.at(0);
                let key = Key { id: add_key.id(), token: Token(add_key.token()) };
                Op::WriteAtomicAdd { addr, add: Signal { key, addr: add_addr, value: add } }
            }
        }
    }
}

#[inline(always)]
fn target(&Header { control, route, eid, access, .. }: &Header) -> Target {
    let token = control.token_en().then_some(Token(access.token()));
    let jetty_type = JettyType::from_repr(control.jetty_type()).unwrap_or(JettyType::Jetty);
    let target = Target::new(Eid::from_words(eid), route.tpn(), route.id(), token);
    target.with_jetty_type(jetty_type).with_hint(control.hint())
}
