//! The shapes of WQE that the executor is specialised for.

use crate::sqe::layout::{Control, Route};
use crate::sqe::{Block, JettyType, Opcode, Outline, Sge};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Nothing,
    OneSge,
    /// One SGE of 8 bytes.
    WordSge,
    /// 8 inline bytes.
    Word,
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
        const LEN: u16 = (1 << 10) - 1;
        let mask = Control::new().with_opcode(u8::MAX).with_inline(true).with_udf(true);
        let control = Control::new().with_opcode(opcode as u8);
        let (mask, control) = match form {
            Form::Nothing => (mask, control),
            _ => (mask.with_jetty_type(0b11), control.with_jetty_type(JettyType::Jetty as u8)),
        };
        let (mask, control) = match form {
            Form::Nothing | Form::OneSge | Form::WordSge => (mask, control),
            Form::Word => (mask.with_inline_len(LEN), control.with_inline(true).with_inline_len(8)),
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
                Form::WordSge => word(self.opcode.payload_offset() / 8) as u32 == 8,
                Form::Inline => self.is_as_long(Control::from(control).inline_len().into()),
                _ => true,
            }
    }

    #[inline(always)]
    fn is_as_long(self, inline_bytes: usize) -> bool {
        self.opcode.blocks(inline_bytes) == self.blocks
    }

    /// The WQE that starts with a `control` that fits, and its outline, if it has this shape.
    /// `word` reads its other words, each at most once.
    #[inline(always)]
    pub(super) fn fetch<const BLOCKS: usize>(
        self,
        control: u64,
        word: impl Fn(usize) -> u64,
    ) -> Option<([Block; BLOCKS], Outline)> {
        let (mut blocks, payload) = ([Block::default(); BLOCKS], self.opcode.payload_offset() / 8);
        // The same value, in a form that tells the compiler which bits are known.
        blocks[0].0[0] = control & !self.mask | self.control;
        for index in 1..self.words() {
            blocks[index / 8].0[index % 8] = word(index);
        }
        let has_one_sge = Route::from(blocks[0].0[1]).sge_num() == 1;
        let inline_len = blocks[0].control().inline_len().into();
        let (inline, payload_bytes) = match self.form {
            Form::Nothing => (false, 0),
            Form::OneSge if has_one_sge => (false, size_of::<Sge>()),
            Form::WordSge if has_one_sge && blocks[payload / 8].0[payload % 8] as u32 == 8 => {
                blocks[payload / 8].0[payload % 8] = 8;
                (false, size_of::<Sge>())
            }
            Form::Word | Form::Inline if self.is_as_long(inline_len) => (true, inline_len),
            _ => return None,
        };
        let reduces = Control::from(self.control).udf();
        Some((blocks, Outline { opcode: self.opcode, inline, reduces, payload_bytes }))
    }

    /// How many words of the WQE can say anything.
    #[inline(always)]
    fn words(self) -> usize {
        let payload = match (self.form, self.opcode) {
            (Form::Nothing, _) => return 1,
            (Form::Inline, _) => return 8 * self.blocks,
            (Form::Word, _) => 1,
            (_, Opcode::Faa) => 3,
            (Form::WordSge, Opcode::Cas) => 4,
            (_, Opcode::Cas) => 6,
            _ => 2,
        };
        self.opcode.payload_offset() / 8 + payload
    }
}
