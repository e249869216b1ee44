//! The reference vectors as the library's values. This reader shares no code with the command's.

use std::fmt::Debug;
use std::str::FromStr;

use serde_json::Value;
use udma::cq::{Arrival, Cqe, CqeError, Entry, InlineData, Side, Status};
use udma::sqe::{
    BLOCK_BYTES, Block, Counter, Flags, Id, Key, Op, Payload, Position, Reduce, Request, Sge,
    Signal, Target, Token, Tpn,
};
use zerocopy::FromBytes;

pub const WQE_JSONL: &str = include_str!("../vectors/wqe.jsonl");
pub const CQE_JSONL: &str = include_str!("../vectors/cqe.jsonl");
pub const LAYOUT_JSON: &str = include_str!("../vectors/layout.json");

/// One line of `wqe.jsonl`.
pub struct WqeVector {
    pub name: String,
    pub position: Position,
    /// The expected blocks, in WQE order.
    pub bytes: Vec<u8>,
    pub doorbell: Counter,
    /// The whole line.
    pub json: Value,
    sges: Vec<Sge>,
    inline: Option<Vec<u8>>,
}

impl WqeVector {
    pub fn request(&self) -> Request<'_> {
        let json = &self.json["request"];
        Request {
            op: op(json),
            target: json.get("target").map(target).unwrap_or_default(),
            payload: self.inline.as_deref().map_or(Payload::Sges(&self.sges), Payload::Inline),
            flags: flags(&json["flags"]),
            reduce: json.get("reduce").map(|reduce| Reduce {
                element: parse(&reduce["type"]),
                operator: parse(&reduce["op"]),
            }),
        }
    }

    /// [`Self::bytes`] as blocks.
    pub fn blocks(&self) -> Vec<Block> {
        self.bytes.chunks(BLOCK_BYTES).map(|block| Block::read_from_bytes(block).unwrap()).collect()
    }
}

/// One line of `cqe.jsonl`.
pub struct CqeVector {
    pub name: String,
    pub cqe: Cqe,
    /// A `flush_done` reports neither status nor `entry_idx`; here they are `Success` and 0.
    pub expected: Result<Entry, CqeError>,
    /// The whole line.
    pub json: Value,
}

impl CqeVector {
    /// Whether unused bits hold junk, which an encoder would not write.
    pub fn is_noisy(&self) -> bool {
        self.name.contains("noise")
    }
}

pub fn wqes() -> Vec<WqeVector> {
    let vector = |json: Value| {
        let (ring, request) = (&json["ring"], &json["request"]);
        let sges = request["sges"].as_array().into_iter().flatten();
        WqeVector {
            name: parse(&json["name"]),
            position: Position::new(number(&ring["depth"]), number(&ring["pi"])).unwrap(),
            bytes: bytes(&json["bytes"]),
            doorbell: Counter(number(&json["doorbell"])),
            sges: sges.map(|sge| Sge::new(wide(&sge["addr"]), number(&sge["len"]))).collect(),
            inline: request.get("inline").map(bytes),
            json,
        }
    };
    lines(WQE_JSONL, 210).map(vector).collect()
}

/// The first WQE vector whose name contains `part`.
pub fn wqe(part: &str) -> WqeVector {
    wqes().into_iter().find(|vector| vector.name.contains(part)).expect(part)
}

pub fn cqes() -> Vec<CqeVector> {
    let vector = |json: Value| CqeVector {
        name: parse(&json["name"]),
        cqe: Cqe::read_from_bytes(&bytes(&json["bytes"])).unwrap(),
        expected: entry(&json["completion"]),
        json,
    };
    lines(CQE_JSONL, 60).map(vector).collect()
}

/// The first CQE vector whose name contains `part`.
pub fn cqe(part: &str) -> CqeVector {
    cqes().into_iter().find(|vector| vector.name.contains(part)).expect(part)
}

/// The count keeps a loop over the vectors from passing because some are missing.
fn lines(file: &str, count: usize) -> impl Iterator<Item = Value> {
    assert_eq!(file.lines().count(), count);
    file.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn op(request: &Value) -> Op {
    let addr = || wide(&request["remote_addr"]);
    let imm = || wide(&request["imm"]);
    let operands = &request["operands"];
    match text(&request["op"]) {
        "send" => Op::Send,
        "send_imm" => Op::SendImm { imm: imm() },
        "send_inv" => Op::SendInv { invalidate: key(&request["invalidate"]) },
        "write" => Op::Write { addr: addr() },
        "write_imm" => {
            Op::WriteImm { addr: addr(), imm: imm(), receiver: key(&request["receiver"]) }
        }
        "write_notify" => {
            Op::WriteNotify { addr: addr(), notify: signal(&request["notify"], "data") }
        }
        "read" => Op::Read { addr: addr() },
        "cas" => Op::Cas {
            addr: addr(),
            compare: wide(&operands["compare"]),
            swap: wide(&operands["swap"]),
        },
        "faa" => Op::Faa { addr: addr(), add: wide(&operands["add"]) },
        "nop" => Op::Nop,
        "write_atomic_add" => {
            Op::WriteAtomicAdd { addr: addr(), add: signal(&request["atomic_add"], "add") }
        }
        other => panic!("unknown op {other}"),
    }
}

fn flags(json: &Value) -> Flags {
    Flags {
        order: parse(&json["order"]),
        comp_order: json["comp_order"].as_bool().unwrap(),
        fence: json["fence"].as_bool().unwrap(),
        solicited: json["solicited"].as_bool().unwrap(),
        cqe: json["cqe"].as_bool().unwrap(),
    }
}

fn target(json: &Value) -> Target {
    let token = (!json["token"].is_null()).then(|| Token(number(&json["token"])));
    Target::new(parse(&json["eid"]), tpn(&json["tpn"]), id(&json["id"]), token)
        .with_jetty_type(parse(&json["jetty_type"]))
        .with_hint(number(&json["hint"]))
}

fn signal(json: &Value, value: &str) -> Signal {
    Signal { key: key(json), addr: wide(&json["addr"]), value: wide(&json[value]) }
}

fn entry(json: &Value) -> Result<Entry, CqeError> {
    if json["error"] == "invalid_status" {
        let (code, subcode) = (number(&json["status_code"]), number(&json["substatus_code"]));
        return Err(CqeError::InvalidStatus { code, subcode });
    }
    let flush_done = json["status"] == "flush_done";
    Ok(Entry {
        side: match text(&json["side"]) {
            "recv" => receive(json),
            _ if flush_done => Side::FlushDone { user_data: wide(&json["user_data"]) },
            _ => Side::Send { user_data: wide(&json["user_data"]) },
        },
        owner: json["owner"] == 1,
        is_jetty: json["is_jetty"].as_bool().unwrap(),
        status: if flush_done { Status::Success } else { parse(&json["status"]) },
        entry_idx: if flush_done { 0 } else { number(&json["entry_idx"]) },
        local_id: id(&json["local_id"]),
        remote_eid: parse(&json["remote"]["eid"]),
        remote_id: id(&json["remote"]["id"]),
        tpn: tpn(&json["tpn"]),
        byte_count: number(&json["byte_count"]),
    })
}

fn receive(json: &Value) -> Side {
    let arrival = match text(&json["op"]) {
        "send" => Arrival::Send,
        "send_imm" => Arrival::SendImm(wide(&json["imm"])),
        "send_inv" => Arrival::SendInv(key(&json["invalidate"])),
        "write_imm" => Arrival::WriteImm(wide(&json["imm"])),
        other => panic!("unknown receive op {other}"),
    };
    let inline = json.get("inline").map(|data| InlineData::new(arrival, &bytes(data)).unwrap());
    Side::Receive { arrival, inline }
}

fn key(json: &Value) -> Key {
    Key { id: id(&json["id"]), token: Token(number(&json["token"])) }
}

fn id(json: &Value) -> Id {
    Id::new(number(json)).unwrap()
}

fn tpn(json: &Value) -> Tpn {
    Tpn::new(number(json)).unwrap()
}

pub fn text(json: &Value) -> &str {
    json.as_str().unwrap()
}

pub fn number<T: TryFrom<u64, Error: Debug>>(json: &Value) -> T {
    json.as_u64().unwrap().try_into().unwrap()
}

fn parse<T: FromStr<Err: Debug>>(json: &Value) -> T {
    text(json).parse().unwrap()
}

fn wide<T: TryFrom<u128, Error: Debug>>(json: &Value) -> T {
    u128::from_str_radix(text(json).strip_prefix("0x").unwrap(), 16).unwrap().try_into().unwrap()
}

fn bytes(json: &Value) -> Vec<u8> {
    hex::decode(text(json)).unwrap()
}
