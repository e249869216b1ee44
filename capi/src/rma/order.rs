//! Order and completion: fence, quiet, barriers and batches.

use super::{on, udma_rma};
use crate::boundary::call;
use crate::error::udma_result;

/// Orders this context's earlier operations on each PE before its later ones on that PE. Without it
/// operations are unordered, as on hardware.
#[unsafe(no_mangle)]
pub extern "C" fn udma_fence(rma: Option<&mut udma_rma>) -> udma_result {
    on(rma, |context| Ok(context.fence()?))
}

/// Waits until all of this context's operations are complete and visible at their targets.
///
/// It returns the first failure since the last quiet. Operations that followed a failed one on its
/// route were dropped; the route takes new ones once this has returned.
#[unsafe(no_mangle)]
pub extern "C" fn udma_quiet(rma: Option<&mut udma_rma>) -> udma_result {
    on(rma, |context| Ok(context.quiet()?))
}

/// udma_quiet() for the operations on one PE.
#[unsafe(no_mangle)]
pub extern "C" fn udma_quiet_pe(rma: Option<&mut udma_rma>, pe: usize) -> udma_result {
    on(rma, |context| Ok(context.quiet_pe(pe)?))
}

/// Completes this context's operations, then waits for every rank to do the same. This is
/// collective.
#[unsafe(no_mangle)]
pub extern "C" fn udma_barrier(rma: Option<&mut udma_rma>) -> udma_result {
    call(|| {
        given!(rma);
        Ok(rma.first()?.barrier()?)
    })
}

/// Waits for every rank, without completing any operation. This is collective.
#[unsafe(no_mangle)]
pub extern "C" fn udma_sync(rma: Option<&mut udma_rma>) -> udma_result {
    call(|| {
        given!(rma);
        Ok(rma.first()?.sync()?)
    })
}

/// Starts a batch, or ends it and rings one doorbell for each queue that it posted to. A call
/// within it that has to wait rings earlier.
#[unsafe(no_mangle)]
pub extern "C" fn udma_hold(rma: Option<&mut udma_rma>, held: bool) -> udma_result {
    on(rma, |context| {
        context.hold(held);
        Ok(())
    })
}

/// Moves on what cannot move by itself: a batch's doorbells, and atomics that are loops. Waits and
/// tests do this; so should any other loop that waits for a peer.
#[unsafe(no_mangle)]
pub extern "C" fn udma_progress(rma: Option<&mut udma_rma>) -> udma_result {
    on(rma, |context| Ok(context.progress()?))
}
