//! The `completion` object, from an [`Entry`].

use serde::Serialize;
use udma::cq::{Arrival, Entry, Side};

use super::values::{Bytes, Hex, KeyJson};

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub struct CompletionJson {
    side: &'static str,
    owner: u8,
    is_jetty: bool,
    status: &'static str,
    entry_idx: Option<u16>,
    local_id: u32,
    remote: Remote,
    tpn: u32,
    byte_count: u32,
    user_data: Option<Hex>,
    op: Option<String>,
    imm: Option<Hex>,
    invalidate: Option<KeyJson>,
    inline: Option<Bytes>,
}

#[derive(Default, Serialize)]
struct Remote {
    eid: String,
    id: u32,
}

impl From<Entry> for CompletionJson {
    fn from(entry: Entry) -> Self {
        let mut json = Self {
            side: "send",
            owner: entry.owner.into(),
            is_jetty: entry.is_jetty,
            status: entry.status.name(),
            entry_idx: Some(entry.entry_idx),
            local_id: entry.local_id.get(),
            remote: Remote { eid: entry.remote_eid.to_string(), id: entry.remote_id.get() },
            tpn: entry.tpn.get(),
            byte_count: entry.byte_count,
            ..Self::default()
        };
        match entry.side {
            Side::Send { user_data } => json.user_data = Some(Hex(user_data)),
            Side::FlushDone { user_data } => {
                json.status = "flush_done";
                json.entry_idx = None;
                json.user_data = Some(Hex(user_data));
            }
            Side::Receive { arrival, inline } => {
                json.side = "recv";
                json.op = Some(arrival.opcode().to_string());
                json.inline = inline.map(|message| Bytes(message.to_vec()));
                match arrival {
                    Arrival::Send => {}
                    Arrival::SendImm(imm) | Arrival::WriteImm(imm) => json.imm = Some(Hex(imm)),
                    Arrival::SendInv(key) => json.invalidate = Some(KeyJson(key)),
                }
            }
        }
        json
    }
}
