//! Inputs for a fuzzer of your own encoder or device (feature `arbitrary`).
//!
//! | Type | What [`Arbitrary`](arbitrary::Arbitrary) makes |
//! |---|---|
//! | [`ValidRequest`] | A request that encodes |
//! | [`OwnedRequest`] | Any request, often just past a limit |
//! | [`Entry`](crate::cq::Entry) | A completion that encodes to a valid CQE |
//! | [`Cqe`](crate::cq::Cqe), [`Block`](crate::sqe::Block) | Any 64 bytes |
//!
//! Their parts have it too. [`RawQueue`] hands a device bytes that the driver would never write.
//!
//! ```
//! use arbitrary::Unstructured;
//! use udma::fuzzing::ValidRequest;
//!
//! let mut input = Unstructured::new(b"whatever the fuzzer came up with");
//! let ValidRequest(owned) = input.arbitrary()?;
//! let expected = owned.request().encode(input.arbitrary()?)?;
//! // Compare your encoder's bytes with these.
//! assert!(expected.as_bytes().len().is_multiple_of(64));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod parts;
mod raw_queue;
mod request;

pub use raw_queue::{Direction, RawQueue};
pub use request::{OwnedPayload, OwnedRequest, ValidRequest};
