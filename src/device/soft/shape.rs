//! The shapes of WQE that the executor is specialised for.

use crate::sqe::layout::{Control, Route};
use crate::sqe::{Opcode, Outline, Sge};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Nothing,
    OneSge,
    /// This many inline bytes.
    Inline(u16),
}

/// An opcode and a form of payload, with no reduce: some bits of a WQE's first two words.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    opcode: Opcode,
    form: Form,
    mask: [u64; 2],
    value: [u64; 2],
}

impl Shape {
    pub(super) const fn new(opcode: Opcode, form: Form) -> Self {
        let mask = Control::new()
            .with_opcode(u8::MAX)
            .with_inline(true)
            .with_udf(true)
            .with_inline_len((1 << 10) - 1);
        let (control, none) = (Control::new().with_opcode(opcode as u8), Route::new());
        let (control, route_mask, route) = match form {
            Form::Nothing => (control, none, none),
            Form::OneSge => (control, none.with_sge_num(u8::MAX), none.with_sge_num(1)),
            Form::Inline(len) => (control.with_inline(true).with_inline_len(len), none, none),
        };
        Self {
            opcode,
            form,
            mask: [mask.into_bits(), route_mask.into_bits()],
            value: [control.into_bits(), route.into_bits()],
        }
    }

    #[inline(always)]
    pub(super) fn fits(self, words: [u64; 2]) -> bool {
        words[0] & self.mask[0] == self.value[0] && words[1] & self.mask[1] == self.value[1]
    }

    /// The outline of every WQE that fits.
    #[inline(always)]
    pub(super) const fn outline(self) -> Outline {
        let (inline, payload_bytes) = match self.form {
            Form::Nothing => (false, 0),
            Form::OneSge => (false, size_of::<Sge>()),
            Form::Inline(len) => (true, len as usize),
        };
        Outline { opcode: self.opcode, inline, reduces: false, payload_bytes }
    }

    /// How many words of the WQE can say anything.
    #[inline(always)]
    pub(super) fn words(self) -> usize {
        let payload = match (self.form, self.opcode) {
            (Form::Nothing, _) => return 2,
            (Form::OneSge, Opcode::Faa) => 3,
            (Form::OneSge, Opcode::Cas) => 6,
            (Form::OneSge, _) => 2,
            (Form::Inline(len), _) => usize::from(len).div_ceil(8),
        };
        self.opcode.payload_offset() / 8 + payload
    }
}
