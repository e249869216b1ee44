//! HCOMM: the calls of `hcomm_primitives.h`, and those of `udma.h` that make their handles.

mod handles;
pub mod resources;

/// cbindgen:ignore
mod batch_mode;
/// cbindgen:ignore
mod channel;
/// cbindgen:ignore
mod communicator;
/// cbindgen:ignore
mod descriptor;
/// cbindgen:ignore
mod primitive;
/// cbindgen:ignore
mod thread;
/// cbindgen:ignore
mod timeouts;
