//! The 8-bit floats. An operator on one has 65,536 results, which are tabulated on first use.
//!
//! Each result is computed in `f64`, which holds it well enough, and rounded once.

use std::sync::OnceLock;

use super::ReduceOp;
use super::arithmetic::Arithmetic;

const SIGN: u8 = 0x80;

/// The result for each left operand, and within that each right one.
pub(super) type Table = [[u8; 256]; 256];

pub(super) struct Format {
    /// The value that a code without a sign would have, were none of them special.
    magnitude: fn(u8) -> f64,
    is_signed: bool,
    /// The code one step above the largest number: infinity, or else NaN.
    overflow: u8,
    nan: u8,
    ties: Ties,
    tables: [OnceLock<Box<Table>>; 4],
}

#[derive(PartialEq)]
enum Ties {
    ToEven,
    AwayFromZero,
}

pub(super) static E4M3: Format = Format::new(ieee::<3, 7>, true, 0x7f, 0x7f, Ties::ToEven);
pub(super) static E5M2: Format = Format::new(ieee::<2, 15>, true, 0x7c, 0x7e, Ties::ToEven);
pub(super) static E8M0: Format = Format::new(power, false, 0xff, 0xff, Ties::AwayFromZero);
pub(super) static HIF8: Format = Format::new(tapered, true, 0x6f, SIGN, Ties::AwayFromZero);

/// `2^exponent`, exactly.
fn two_to(exponent: i32) -> f64 {
    f64::from_bits(u64::from((exponent + 1023).unsigned_abs()) << 52)
}

/// The low `bits` of `code`, as the digits after a binary point.
fn fraction(code: u8, bits: i32) -> f64 {
    (f64::from(code) * two_to(-bits)).fract()
}

fn ieee<const MANTISSA_BITS: i32, const BIAS: i32>(code: u8) -> f64 {
    match i32::from(code >> MANTISSA_BITS) {
        0 => fraction(code, MANTISSA_BITS) * two_to(1 - BIAS),
        exponent => (1.0 + fraction(code, MANTISSA_BITS)) * two_to(exponent - BIAS),
    }
}

fn power(code: u8) -> f64 {
    two_to(i32::from(code) - 127)
}

/// A prefix gives the widths. The exponent is a sign, then the digits after an implied 1.
fn tapered(code: u8) -> f64 {
    let (exponent_bits, mantissa_bits) = match code {
        0 => return 0.0,
        0x01..0x08 => return two_to(i32::from(code) - 23),
        0x08..0x10 => return 1.0 + fraction(code, 3),
        0x10..0x20 => (1, 3),
        0x20..0x40 => (2, 3),
        0x40..0x60 => (3, 2),
        _ => (4, 1),
    };
    let (field, top) = (i32::from(code >> mantissa_bits), 1 << (exponent_bits - 1));
    let size = top + field % top;
    (1.0 + fraction(code, mantissa_bits)) * two_to(if field & top == 0 { size } else { -size })
}

impl Format {
    const fn new(
        magnitude: fn(u8) -> f64,
        is_signed: bool,
        overflow: u8,
        nan: u8,
        ties: Ties,
    ) -> Self {
        Self { magnitude, is_signed, overflow, nan, ties, tables: [const { OnceLock::new() }; 4] }
    }

    pub(super) fn table(&self, op: ReduceOp) -> &Table {
        self.tables[op as usize].get_or_init(|| {
            let (ladder, values) =
                (self.ladder(), std::array::from_fn(|code| self.value(code as u8)));
            let row = |left: f64| values.map(|right| self.round(left.combine(right, op), &ladder));
            Box::new(values.map(row))
        })
    }

    fn sign(&self) -> u8 {
        if self.is_signed { SIGN } else { 0 }
    }

    fn value(&self, code: u8) -> f64 {
        let unsigned = code & !self.sign();
        let (magnitude, limit) = ((self.magnitude)(unsigned), (self.magnitude)(self.overflow));
        if code == self.nan || unsigned == self.nan || magnitude > limit {
            return f64::NAN;
        }
        let magnitude = if unsigned == self.overflow { f64::INFINITY } else { magnitude };
        if code == unsigned { magnitude } else { -magnitude }
    }

    /// The magnitudes with their codes, rising, up to that of an overflow.
    fn ladder(&self) -> Vec<(f64, u8)> {
        let mut ladder: Vec<_> =
            (0..=!self.sign()).map(|code| ((self.magnitude)(code), code)).collect();
        ladder.retain(|&(magnitude, _)| magnitude <= (self.magnitude)(self.overflow));
        ladder.sort_by(|left, right| left.0.total_cmp(&right.0));
        ladder
    }

    #[expect(clippy::float_cmp, reason = "a tie is exact")]
    fn round(&self, value: f64, ladder: &[(f64, u8)]) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let size = value.abs();
        let above = ladder.partition_point(|rung| rung.0 < size).clamp(1, ladder.len() - 1);
        let ((low, down), (high, up)) = (ladder[above - 1], ladder[above]);
        let middle = f64::midpoint(low, high);
        let tie_rises = self.ties == Ties::AwayFromZero || up.is_multiple_of(2);
        let code = if size > middle || (size == middle && tie_rises) { up } else { down };
        // Where the code of -0 is the NaN, there is only one zero.
        if value.is_sign_negative() && code | SIGN != self.nan { code | SIGN } else { code }
    }
}
