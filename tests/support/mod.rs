//! What the test programs share.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod panicky;
pub mod plain;
pub mod ranks;
pub mod vectors;
