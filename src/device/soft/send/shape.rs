//! The shapes of WQE that the executor is specialised for.

use super::{Ended, decode};
use crate::device::soft::Config;
use crate::device::soft::execute::Quick;
use crate::sqe::layout::{Control, Route};
use crate::sqe::{Block, JettyType, Opcode, Outline, Payload, Request, Sge};

/// The bits of the first word that the device reads, but for those that every shape fixes.
const READ: Control = Control::new()
    .with_order(0b11)
    .with_comp_order(true)
    .with_fence(true)
    .with_solicited(true)
    .with_cqe(true)
    .with_token_en(true)
    .with_inline_len(MAX_INLINE_LEN);
const MAX_INLINE_LEN: u16 = (1 << 10) - 1;

#[derive(Clone, Copy)]
pub(super) enum Form {
    Nothing,
    OneSge,
    /// One SGE of this many bytes, for a target with a token.
    WordSge(u16),
    /// This many inline bytes, at most 8, for a target with a token.
    Word(u16),
    /// Any inline bytes that make the WQE as long as its shape.
    Inline,
}

/// An opcode and a form of payload, for a plain jetty: some bits of a WQE.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    opcode: Opcode,
    form: Form,
    blocks: usize,
    /// The bits of the first word that are known, and their values.
    mask: u64,
    control: u64,
}

impl Shape {
    pub(super) const fn new(opcode: Opcode, form: Form, blocks: usize) -> Self {
        let mask = Control::new().with_opcode(u8::MAX).with_inline(true).with_udf(true);
        let control = Control::new().with_opcode(opcode as u8);
        let (mask, control) = match form {
            Form::Nothing => (mask, control),
            _ => (mask.with_jetty_type(0b11), control.with_jetty_type(JettyType::Jetty as u8)),
        };
        let (mask, control) = match form {
            Form::Word(_) | Form::WordSge(_) => {
                (mask.with_token_en(true), control.with_token_en(true))
            }
            _ => (mask, control),
        };
        let (mask, control) = match form {
            Form::Nothing | Form::OneSge | Form::WordSge(_) => (mask, control),
            Form::Word(len) => (
                mask.with_inline_len(MAX_INLINE_LEN),
                control.with_inline(true).with_inline_len(len),
            ),
            Form::Inline => (mask, control.with_inline(true)),
        };
        Self { opcode, form, blocks, mask: mask.into_bits(), control: control.into_bits() }
    }

    /// The same with a reduce, which a shape otherwise lacks.
    pub(super) const fn reducing(self) -> Self {
        Self { control: Control::from_bits(self.control).with_udf(true).into_bits(), ..self }
    }

    /// Whether a WQE that starts with `control` may have this shape. `word` reads its first block.
    #[inline(always)]
    pub(super) fn fits(self, control: u64, word: impl Fn(usize) -> u64) -> bool {
        control & self.mask == self.control
            && match self.form {
                Form::WordSge(len) => {
                    word(self.opcode.payload_offset() / 8) as u32 == u32::from(len)
                }
                Form::Inline => self.is_as_long(Control::from(control).inline_len().into()),
                _ => true,
            }
    }

    #[inline(always)]
    fn is_as_long(self, inline_bytes: usize) -> bool {
        self.opcode.blocks(inline_bytes) == self.blocks
    }

    /// Whether it is a write, a read or an atomic and no more.
    pub(super) const fn is_one_step(self) -> bool {
        matches!(self.opcode, Opcode::Write | Opcode::Read | Opcode::Faa | Opcode::Cas)
    }

    #[inline(always)]
    pub(super) fn has_sge(self) -> bool {
        matches!(self.form, Form::OneSge | Form::WordSge(_))
    }

    /// Decodes and runs the WQE that starts with `head`, whose control fits, if it has this shape and
    /// succeeds. `word` reads its other words, each at most once. `start` is its address, unless it
    /// wraps around the ring's end, which one that [stays there](Self::stays_in_ring) must not.
    #[inline(always)]
    pub(super) fn run<const BLOCKS: usize>(
        self,
        head: (u64, Route),
        word: impl Fn(usize) -> u64,
        start: Option<u64>,
        checks_local: bool,
        runner: impl Quick,
    ) -> Option<Ended> {
        let (blocks, outline) = self.fetch::<BLOCKS>(head, word)?;
        let data =
            if self.stays_in_ring() { start? + self.opcode.payload_offset() as u64 } else { 0 };
        decode(
            outline,
            &blocks,
            &Config::LIMITS,
            #[inline(always)]
            |request, len| {
                if checks_local {
                    runner.origin().check_local(request.payload)?;
                }
                let in_ring = [Sge::new(data, len as u32)];
                let payload =
                    if self.stays_in_ring() { Payload::Sges(&in_ring) } else { request.payload };
                runner.run_quickly(&Request { payload, ..*request }, len)
            },
        )
        .ok()
    }

    /// Whether its inline bytes go straight from the ring. No check looks at them, so they need no
    /// private copy.
    #[inline(always)]
    fn stays_in_ring(self) -> bool {
        matches!((self.form, self.opcode), (Form::Inline, Opcode::Write | Opcode::WriteNotify))
    }

    #[inline(always)]
    fn fetch<const BLOCKS: usize>(
        self,
        (control, route): (u64, Route),
        word: impl Fn(usize) -> u64,
    ) -> Option<([Block; BLOCKS], Outline)> {
        let (mut blocks, payload) = ([Block::default(); BLOCKS], self.opcode.payload_offset() / 8);
        // Only the bits that are read, in a form that tells the compiler which are known.
        blocks[0].0[0] = control & READ.into_bits() & !self.mask | self.control;
        blocks[0].0[1] = route.into();
        for index in 2..self.words() {
            blocks[index / 8].0[index % 8] = word(index);
        }
        let has_one_sge = route.sge_num() == 1;
        let inline_len = blocks[0].control().inline_len().into();
        let (inline, payload_bytes) = match self.form {
            Form::Nothing => (false, 0),
            Form::OneSge if has_one_sge => (false, size_of::<Sge>()),
            Form::WordSge(len)
                if has_one_sge && blocks[payload / 8].0[payload % 8] as u32 == u32::from(len) =>
            {
                blocks[payload / 8].0[payload % 8] = len.into();
                (false, size_of::<Sge>())
            }
            Form::Word(_) | Form::Inline if self.is_as_long(inline_len) => (true, inline_len),
            _ => return None,
        };
        let reduces = Control::from(self.control).udf();
        Some((blocks, Outline { opcode: self.opcode, inline, reduces, payload_bytes }))
    }

    /// How many words of the WQE are copied out.
    #[inline(always)]
    fn words(self) -> usize {
        let payload = match (self.form, self.opcode) {
            (Form::Nothing, _) => return 1,
            _ if self.stays_in_ring() => 0,
            (Form::Inline, _) => return 8 * self.blocks,
            (Form::Word(_), _) => 1,
            (_, Opcode::Faa) => 3,
            (Form::WordSge(_), Opcode::Cas) => 4,
            (_, Opcode::Cas) => 6,
            _ => 2,
        };
        self.opcode.payload_offset() / 8 + payload
    }
}
