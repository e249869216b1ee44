//! The element types and operators of a reducing transfer.

use strum::{Display, EnumString, FromRepr, VariantArray};

/// Combines a transfer's data into its destination, element by element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// How the bytes are read.
    pub element: Element,
    /// How an element is combined with the one at the destination.
    pub operator: Operator,
}

/// The type of a reduced element. It prints and parses as its snake-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
#[expect(missing_docs, reason = "the names are those of the Rust types")]
pub enum Element {
    I8 = 0,
    I16 = 1,
    I32 = 2,
    U8 = 3,
    U16 = 4,
    U32 = 5,
    F16 = 6,
    F32 = 7,
    Bf16 = 8,
    /// `bf16` whose sums stop at the largest finite value instead of reaching infinity.
    Bf16Sat = 9,
}

impl Element {
    /// The size of one element, which is also its required alignment.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 | Self::Bf16Sat => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
        }
    }
}

/// The operator of a reduce. It prints and parses as its lower-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Operator {
    /// The larger of the two.
    Max = 8,
    /// The smaller of the two.
    Min = 9,
    /// The sum.
    Add = 10,
    /// Named by the vendor and defined nowhere. It encodes, and the software device refuses it.
    Equal = 11,
}
