//! HCOMM streams, channels and reduces, on each schedule.
#![allow(unsafe_code)]

mod arithmetic;
mod communicators;
mod failures;
mod rank;
mod reduce;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod transfers;
