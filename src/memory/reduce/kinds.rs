//! The types and operators of a reduce, of which the engine has a part.

use half::{bf16, f16};
use strum::{Display, FromRepr, VariantArray};

use crate::sqe::{Element, Operator, Reduce};

/// An element type, numbered as `HcclDataType` and `HcommDataType`, which both leave out 13. It
/// prints as its snake-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u32)]
#[expect(missing_docs, reason = "most names are those of the Rust types")]
pub enum DataType {
    I8 = 0,
    I16 = 1,
    I32 = 2,
    F16 = 3,
    F32 = 4,
    I64 = 5,
    U64 = 6,
    U8 = 7,
    U16 = 8,
    U32 = 9,
    F64 = 10,
    Bf16 = 11,
    I128 = 12,
    /// The 8-bit float whose precision tapers away from 1.
    Hif8 = 14,
    /// The 8-bit float with 4 exponent bits and no infinity.
    Fp8E4m3 = 15,
    /// The high byte of an `f16`.
    Fp8E5m2 = 16,
    /// A power of two in 8 bits.
    Fp8E8m0 = 17,
}

impl DataType {
    /// The size of one element, which is also its required alignment.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Hif8 | Self::Fp8E4m3 | Self::Fp8E5m2 | Self::Fp8E8m0 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 => 16,
        }
    }
}

/// A Rust type that is one of the [`DataType`]s.
pub trait Number {
    /// Which.
    const DATA_TYPE: DataType;
}

macro_rules! numbers {
    ($($type:ty: $name:ident),*) => {$(
        impl Number for $type {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )*};
}
numbers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, u8: U8, u16: U16, u32: U32, u64: U64);
numbers!(f16: F16, bf16: Bf16, f32: F32, f64: F64);

/// How two elements are combined. The numbers are those of `HcommReduceOp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, FromRepr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(u32)]
pub enum ReduceOp {
    /// Integers wrap; floats round once.
    Sum = 0,
    /// Integers wrap; floats round once.
    Product = 1,
    /// A number is preferred to a NaN, and +0 to -0.
    Max = 2,
    /// A number is preferred to a NaN, and -0 to +0.
    Min = 3,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reduction {
    pub(crate) data_type: DataType,
    pub(crate) op: ReduceOp,
}

/// Defines the two ways between a reduction and its form in a WQE.
macro_rules! engine {
    ($($op:ident = $operator:ident),*; $($data_type:ident = $element:ident $(| $other:ident)?),*) => {
        impl Reduction {
            /// The same in a WQE, if the format has it.
            pub(crate) fn for_engine(self) -> Option<Reduce> {
                let operator = match self.op {
                    $(ReduceOp::$op => Operator::$operator,)*
                    ReduceOp::Product => return None,
                };
                let element = match self.data_type {
                    $(DataType::$data_type => Element::$element,)*
                    _ => return None,
                };
                Some(Reduce { element, operator })
            }

            /// What a WQE asks for, but for any saturation, if its operator has a meaning.
            #[inline]
            pub(super) fn of_engine(Reduce { element, operator }: Reduce) -> Option<Self> {
                let op = match operator {
                    $(Operator::$operator => ReduceOp::$op,)*
                    Operator::Equal => return None,
                };
                let data_type = match element {
                    $(Element::$element $(| Element::$other)? => DataType::$data_type,)*
                };
                Some(Self { data_type, op })
            }
        }
    };
}
engine! {
    Sum = Add, Max = Max, Min = Min;
    I8 = I8, I16 = I16, I32 = I32, U8 = U8, U16 = U16, U32 = U32, F16 = F16, F32 = F32,
    Bf16 = Bf16 | Bf16Sat
}

#[cfg(test)]
mod tests {
    use super::DataType;

    #[test]
    fn data_types_have_the_vendors_sizes() {
        let sizes: Vec<_> =
            (0..19).map(|code| DataType::from_repr(code).map_or(0, DataType::bytes)).collect();
        assert_eq!(sizes, [1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16, 0, 1, 1, 1, 1, 0]);
    }
}
