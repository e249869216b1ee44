//! The message server, and its RMA service on each schedule.

#[path = "../support/ranks.rs"]
#[allow(dead_code, reason = "each test program uses its own part")]
mod ranks;
mod rma;
mod server;
