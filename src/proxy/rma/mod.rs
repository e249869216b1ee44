//! The built-in service: remote memory access through one shared context.

mod client;
mod service;
mod wire;

pub use client::RmaClient;
pub use service::RmaService;
