//! What happens when the program exits or forks.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::call::Call;
use crate::runtime::Runtime;
use crate::{ending, output, setup};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Registering at load makes the handler run after all of the program's, which may still
/// communicate.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe {
            on_exit(at_exit, ptr::null_mut());
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
    register
};

/// A PE that fails must not wait for the others: its status ends the job.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && !ending::is_aborting() {
        setup::finalize(Call::new(c"exit"));
    }
}

extern "C" fn in_child() {
    output::unprotect();
    if Runtime::current().is_some() {
        // SAFETY: a forked child has one thread, which is in no call.
        std::mem::forget(unsafe { Runtime::take("a forked child is no PE; call from its parent") });
    }
}
