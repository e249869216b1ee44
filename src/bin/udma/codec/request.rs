//! The `request` object, to and from a [`Request`].
//!
//! Reading takes out each key that the opcode needs, so whatever is left does not apply to it.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_with::rust::unwrap_or_skip;
use serde_with::{As, DisplayFromStr};
use udma::sqe::{
    Eid, Element, Flags, Id, JettyType, Key, Op, Opcode, Operator, Order, Payload, Position,
    Reduce, Request, RequestError, Sge, Signal, Target, Token, Tpn, Wqe,
};

use super::values::{AddrJson, Bytes, Hex, IdJson, KeyJson, TokenJson, TpnJson, name};

#[serde_with::apply(
    Option => #[serde(default, with = "unwrap_or_skip", skip_serializing_if = "Option::is_none")]
)]
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct RequestJson {
    #[serde(with = "name")]
    op: Opcode,
    #[serde(with = "FlagsJson")]
    flags: Flags,
    target: Option<TargetJson>,
    remote_addr: Option<Hex>,
    sges: Option<Vec<SgeJson>>,
    inline: Option<Bytes>,
    imm: Option<Hex>,
    receiver: Option<KeyJson>,
    invalidate: Option<KeyJson>,
    notify: Option<NotifyJson>,
    atomic_add: Option<AtomicAddJson>,
    operands: Option<Operands>,
    reduce: Option<ReduceJson>,
}

impl From<Request<'_>> for RequestJson {
    fn from(Request { op, target, payload, flags, reduce }: Request) -> Self {
        let mut json = Self {
            op: op.opcode(),
            flags,
            target: (op != Op::Nop).then(|| target.into()),
            remote_addr: op.remote_addr().map(Hex),
            sges: None,
            inline: None,
            imm: None,
            receiver: None,
            invalidate: None,
            notify: None,
            atomic_add: None,
            operands: None,
            reduce: reduce.map(ReduceJson),
        };
        match payload {
            _ if json.op.max_sges() == 0 => {}
            Payload::Sges(sges) => json.sges = Some(sges.iter().copied().map(SgeJson).collect()),
            Payload::Inline(bytes) => json.inline = Some(Bytes(bytes.into())),
        }
        match op {
            Op::SendImm { imm } => json.imm = Some(Hex(imm)),
            Op::SendInv { invalidate } => json.invalidate = Some(KeyJson(invalidate)),
            Op::WriteImm { imm, receiver, .. } => {
                json.imm = Some(Hex(imm));
                json.receiver = Some(KeyJson(receiver));
            }
            Op::WriteNotify { notify, .. } => json.notify = Some(notify.into()),
            Op::WriteAtomicAdd { add, .. } => json.atomic_add = Some(add.into()),
            Op::Cas { compare, swap, .. } => {
                let (swap, compare) = (Some(Hex(swap)), Some(Hex(compare)));
                json.operands = Some(Operands { swap, compare, add: None });
            }
            Op::Faa { add, .. } => {
                json.operands = Some(Operands { swap: None, compare: None, add: Some(Hex(add)) });
            }
            _ => {}
        }
        json
    }
}

/// Takes a key that the opcode needs out of `$json`.
macro_rules! take {
    ($json:ident.$key:ident) => {
        $json
            .$key
            .take()
            .with_context(|| format!("{} needs the key `{}`; add it", $json.op, stringify!($key)))?
    };
}

impl RequestJson {
    /// The WQE that posting this request at `position` writes.
    pub fn encode(mut self, position: Position) -> Result<Wqe> {
        let op = self.take_op()?;
        let (sges, inline): (Vec<Sge>, Bytes);
        let request = if op == Op::Nop {
            Request::nop()
        } else {
            let target = take!(self.target).into();
            let payload = match (self.sges.take(), self.inline.take()) {
                (Some(list), None) => {
                    sges = list.into_iter().map(|sge| sge.0).collect();
                    Payload::Sges(&sges)
                }
                (None, Some(bytes)) => {
                    inline = bytes;
                    Payload::Inline(&inline.0)
                }
                _ => bail!("{} needs exactly one of the keys `sges` and `inline`", self.op),
            };
            Request::new(op, target, payload)
        };
        let reduce = self.reduce.take().map(|reduce| reduce.0);
        self.refuse_leftovers()?;
        Ok(Request { flags: self.flags, reduce, ..request }.encode(position)?)
    }

    fn take_op(&mut self) -> Result<Op> {
        Ok(match self.op {
            Opcode::Send => Op::Send,
            Opcode::SendImm => Op::SendImm { imm: take!(self.imm).0 },
            Opcode::SendInv => Op::SendInv { invalidate: take!(self.invalidate).0 },
            Opcode::Write => Op::Write { addr: take!(self.remote_addr).0 },
            Opcode::WriteImm => Op::WriteImm {
                addr: take!(self.remote_addr).0,
                imm: take!(self.imm).0,
                receiver: take!(self.receiver).0,
            },
            Opcode::WriteNotify => Op::WriteNotify {
                addr: take!(self.remote_addr).0,
                notify: take!(self.notify).into(),
            },
            Opcode::Read => Op::Read { addr: take!(self.remote_addr).0 },
            Opcode::Cas => match take!(self.operands) {
                Operands { swap: Some(Hex(swap)), compare: Some(Hex(compare)), add: None } => {
                    Op::Cas { addr: take!(self.remote_addr).0, compare, swap }
                }
                _ => bail!("cas needs `operands` with exactly the keys `swap` and `compare`"),
            },
            Opcode::Faa => match take!(self.operands) {
                Operands { swap: None, compare: None, add: Some(Hex(add)) } => {
                    Op::Faa { addr: take!(self.remote_addr).0, add }
                }
                _ => bail!("faa needs `operands` with exactly the key `add`"),
            },
            Opcode::Nop => Op::Nop,
            Opcode::WriteAtomicAdd => Op::WriteAtomicAdd {
                addr: take!(self.remote_addr).0,
                add: take!(self.atomic_add).into(),
            },
            opcode @ (Opcode::Swap | Opcode::Store | Opcode::Load) => {
                bail!(RequestError::NoLayout { opcode })
            }
        })
    }

    fn refuse_leftovers(&self) -> Result<()> {
        let left = serde_json::to_value(self)?;
        let mut keys = left.as_object().into_iter().flat_map(serde_json::Map::keys);
        match keys.find(|key| !matches!(key.as_str(), "op" | "flags")) {
            Some(key) => bail!("the key `{key}` does not apply to {}; remove it", self.op),
            None => Ok(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Flags", deny_unknown_fields, expecting = "an object")]
struct FlagsJson {
    #[serde(with = "name")]
    order: Order,
    comp_order: bool,
    fence: bool,
    solicited: bool,
    cqe: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct TargetJson {
    #[serde(with = "As::<DisplayFromStr>")]
    eid: Eid,
    #[serde(with = "TpnJson")]
    tpn: Tpn,
    #[serde(with = "name")]
    jetty_type: JettyType,
    hint: u8,
    #[serde(with = "IdJson")]
    id: Id,
    // Naming the deserializer makes the key required, so that no token is left out by mistake.
    #[serde(deserialize_with = "Option::deserialize")]
    token: Option<u32>,
}

impl From<Target> for TargetJson {
    fn from(target: Target) -> Self {
        Self {
            eid: target.eid(),
            tpn: target.tpn(),
            jetty_type: target.jetty_type(),
            hint: target.hint(),
            id: target.id(),
            token: target.token().map(|token| token.0),
        }
    }
}

impl From<TargetJson> for Target {
    fn from(TargetJson { eid, tpn, jetty_type, hint, id, token }: TargetJson) -> Self {
        Self::new(eid, tpn, id, token.map(Token)).with_jetty_type(jetty_type).with_hint(hint)
    }
}

#[derive(Serialize, Deserialize)]
struct SgeJson(#[serde(with = "SgeFields")] Sge);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Sge", deny_unknown_fields, expecting = "an object")]
struct SgeFields {
    #[serde(with = "AddrJson")]
    addr: u64,
    len: u32,
    #[serde(skip)]
    token_id: u32,
}

#[derive(Serialize, Deserialize)]
struct ReduceJson(#[serde(with = "ReduceFields")] Reduce);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reduce", deny_unknown_fields, expecting = "an object")]
struct ReduceFields {
    #[serde(rename = "type", with = "name")]
    element: Element,
    #[serde(rename = "op", with = "name")]
    operator: Operator,
}

#[serde_with::apply(
    Option => #[serde(default, with = "unwrap_or_skip", skip_serializing_if = "Option::is_none")]
)]
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Operands {
    swap: Option<Hex<u128>>,
    compare: Option<Hex<u128>>,
    add: Option<Hex>,
}

/// Defines the object for a [`Signal`] whose value has the key `$value`.
macro_rules! signal_json {
    ($name:ident, $value:ident) => {
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object")]
        struct $name {
            #[serde(with = "IdJson")]
            id: Id,
            #[serde(with = "TokenJson")]
            token: Token,
            addr: Hex,
            $value: Hex,
        }

        impl From<Signal> for $name {
            fn from(Signal { key: Key { id, token }, addr, value }: Signal) -> Self {
                Self { id, token, addr: Hex(addr), $value: Hex(value) }
            }
        }

        impl From<$name> for Signal {
            fn from($name { id, token, addr, $value }: $name) -> Self {
                Self { key: Key { id, token }, addr: addr.0, value: $value.0 }
            }
        }
    };
}

signal_json!(NotifyJson, data);
signal_json!(AtomicAddJson, add);
