//! Work queue entries (WQEs): their layouts, and the request that encodes to and decodes from them.
//!
//! This is plain data, with no I/O and no `unsafe`. Posting runs this encoder, and the software
//! device runs this decoder.
//!
//! ```
//! use udma::sqe::{Decoded, Id, Payload, Position, Request, Sge, Target, Token, Tpn};
//!
//! let eid = "0:0:0:0:0:0:a00:1".parse()?;
//! let target = Target::new(eid, Tpn::new(7)?, Id::new(42)?, Some(Token(0xfeed)));
//! let source = [Sge::new(0x1000, 64)];
//! let request = Request::write(target, 0x2000, Payload::Sges(&source));
//!
//! let wqe = request.encode(Position::new(256, 0)?)?;
//! assert_eq!(wqe.as_bytes().len(), 64);
//! assert_eq!(Decoded::new(wqe.blocks())?.request(), request);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod decode;
mod encode;
mod error;
pub mod layout;
mod names;
mod opcode;
mod position;
mod reduce;
mod request;
mod summary;
mod target;

pub use check::Limits;
pub(crate) use check::{Checked, check_aligned};
pub use decode::Decoded;
pub(crate) use decode::Outline;
pub use encode::Wqe;
pub(crate) use encode::{Sink, Unit};
pub use error::{DecodeError, RequestError};
pub use layout::{BLOCK_BYTES, Block, MAX_BLOCKS, Sge};
pub use names::{Eid, Id, Key, Token, Tpn};
pub use opcode::Opcode;
pub use position::{Counter, Depth, Position};
pub use reduce::{Element, Operator, Reduce};
pub use request::{Flags, Op, Order, Payload, Request, Signal};
pub use summary::Summary;
pub use target::{JettyType, Target};
