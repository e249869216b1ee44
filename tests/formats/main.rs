//! The WQE and CQE formats, through the library.

mod errors;
mod layout;
mod properties;
#[path = "../support/mod.rs"]
mod support;
mod vectors;
mod vendor_faults;

use udma::sqe::{
    Eid, Id, Key, Op, Payload, Position, Request, RequestError, Signal, Target, Token, Tpn, Wqe,
};

/// A target that every opcode can name.
fn target() -> Target {
    Target::new(Eid(1), Tpn::default(), Id::default(), None)
}

fn signal(addr: u64, token: u32) -> Signal {
    Signal { key: Key { id: Id::default(), token: Token(token) }, addr, value: 0 }
}

fn encode(request: Request) -> Result<Wqe, RequestError> {
    request.encode(Position::new(64, 0).unwrap())
}

fn encode_op(op: Op, payload: Payload) -> Result<Wqe, RequestError> {
    encode(Request::new(op, target(), payload))
}

fn too_wide(field: &'static str, value: u128, bits: u32) -> RequestError {
    RequestError::FieldTooWide { field, value, bits }
}
