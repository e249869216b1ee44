//! Each way in which a request, a WQE or a CQE is refused. `vendor_faults` has more.

use udma::cq::{CqeError, Entry, Status};
use udma::sqe::Payload::{Inline, Sges};
use udma::sqe::{
    DecodeError, Decoded, Eid, Element, Key, Op, Opcode, Operator, Position, Reduce, Request,
    RequestError, Sge,
};
use zerocopy::IntoBytes;

use crate::support::vectors::{cqe, wqe};
use crate::{encode, encode_op, signal, target, too_wide};

const WORD: Sge = Sge::new(0x1000, 8);

/// Each operation with an inline form, and the most SGEs and inline bytes that it takes.
fn transfers() -> [(Op, usize, usize); 7] {
    [
        (Op::Send, 13, 208),
        (Op::SendImm { imm: 0 }, 13, 208),
        (Op::SendInv { invalidate: Key::default() }, 13, 208),
        (Op::Write { addr: 0 }, 13, 208),
        (Op::WriteImm { addr: 0, imm: 0, receiver: Key::default() }, 12, 192),
        (Op::WriteNotify { addr: 0, notify: signal(0, 0) }, 11, 176),
        (Op::WriteAtomicAdd { addr: 0, add: signal(0, 0) }, 1, 8),
    ]
}

fn cas(addr: u64, compare: u128, swap: u128) -> Op {
    Op::Cas { addr, compare, swap }
}

fn reduce_f32(op: Op, sges: &[Sge]) -> RequestError {
    let reduce = Reduce { element: Element::F32, operator: Operator::Add };
    encode(Request::new(op, target(), Sges(sges)).with_reduce(reduce)).unwrap_err()
}

#[test]
fn too_many_sges() {
    let others = [(Op::Read { addr: 0 }, 6, 0), (cas(0, 0, 0), 1, 0), (Op::Nop, 0, 0)];
    for (op, max, _) in transfers().into_iter().chain(others) {
        let (opcode, count) = (op.opcode(), max + 1);
        encode_op(op, Sges(&vec![WORD; max])).unwrap();
        let refused = encode_op(op, Sges(&vec![WORD; count]));
        assert_eq!(refused, Err(RequestError::TooManySges { opcode, count, max }));
    }
}

#[test]
fn inline_too_long() {
    for (op, _, max) in transfers() {
        let (opcode, len) = (op.opcode(), max + 1);
        encode_op(op, Inline(&vec![0; max])).unwrap();
        let refused = encode_op(op, Inline(&vec![0; len]));
        assert_eq!(refused, Err(RequestError::InlineTooLong { opcode, len, max }));
    }
}

#[test]
fn write_atomic_add_needs_one_sge_of_18_bits() {
    let op = Op::WriteAtomicAdd { addr: 0, add: signal(0, 0) };
    let (opcode, max) = (op.opcode(), (1 << 18) - 1);
    assert_eq!(encode_op(op, Sges(&[])), Err(RequestError::MissingSge { opcode }));
    encode_op(op, Sges(&[Sge::new(0, max as u32)])).unwrap();
    let refused = encode_op(op, Sges(&[Sge::new(0, 1 << 18)]));
    assert_eq!(refused, Err(RequestError::TooLong { opcode, len: 1 << 18, max }));
}

#[test]
fn operands_wider_than_their_atomic() {
    let refusal = |op, width| encode_op(op, Sges(&[Sge::new(0, width)])).unwrap_err();
    assert_eq!(refusal(cas(0, 1 << 32, 0), 4), too_wide("compare operand", 1 << 32, 32));
    assert_eq!(refusal(cas(0, 0, 1 << 64), 8), too_wide("swap operand", 1 << 64, 64));
    assert_eq!(refusal(Op::Faa { addr: 0, add: 1 << 32 }, 4), too_wide("add operand", 1 << 32, 32));
}

#[test]
fn bad_atomic_width() {
    let faa = Op::Faa { addr: 0, add: 0 };
    for (op, width, widths) in
        [(cas(0, 0, 0), 0, "4, 8 or 16"), (cas(0, 0, 0), 12, "4, 8 or 16"), (faa, 16, "4 or 8")]
    {
        let expected = RequestError::BadAtomicWidth { opcode: op.opcode(), width, widths };
        assert_eq!(encode_op(op, Sges(&[Sge::new(0, width as u32)])), Err(expected));
    }
}

#[test]
fn misaligned() {
    let refusal = |op, sge| encode_op(op, Sges(&[sge])).unwrap_err();
    let notify = Op::WriteNotify { addr: 0, notify: signal(4, 0) };
    let add = Op::WriteAtomicAdd { addr: 0, add: signal(4, 0) };
    for (error, field, addr, align) in [
        (refusal(cas(8, 0, 0), Sge::new(0, 16)), "atomic address", 8, 16),
        (refusal(Op::Faa { addr: 0, add: 0 }, Sge::new(4, 8)), "atomic result address", 4, 8),
        (refusal(notify, WORD), "notify address", 4, 8),
        (refusal(add, WORD), "atomic add address", 4, 8),
        (reduce_f32(Op::Write { addr: 2 }, &[WORD]), "reduce address", 2, 4),
        (reduce_f32(Op::Read { addr: 0 }, &[Sge::new(2, 8)]), "local reduce address", 2, 4),
    ] {
        assert_eq!(error, RequestError::Misaligned { field, addr, align });
    }
}

#[test]
fn partial_element() {
    let expected = RequestError::PartialElement { len: 6, element: Element::F32 };
    assert_eq!(reduce_f32(Op::Write { addr: 0 }, &[Sge::new(0, 6)]), expected);
    // The sum is whole, but an element straddles the two ranges.
    assert_eq!(reduce_f32(Op::Write { addr: 0 }, &[Sge::new(0, 6), Sge::new(8, 2)]), expected);
}

#[test]
fn cannot_reduce() {
    for op in [Op::Send, cas(0, 0, 0), Op::WriteImm { addr: 0, imm: 0, receiver: Key::default() }] {
        assert_eq!(reduce_f32(op, &[WORD]), RequestError::CannotReduce { opcode: op.opcode() });
    }
}

#[test]
fn opcodes_without_a_layout_decode_but_do_not_encode() {
    let vector = wqe("write_sge1");
    let addr = vector.request().op.remote_addr().unwrap();
    for (code, op) in [(8, Op::Swap { addr }), (9, Op::Store { addr }), (10, Op::Load { addr })] {
        let mut blocks = vector.blocks();
        blocks.as_mut_bytes()[5] = code;
        let decoded = Decoded::new(&blocks).unwrap();
        assert_eq!(decoded.request().op, op);
        assert_eq!(encode(decoded.request()), Err(RequestError::NoLayout { opcode: op.opcode() }));
    }
}

#[test]
fn bad_depth() {
    for depth in [0, 32, 100, 65536] {
        let expected = RequestError::BadDepth { ring: "send ring", depth, max: 32768 };
        assert_eq!(Position::new(depth, 0), Err(expected));
    }
}

#[test]
fn bad_eid() {
    for text in ["", "1:2:3:4:5:6:7", "1:2:3:4:5:6:7:10000", "1:2:3:4:5:6:7:g"] {
        assert_eq!(text.parse::<Eid>(), Err(RequestError::BadEid(text.into())));
    }
}

/// Why the vector named `name` does not decode once its byte `offset` is `value`.
fn corrupted(name: &str, offset: usize, value: u8) -> DecodeError {
    let mut blocks = wqe(name).blocks();
    blocks.as_mut_bytes()[offset] = value;
    Decoded::new(&blocks).unwrap_err()
}

#[test]
fn unknown_opcode() {
    for code in [0x0c, 0x10, 0x1a, 0xff] {
        assert_eq!(corrupted("write_sge1", 5, code), DecodeError::UnknownOpcode(code));
    }
}

#[test]
fn truncated() {
    let blocks = wqe("write_sge13").blocks();
    for (given, needed) in [(0, 1), (1, 4), (3, 4)] {
        let error = Decoded::new(&blocks[..given]).unwrap_err();
        assert_eq!(error, DecodeError::Truncated { needed, given });
    }
}

#[test]
fn counts_out_of_range() {
    for (error, opcode, field, value, min, max) in [
        (corrupted("write_sge13", 11, 14), Opcode::Write, "sge_num", 14, 0, 13),
        (corrupted("read_sge6", 11, 7), Opcode::Read, "sge_num", 7, 0, 6),
        (corrupted("cas8", 11, 0), Opcode::Cas, "sge_num", 0, 1, 1),
        (corrupted("write_inline208", 6, 0x40), Opcode::Write, "inline_len", 209, 0, 208),
    ] {
        assert_eq!(error, DecodeError::OutOfRange { opcode, field, value, min, max });
    }
}

#[test]
fn undefined_values() {
    let reducing = "write_sge1_reduce";
    for (error, opcode, field, value) in [
        (corrupted("write_sge1", 2, 0x03), Opcode::Write, "order", 3),
        (corrupted("write_sge1", 3, 0x60), Opcode::Write, "jetty_type", 3),
        (corrupted("send_sge1", 2, 0x80), Opcode::Send, "the udf flag", 1),
        (corrupted(reducing, 36, 1), Opcode::Write, "udf_type", 1),
        (corrupted(reducing, 37, 0x8a), Opcode::Write, "reduce type", 10),
        (corrupted(reducing, 37, 0x70), Opcode::Write, "reduce op", 7),
        (corrupted("cas8", 48, 2), Opcode::Cas, "the SGE's length", 2),
        (corrupted("faa8", 48, 16), Opcode::Faa, "the SGE's length", 16),
    ] {
        assert_eq!(error, DecodeError::Undefined { opcode, field, value });
    }
}

#[test]
fn an_invalid_status_outranks_flush_done() {
    let mut cqe = cqe("flush_done").cqe;
    cqe.as_mut_bytes()[2..4].copy_from_slice(&[3, 7]);
    let error = Entry::decode(&cqe).unwrap_err();
    assert_eq!(error, CqeError::InvalidStatus { code: 7, subcode: 3 });
    assert_eq!(Status::from(error), Status::Invalid { code: 7, subcode: 3 });
}
