//! Faults of the vendor's drivers that lie in the formats, and that ours must not share.

use std::ptr;

use memmap2::MmapOptions;
use udma::cq::{CqeError, Entry, Status};
use udma::sqe::Payload::{Inline, Sges};
use udma::sqe::{
    DecodeError, Decoded, Eid, Id, Op, Opcode, Request, RequestError, Sge, Target, Token, Tpn,
};
use zerocopy::IntoBytes;

use crate::support::vectors::{cqe, wqe};
use crate::{encode, encode_op, signal, too_wide};

fn atomic_add(eid: u128, target_token: u32, add_token: u32) -> Request<'static> {
    let target = Target::new(Eid(eid), Tpn::default(), Id::default(), Some(Token(target_token)));
    Request::new(Op::WriteAtomicAdd { addr: 0, add: signal(0, add_token) }, target, Inline(&[]))
}

#[test]
fn a_length_is_not_cut_to_32_bits() {
    let sge = |len| Sge::of(ptr::slice_from_raw_parts(ptr::null(), len));
    assert_eq!(sge((1 << 32) - 1), Ok(Sge::new(0, u32::MAX)));
    assert_eq!(sge((1 << 32) + 8), Err(too_wide("SGE length", (1 << 32) + 8, 32)));
    assert_eq!(Sges(&[Sge::new(0, u32::MAX), Sge::new(0, 9)]).len(), (1 << 32) + 8);
}

#[test]
fn write_atomic_add_does_not_leak_its_token_into_the_local_token_id() {
    let wqe = encode(atomic_add(0, u32::MAX, 0)).unwrap();
    assert_eq!(wqe.as_bytes()[20..24], [0xff; 4]);
    assert_eq!(wqe.as_bytes()[32..40], [0; 8]);
}

#[test]
fn write_atomic_add_does_not_cut_its_eid_or_its_second_token() {
    encode(atomic_add((1 << 32) - 1, 0, (1 << 24) - 1)).unwrap();
    let expected = too_wide("write_atomic_add's EID", 1 << 32, 32);
    assert_eq!(encode(atomic_add(1 << 32, 0, 0)), Err(expected));
    let expected = too_wide("write_atomic_add's second token", 1 << 24, 24);
    assert_eq!(encode(atomic_add(0, 0, 1 << 24)), Err(expected));
}

#[test]
fn the_length_of_write_atomic_add_is_not_taken_for_an_sge_count() {
    let blocks = wqe("write_atomic_add_sge1_ones").blocks();
    assert_eq!(blocks.as_bytes()[11], 0xff);
    assert_eq!(blocks[0].wqe_blocks(), Ok(1));
}

#[test]
fn the_inline_size_check_does_not_wrap_at_32_bits() {
    let len = (1 << 32) + 4;
    // Address space only: no page of it is touched.
    let bytes = MmapOptions::new().len(len).no_reserve_swap().map_anon().unwrap();
    let expected = RequestError::InlineTooLong { opcode: Opcode::Send, len, max: 208 };
    assert_eq!(encode_op(Op::Send, Inline(&bytes)), Err(expected));
}

#[test]
fn the_inline_flag_is_not_accepted_on_read() {
    let atomics = [Op::Cas { addr: 0, compare: 0, swap: 0 }, Op::Faa { addr: 0, add: 0 }];
    for op in [Op::Read { addr: 0 }].into_iter().chain(atomics) {
        let expected = RequestError::NoInlineForm { opcode: op.opcode() };
        assert_eq!(encode_op(op, Inline(&[0; 8])), Err(expected));
    }
    let mut blocks = wqe("read_sge1").blocks();
    blocks.as_mut_bytes()[2] |= 0x40;
    let expected =
        DecodeError::Undefined { opcode: Opcode::Read, field: "the inline flag", value: 1 };
    assert_eq!(Decoded::new(&blocks).unwrap_err(), expected);
}

#[test]
fn oversized_ids_and_tpns_are_not_cut() {
    assert_eq!(Id::new(0xf_ffff).map(Id::get), Ok(0xf_ffff));
    assert_eq!(Id::new(1 << 20), Err(too_wide("id", 1 << 20, 20)));
    assert_eq!(Tpn::new(0xff_ffff).map(Tpn::get), Ok(0xff_ffff));
    assert_eq!(Tpn::new(1 << 24), Err(too_wide("tpn", 1 << 24, 24)));
}

#[test]
fn an_unknown_receive_op_is_not_a_success() {
    let mut cqe = cqe("recv_success_send").cqe;
    for op in 4..=7 {
        cqe.as_mut_bytes()[0] = op << 4 | 1;
        let error = Entry::decode(&cqe).unwrap_err();
        assert_eq!(error, CqeError::UnknownOpcode(op));
        assert_eq!(Status::from(error), Status::UnsupportedOpcode);
    }
}

#[test]
fn an_inline_receive_does_not_trust_byte_count() {
    for (name, max) in [
        ("send_inline20", 20),
        ("send_imm_inline12", 12),
        ("send_inv_inline12", 12),
        ("write_imm_inline12", 12),
    ] {
        let mut cqe = cqe(name).cqe;
        for len in [max as u32 + 1, 256, u32::MAX] {
            cqe.byte_count = len;
            let error = Entry::decode(&cqe).unwrap_err();
            assert_eq!(error, CqeError::InlineTooLong { len, max });
            assert_eq!(Status::from(error), Status::LocalLength);
        }
    }
}
