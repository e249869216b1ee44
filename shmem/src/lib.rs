//! OpenSHMEM 1.5 on [`udma::rma`], as a shared library for C.
//!
//! `interface.txt` lists every family of calls with its body, and the build generates the entry
//! points and the headers from it. An entry point only passes its arguments on, to one function
//! that all the types of its width share. Those that move data take their arguments in C's order
//! and the context and the call's name last, so that the step costs a jump.
//!
//! # Safety
//!
//! A caller owes what the specification demands: local buffers and handles are valid, and threads
//! keep to their level and to each context's options. The blocks that rely on this cite "the
//! contract". Symmetric addresses are checked, never trusted.
#![expect(clippy::doc_markdown, reason = "OpenSHMEM is a name")]

mod address;
mod algorithms;
#[expect(unsafe_code, reason = "it takes C's buffers")]
mod atomic;
#[expect(unsafe_code, reason = "it takes C's pointers")]
mod call;
mod collective;
#[expect(unsafe_code, reason = "C calls and supplies combiners")]
mod combine;
#[expect(unsafe_code, reason = "it takes C's handles")]
mod context;
mod ending;
#[expect(unsafe_code, reason = "it is the C ABI")]
mod entries;
mod group;
#[expect(unsafe_code, reason = "it works with the C library's exit and fork")]
mod handlers;
mod heap;
mod lock;
mod meeting;
#[expect(unsafe_code, reason = "it works with the C library's streams and signals")]
mod output;
mod psync;
#[expect(unsafe_code, reason = "C's contract guards the global state")]
mod runtime;
mod settings;
#[expect(unsafe_code, reason = "it starts and ends the global state")]
mod setup;
#[expect(unsafe_code, reason = "it reads the executable's program headers")]
mod statics;
#[expect(unsafe_code, reason = "it takes C's handles")]
mod team;
#[expect(unsafe_code, reason = "it takes C's buffers")]
mod transfer;
#[expect(unsafe_code, reason = "it takes C's arrays")]
mod wait;

#[expect(dead_code, reason = "some constants are only for programs")]
mod constants {
    use std::ffi::{c_int, c_long};

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
