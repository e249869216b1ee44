//! An encoder that shares nothing with the library's. Fields of the vendor's structs are placed by
//! `layout.json`; those that have no struct there, by their byte, bit and width.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;
use udma::sqe::{
    Element, JettyType, Key, Op, Operator, Order, Payload, Reduce, Request, Sge, Signal,
};

const HEADER: &str = "aclshmemi_sqe_ctx_t";
const SGE: &str = "aclshmemi_sge_ctx_t";
const NOTIFY: &str = "aclshmemi_notify_ctx_t";

/// A byte, a bit in it, and a width.
type Place = [usize; 3];

static LAYOUT: LazyLock<HashMap<&str, HashMap<String, Place>>> = LazyLock::new(|| {
    let json: Value =
        serde_json::from_str(include_str!("../../../tests/vectors/layout.json")).unwrap();
    let field = |field: &Value| {
        let place = ["byte_offset", "bit_offset", "bit_width"]
            .map(|key| field[key].as_u64().unwrap() as usize);
        (field["name"].as_str().unwrap().to_owned(), place)
    };
    let fields = |name: &str| {
        json["structs"][name]["fields"].as_array().unwrap().iter().map(field).collect()
    };
    [HEADER, SGE, NOTIFY].map(|name| (name, fields(name))).into()
});

/// Four blocks, and whether every rule has held so far.
struct Draft {
    bytes: [u8; 256],
    is_valid: bool,
}

impl Draft {
    fn require(&mut self, rule: bool) {
        self.is_valid &= rule;
    }

    /// A value that is too wide, or lies past the fourth block, breaks a rule.
    fn put(&mut self, [byte, bit, width]: Place, value: impl Into<u128>) {
        let mut rest = value.into();
        for at in (8 * byte + bit..).take(width) {
            match self.bytes.get_mut(at / 8) {
                Some(byte) => *byte |= (rest as u8 & 1) << (at % 8),
                None => self.is_valid = false,
            }
            rest >>= 1;
        }
        self.require(rest == 0);
    }

    fn field(&mut self, (name, start): (&str, usize), field: &str, value: impl Into<u128>) {
        let [byte, bit, width] = LAYOUT[name][field];
        self.put([start + byte, bit, width], value);
    }

    fn header(&mut self, field: &str, value: impl Into<u128>) {
        self.field((HEADER, 0), field, value);
    }

    fn key(&mut self, byte: usize, key: Key) {
        self.put([byte, 0, 20], key.id.get());
        self.put([byte + 4, 0, 32], key.token.0);
    }

    fn address(&mut self, addr: u64) {
        self.header("rmt_addr_l_or_token_id", addr as u32);
        self.header("rmt_addr_h_or_token_value", addr >> 32);
    }

    fn flags(&mut self, request: &Request) {
        let flags = request.flags;
        let order: u8 = match flags.order {
            Order::None => 0,
            Order::Relaxed => 1,
            Order::Strong => 2,
        };
        let (inline, udf) =
            (matches!(request.payload, Payload::Inline(_)), request.reduce.is_some());
        let bits = [flags.comp_order, flags.fence, flags.solicited, flags.cqe, inline, udf];
        self.header(
            "flag",
            (2..8).zip(bits).fold(order, |all, (at, bit)| all | u8::from(bit) << at),
        );
    }

    fn target(&mut self, Request { op, target, .. }: &Request) {
        let jetty_type: u8 = match target.jetty_type() {
            JettyType::Jfr => 0,
            JettyType::Jetty => 1,
            JettyType::Group => 2,
        };
        self.header("token_en", target.token().is_some());
        self.header("rmt_jetty_type", jetty_type);
        self.header("target_hint", target.hint());
        self.header("tp_id", target.tpn().get());
        self.header("rmt_jetty_or_seg_id", target.id().get());
        let (eid, token) = (target.eid().0, target.token().map_or(0, |token| token.0));
        if let Op::WriteAtomicAdd { .. } = op {
            self.put([16, 0, 32], eid);
            self.put([20, 0, 32], token);
        } else {
            self.header("rmt_eid_l", eid as u64);
            self.header("rmt_eid_h", eid >> 64);
            self.header("rmt_token_value", token);
        }
    }

    fn notify(&mut self, Signal { key, addr, value }: Signal) {
        self.require(addr.is_multiple_of(8));
        for (field, value) in [
            ("notify_token_id", key.id.get()),
            ("notify_token_value", key.token.0),
            ("notify_addr_l", addr as u32),
            ("notify_addr_h", (addr >> 32) as u32),
            ("notify_data_l", value as u32),
            ("notify_data_h", (value >> 32) as u32),
        ] {
            self.field((NOTIFY, 48), field, value);
        }
    }

    fn atomic(&mut self, addr: u64, sges: &[Sge], widths: &[u32], operands: &[u128]) {
        let [sge] = *sges else { return self.require(false) };
        if !widths.contains(&sge.len) {
            return self.require(false);
        }
        self.require((addr | sge.addr).is_multiple_of(sge.len.into()));
        let width = sge.len as usize;
        for (index, &operand) in operands.iter().enumerate() {
            self.put([64 + index * width, 0, 8 * width], operand);
        }
    }

    fn atomic_add(&mut self, addr: u64, add: Signal, payload: Payload, sges: &[Sge]) {
        self.require(add.addr.is_multiple_of(8));
        self.put([24, 0, 64], addr);
        self.put([32, 0, 20], add.key.id.get());
        self.put([36, 0, 24], add.key.token.0);
        self.put([40, 0, 64], add.addr);
        self.put([48, 0, 64], add.value);
        if let Payload::Sges(all) = payload {
            let Some(sge) = sges.first().or(all.first()) else { return self.require(false) };
            self.put([11, 0, 8], sge.len as u8);
            self.put([14, 4, 10], sge.len >> 8);
            self.put([56, 0, 64], sge.addr);
        }
    }

    fn reduce(&mut self, Reduce { element, operator }: Reduce, request: &Request, sges: &[Sge]) {
        let (code, size): (u8, u64) = match element {
            Element::I8 => (0, 1),
            Element::I16 => (1, 2),
            Element::I32 => (2, 4),
            Element::U8 => (3, 1),
            Element::U16 => (4, 2),
            Element::U32 => (5, 4),
            Element::F16 => (6, 2),
            Element::F32 => (7, 4),
            Element::Bf16 => (8, 2),
            Element::Bf16Sat => (9, 2),
        };
        let operator: u8 = match operator {
            Operator::Max => 8,
            Operator::Min => 9,
            Operator::Add => 10,
            Operator::Equal => 11,
        };
        self.header("reduce_data_type", code);
        self.header("reduce_opcode", operator);
        let (Op::Write { addr } | Op::WriteNotify { addr, .. } | Op::Read { addr }) = request.op
        else {
            return self.require(false);
        };
        self.require(addr.is_multiple_of(size));
        self.require(sges.iter().all(|sge| (sge.addr | u64::from(sge.len)).is_multiple_of(size)));
        if let Payload::Inline(bytes) = request.payload {
            self.require((bytes.len() as u64).is_multiple_of(size));
        }
    }

    fn operands(&mut self, request: &Request, sges: &[Sge]) {
        match request.op {
            Op::SendImm { imm } => self.put([40, 0, 64], imm),
            Op::SendInv { invalidate } => self.key(40, invalidate),
            Op::Write { addr } | Op::Read { addr } => self.address(addr),
            Op::WriteImm { addr, imm, receiver } => {
                self.address(addr);
                self.put([48, 0, 64], imm);
                self.key(56, receiver);
            }
            Op::WriteNotify { addr, notify } => {
                self.address(addr);
                self.notify(notify);
            }
            Op::Cas { addr, compare, swap } => {
                self.address(addr);
                self.atomic(addr, sges, &[4, 8, 16], &[swap, compare]);
            }
            Op::Faa { addr, add } => {
                self.address(addr);
                self.atomic(addr, sges, &[4, 8], &[add.into()]);
            }
            Op::WriteAtomicAdd { addr, add } => self.atomic_add(addr, add, request.payload, sges),
            Op::Send | Op::Nop | Op::Swap { .. } | Op::Store { .. } | Op::Load { .. } => {}
        }
    }
}

/// The WQE, unless the format cannot carry the request.
pub fn encode(request: &Request, depth: u32, pi: u32) -> Option<Vec<u8>> {
    let (code, mut end, max_sges, max_inline, blocks): (u8, _, _, _, _) = match request.op {
        Op::Send => (0x00, 48, 13, Some(208), None),
        Op::SendImm { .. } => (0x01, 48, 13, Some(208), None),
        Op::SendInv { .. } => (0x02, 48, 13, Some(208), None),
        Op::Write { .. } => (0x03, 48, 13, Some(208), None),
        Op::WriteImm { .. } => (0x04, 64, 12, Some(192), None),
        Op::WriteNotify { .. } => (0x05, 80, 11, Some(176), None),
        Op::Read { .. } => (0x06, 48, 6, None, None),
        Op::Cas { .. } => (0x07, 48, 1, None, Some(2)),
        Op::Faa { .. } => (0x0b, 48, 1, None, Some(2)),
        Op::Nop => (0x11, 48, 0, None, Some(1)),
        Op::WriteAtomicAdd { .. } => (0x19, 56, 1, Some(8), Some(1)),
        Op::Swap { .. } | Op::Store { .. } | Op::Load { .. } => return None,
    };
    let mut draft = Draft { bytes: [0; 256], is_valid: true };
    let mut sges = Vec::new();
    match request.payload {
        Payload::Sges(all) => sges.extend(all.iter().filter(|sge| sge.len != 0)),
        Payload::Inline(bytes) => {
            draft.require(bytes.len() <= max_inline?);
            draft.header("inline_msg_len", bytes.len() as u64);
            for &byte in bytes {
                draft.put([end, 0, 8], byte);
                end += 1;
            }
        }
    }
    draft.require(sges.len() <= max_sges);
    if !matches!(request.op, Op::WriteAtomicAdd { .. }) {
        draft.header("sge_num", sges.len() as u64);
        for &Sge { len, addr, .. } in &sges {
            draft.field((SGE, end), "len", len);
            draft.field((SGE, end), "va", addr);
            end += 16;
        }
    }
    draft.header("opcode", code);
    draft.header("owner", (pi / depth).is_multiple_of(2));
    draft.flags(request);
    if request.op != Op::Nop {
        draft.target(request);
    }
    draft.operands(request, &sges);
    if let Some(reduce) = request.reduce {
        draft.reduce(reduce, request, &sges);
    }
    draft.is_valid.then(|| draft.bytes[..64 * blocks.unwrap_or(end.div_ceil(64))].to_vec())
}
