//! C's streams, in a process that another PE may end at any time.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::sync::OnceLock;
use std::{mem, ptr, thread};

use libc::{SIG_DFL, SIGTERM};
use nix::sys::signal::SigSet;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Where the handler of `SIGTERM` writes, to wake the thread that does what a handler may not.
static ALARM: OnceLock<io::PipeWriter> = OnceLock::new();

/// Writes out all of C's streams.
pub fn flush() {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Keeps the lines of PEs apart, and flushes every stream when the launcher ends this PE, unless
/// the program handles that signal itself.
pub fn protect() -> io::Result<()> {
    // SAFETY: the C library owns the stream and its buffer.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
    }
    let (mut reader, writer) = io::pipe()?;
    ALARM.get_or_init(|| writer);
    thread::Builder::new().name("shmem-flush".into()).spawn(move || {
        // Signals are for the program's own threads.
        let _ = SigSet::all().thread_block();
        if reader.read_exact(&mut [0]).is_ok() {
            flush();
            // SAFETY: the default action runs no code of ours.
            unsafe {
                libc::signal(SIGTERM, SIG_DFL);
                libc::kill(libc::getpid(), SIGTERM);
            }
        }
    })?;
    replace_handler(SIG_DFL, handler());
    Ok(())
}

/// A forked child's signal must not wake its parent's thread.
pub fn unprotect() {
    replace_handler(handler(), SIG_DFL);
}

fn handler() -> libc::sighandler_t {
    extern "C" fn wake(_: c_int) {
        // If this fails, the launcher's next signal ends the process.
        let _ = ALARM.get().map(|mut alarm| alarm.write(&[0]));
    }
    wake as extern "C" fn(c_int) as libc::sighandler_t
}

fn replace_handler(old: libc::sighandler_t, new: libc::sighandler_t) {
    // SAFETY: zeroes are a valid `sigaction`, and our handler makes one call of `write`.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        if libc::sigaction(SIGTERM, ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == old
        {
            libc::signal(SIGTERM, new);
        }
    }
}
