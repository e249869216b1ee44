//! A message server, through which many threads share what only one may own, such as queues.
//!
//! ```
//! use udma::proxy::{Address, Outcome, Request, Server};
//!
//! const ADD: Address = Address::new(0x0101, 0);
//!
//! let (mut server, mut total) = (Server::new(), 0);
//! server.register_function(ADD, move |request: &mut Request| {
//!     total += request.body::<u64>()?;
//!     request.reply(&total);
//!     Ok(Outcome::Done)
//! })?;
//! let mut client = server.client();
//! let worker = std::thread::spawn(move || {
//!     client.post(ADD, &2_u64)?;
//!     client.call::<u64>(ADD, &3_u64)
//! });
//! server.run()?;
//! assert_eq!(worker.join().unwrap()?, 5);
//! # Ok::<(), udma::proxy::Error>(())
//! ```
//!
//! Each client has a ring of requests and a ring of replies. The server visits the clients in
//! turn, one message each, and keeps each client's order. [`RmaService`] is built in.

mod client;
mod error;
#[expect(unsafe_code, reason = "one system call, which takes no pointer")]
mod fence;
mod handler;
mod link;
mod message;
#[cfg(all(test, feature = "loom"))]
mod models;
mod registry;
mod ring;
mod rma;
mod server;
mod sleep;

pub use client::{Client, Ticket};
pub use error::{Error, Result};
pub use handler::{Handler, Outcome, Request};
pub use message::{Address, MAX_BODY};
pub use rma::{RmaClient, RmaService};
pub use server::Server;
