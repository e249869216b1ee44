//! `libudma`: the C interface of [`udma`].
//!
//! `include/udma.h` is generated from this crate, so items have their C names and their comments
//! speak C. Each call is a [`boundary::call`] that checks its arguments and makes one Rust call.
//!
//! # Safety
//!
//! The top of the header states what a caller owes every call. Handles and results are declared as
//! optional references and boxes, which C sees as pointers, so only a call that takes an array or a
//! string is `unsafe`.
#![expect(unsafe_code, reason = "this crate is the C ABI")]
#![expect(non_camel_case_types, reason = "items have their C names")]
#![expect(clippy::missing_safety_doc, reason = "the contract is stated once, above")]
#![expect(clippy::doc_markdown, reason = "the comments are read in the header")]

#[macro_use]
pub mod boundary;
#[macro_use]
pub mod value;

pub mod device;
pub mod dump;
pub mod error;
pub mod hcomm;
pub mod image;
pub mod job;
pub mod queue;
pub mod remote;
pub mod rma;
pub mod segment;
pub mod topology;
