//! Remote memory access by PE. C names symmetric memory by the address of its own copy.

pub mod context;

use udma::rma::{Context, Rma};

use crate::error::{Failed, Result};

/// One thread's queues to the other ranks, with their own order and completion. A rank's first
/// context, from udma_rma_init(), also makes its collective calls.
#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
pub enum udma_rma {
    /// From `udma_rma_init`.
    First(Rma),
    /// From `udma_rma_context`.
    Further(Context),
}

impl udma_rma {
    #[inline(always)]
    pub(crate) fn context(&self) -> &Context {
        match self {
            Self::First(rma) => rma,
            Self::Further(context) => context,
        }
    }

    #[inline(always)]
    pub(crate) fn context_mut(&mut self) -> &mut Context {
        match self {
            Self::First(rma) => rma,
            Self::Further(context) => context,
        }
    }

    #[inline(always)]
    pub(crate) fn first(&mut self) -> Result<&mut Rma> {
        match self {
            Self::First(rma) => Ok(rma),
            Self::Further(_) => Err(Failed::invalid(
                "only a rank's first context can make this call; use the one from udma_rma_init",
            )),
        }
    }
}
