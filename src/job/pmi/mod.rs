//! The PMI-1 wire protocol: lines of `key=value` fields, one reply to each request.

mod channel;
mod client;
mod message;

pub(super) use channel::Channel;
pub(super) use client::Client;
pub(super) use message::Message;
