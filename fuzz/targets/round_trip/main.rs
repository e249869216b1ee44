//! A request to its WQE and back, against an encoder that sets one bit at a time.
#![no_main]

mod naive;

use arbitrary::Arbitrary;
use udma::fuzzing::{OwnedPayload, OwnedRequest, ValidRequest};
use udma::sqe::{Decoded, Op, Position, Target};

#[derive(Arbitrary, Debug)]
enum Input {
    Valid(Position, ValidRequest),
    Any(Position, OwnedRequest),
}

/// The request without what a WQE does not keep.
fn essence(mut request: OwnedRequest) -> OwnedRequest {
    if request.op == Op::Nop {
        request.target = Target::default();
    }
    if let OwnedPayload::Sges(sges) = &mut request.payload {
        let first = sges.first().copied();
        sges.retain(|sge| sge.len != 0);
        if sges.is_empty() && matches!(request.op, Op::WriteAtomicAdd { .. }) {
            sges.extend(first);
        }
    }
    request
}

/// Returns whether the request encodes.
fn check(position: Position, request: &OwnedRequest, decoded: &OwnedRequest) -> bool {
    let expected = naive::encode(&request.request(), position.depth.get(), position.pi.0);
    match (request.request().encode(position), expected) {
        (Ok(wqe), Some(expected)) => {
            assert_eq!(wqe.as_bytes(), expected);
            assert_eq!(wqe.doorbell().0, position.pi.0.wrapping_add(expected.len() as u32 / 64));
            assert_eq!(wqe.blocks()[0].wqe_blocks(), Ok(expected.len() / 64));
            assert_eq!(Decoded::new(wqe.blocks()).unwrap().request(), decoded.request());
            true
        }
        (Err(error), None) => {
            assert!(error.to_string().contains("; "), "no cure in: {error}");
            false
        }
        (ours, naive) => panic!("the encoder gives {ours:?}, and the naive one {naive:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    match input {
        Input::Valid(position, ValidRequest(request)) => {
            assert!(check(position, &request, &request))
        }
        Input::Any(position, request) => _ = check(position, &request, &essence(request.clone())),
    }
});
