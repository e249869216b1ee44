//! Combining arrays element by element: atomically for the engine, and in bulk for the CPU.

mod arithmetic;
mod atomic;
mod bulk;
mod float8;
mod kinds;

pub(crate) use atomic::reduce;
pub(crate) use bulk::reduce_in_bulk;
pub(crate) use kinds::Reduction;
pub use kinds::{DataType, Number, ReduceOp};
