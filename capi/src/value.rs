//! The types of elements, chosen at run time.

use udma::rma::Plain;
use udma::sqe::{Element, Operator};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::boundary::member;
use crate::error::{Failed, Result, udma_result};

/// The type of an element. Waits take all but UDMA_BF16_SAT; atomics those of 32 and 64 bits; and
/// reduce those of up to 32 bits.
#[derive(Clone, Copy, Debug, TryFromBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "the names are those of the Rust types")]
pub enum udma_type {
    UDMA_I8,
    UDMA_I16,
    UDMA_I32,
    UDMA_I64,
    UDMA_U8,
    UDMA_U16,
    UDMA_U32,
    UDMA_U64,
    UDMA_F16,
    UDMA_BF16,
    UDMA_F32,
    UDMA_F64,
    /// For raw requests only: bfloat16 whose sums stop at the largest finite value.
    UDMA_BF16_SAT,
}

/// Evaluates `body` with `T` as the Rust type that the C value of a `udma_type` stands for.
///
/// A hot call makes `body` one call that is not inlined. With every type's code in it, the closure
/// around it would be too large to inline, and would get its arguments through memory.
macro_rules! with_type {
    ($code:expr, $use:literal, { $($($name:ident)|+: $type:ty),* }, $T:ident => $body:expr) => {
        match $crate::boundary::member($code)? {
            $($($crate::value::udma_type::$name)|+ => {
                type $T = $type;
                $body
            })*
            other => Err(other.refused($use)),
        }
    };
}

impl udma_type {
    #[cold]
    pub(crate) fn refused(self, by: &str) -> Failed {
        let message = format_args!("{by} cannot take {self:?}; see udma_type for what it can");
        Failed::new(udma_result::UDMA_ERR_UNSUPPORTED, message)
    }
}

/// The element type of a raw request.
pub(crate) fn element(code: u32) -> Result<Element> {
    Ok(match member(code)? {
        udma_type::UDMA_I8 => Element::I8,
        udma_type::UDMA_I16 => Element::I16,
        udma_type::UDMA_I32 => Element::I32,
        udma_type::UDMA_U8 => Element::U8,
        udma_type::UDMA_U16 => Element::U16,
        udma_type::UDMA_U32 => Element::U32,
        udma_type::UDMA_F16 => Element::F16,
        udma_type::UDMA_BF16 => Element::Bf16,
        udma_type::UDMA_F32 => Element::F32,
        udma_type::UDMA_BF16_SAT => Element::Bf16Sat,
        other => return Err(other.refused("reduce")),
    })
}

/// How a reduce combines an element with the one at its destination.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_reduce_op {
    /// Integer sums wrap.
    UDMA_SUM,
    /// The larger of the two.
    UDMA_MAX,
    /// The smaller of the two.
    UDMA_MIN,
}

#[inline(always)]
pub(crate) fn operator(code: u32) -> Result<Operator> {
    Ok(match member(code)? {
        udma_reduce_op::UDMA_SUM => Operator::Add,
        udma_reduce_op::UDMA_MAX => Operator::Max,
        udma_reduce_op::UDMA_MIN => Operator::Min,
    })
}

/// One element, in the member of its udma_type. Floats of 16 bits go in `u16`.
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(missing_docs, reason = "the names are those of the types")]
pub union udma_value {
    pub u64: u64,
    pub i64: i64,
    pub f64: f64,
    pub u32: u32,
    pub i32: i32,
    pub f32: f32,
    pub u16: u16,
    pub i16: i16,
    pub u8: u8,
    pub i8: i8,
}

impl udma_value {
    #[inline(always)]
    pub(crate) fn new<T: Plain>(value: T) -> Self {
        let mut bits = 0_u64;
        bits.as_mut_bytes()[..size_of::<T>()].copy_from_slice(value.as_bytes());
        Self { u64: bits }
    }

    #[inline(always)]
    pub(crate) fn get<T: Plain>(self) -> T {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        // SAFETY: any bytes are a `T`, and by the header's contract C has set this many.
        unsafe { std::mem::transmute_copy(&self) }
    }
}
