//! The kernel's tables of attributes, and its rules for matching a request against them.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::{ptr, slice};

use nix::errno::Errno;

use super::{Answer, Revision, recorded_trace};

/// `number name inputs > outputs`. Event commands are numbered from 1000. `ud` is the blobs.
const TABLES: &str = "
1 CREATE_CTX eid:16 eid_index:4 ud > async_fd:4 ud
2 ALLOC_TOKEN_ID ud flag:4 > token_id:4 handle:8 ud
3 FREE_TOKEN_ID handle:8 token_id:4 >
4 REGISTER_SEG va:8 len:8 token_id:4 token_id_handle:8 token:4 flag:4 ud > token_id:4 handle:8 ud
5 UNREGISTER_SEG handle:8 >
12 CREATE_JFR depth:4 flag:4 trans_mode:4 max_sge:1 min_rnr_timer:1 jfc_id:4 jfc_handle:8 token:4 \
   id:4 cookie:8 ud > id:4 depth:4 max_sge:1 handle:8 ud
13 MODIFY_JFR handle:8 mask:4 rx_threshold:4 state:4 ud > ud
15 DELETE_JFR handle:8 > async_events_reported:4
16 CREATE_JFC depth:4 flag:4 jfce_fd:4 cookie:8 ceqn:4 ud > id:4 depth:4 handle:8 ud
18 DELETE_JFC handle:8 > comp_events_reported:4 async_events_reported:4
19 CREATE_JFCE > fd:4
22 CREATE_JETTY id:4 jetty_flag:4 jfs_depth:4 jfs_flag:4 trans_mode:4 priority:1 max_send_sge:1 \
   max_send_rsge:1 max_inline_data:4 rnr_retry:1 err_timeout:1 send_jfc_id:4 send_jfc_handle:8 \
   jfr_depth:4 jfr_flag:4 max_recv_sge:1 min_rnr_timer:1 recv_jfc_id:4 recv_jfc_handle:8 token:4 \
   jfr_id:4 jfr_handle:8 jetty_grp_handle:8 is_jetty_grp:1 cookie:8 ud > id:4 handle:8 jfs_depth:4 \
   jfr_depth:4 max_send_sge:1 max_send_rsge:1 max_recv_sge:1 max_inline_data:4 ud
23 MODIFY_JETTY handle:8 mask:4 rx_threshold:4 state:4 ud > ud
24 QUERY_JETTY handle:8 > id:4 jetty_flag:4 jfs_depth:4 jfr_depth:4 jfs_flag:4 jfr_flag:4 \
   trans_mode:4 max_send_sge:1 max_send_rsge:1 max_recv_sge:1 max_inline_data:4 priority:1 \
   retry_cnt:1 rnr_retry:1 err_timeout:1 min_rnr_timer:1 jfr_id:4 token:4 rx_threshold:4 state:4
25 DELETE_JETTY handle:8 > async_events_reported:4
27 UNIMPORT_JETTY handle:8 >
36 USER_CTL in_addr:8 in_len:4 opcode:4 out_addr:8 out_len:4 ud >
40 QUERY_DEV_ATTR dev_name:64 >
46 GET_TP_LIST flag:4 trans_mode:4 local_eid:16 peer_eid:16 tp_cnt:4 ud > tp_cnt:4 tp_handle:1024 ud
47 IMPORT_JETTY_EX eid:16 id:4 flag:4 token:4 trans_mode:4 policy:4 type:4 tp_type:4 tp_handle:8 \
   peer_tp_handle:8 tag:8 tx_psn:4 rx_psn:4 stag:8 dtag:8 ud > tpn:4 handle:8 ud
56 EXCHANGE_TP_INFO flag:4 trans_mode:4 local_eid:16 peer_eid:16 tp_handle:8 tx_psn:4 \
   > peer_tp_handle:8 rx_psn:4
82 GET_JETTY_OPT handle:8 opt:8 buf:8 len:4 ud > buf:8 len:4 ud
1001 WAIT_JFCE max_event_cnt:4 time_out:4 > event_cnt:4 event_data:128
1002 GET_ASYNC_EVENT > event_type:4 event_data:8";

/// An attribute that the kernel knows.
#[derive(Clone)]
pub(super) struct Known {
    number: u8,
    pub(super) name: String,
    size: usize,
    count: usize,
    /// For the device's attributes: what was recorded.
    pub(super) recorded: Vec<u8>,
}

/// The outputs of the query for a device's attributes, which only the trace names.
static QUERIED: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let query = recorded_trace().find(|record| record["name"] == "QUERY_DEV_ATTR").unwrap();
    let asked = &query["attrs"].as_array().unwrap()[1..];
    let pairs = asked.iter().zip(query["fake_reply"]["attrs"].as_array().unwrap());
    let known = pairs.map(|(asked, reply)| Known {
        number: asked["type"].as_u64().unwrap() as u8,
        name: asked["name"].as_str().unwrap().into(),
        size: asked["size"].as_u64().unwrap() as usize,
        count: asked["el_num"].as_u64().unwrap() as usize,
        recorded: hex::decode(reply["hex"].as_str().unwrap()).unwrap(),
    });
    known.collect()
});

pub(super) fn queried(revision: Revision) -> Vec<Known> {
    let mut outputs = QUERIED.clone();
    // No kernel has 155 in its table, but only one revision leaves no gap for it.
    outputs.retain(|known| known.number != 155);
    match revision {
        Revision::July2026 => {}
        Revision::B081 => {
            for known in &mut outputs {
                known.number -= u8::from(known.number > 155);
            }
        }
        Revision::December2025 => outputs.retain(|known| known.number <= 171),
    }
    outputs
}

fn number(list: &str, first: u8, revision: Revision) -> Vec<Known> {
    let exists =
        |item: &&str| revision != Revision::December2025 || !["stag:8", "dtag:8"].contains(item);
    let known = list.split_whitespace().filter(exists).zip(first..).map(|(item, number)| {
        let (name, size) = item.split_once(':').unwrap_or((item, "32"));
        let size = size.parse().unwrap();
        Known { number, name: name.into(), size, count: 1, recorded: Vec::new() }
    });
    known.collect()
}

/// An attribute that the caller sent.
struct Sent {
    number: u8,
    size: usize,
    count: usize,
    stride: usize,
    value: *mut u8,
}

/// Little-endian bytes as a number.
pub(crate) fn int(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn pointer(bytes: &[u8]) -> *mut u8 {
    ptr::with_exposed_provenance_mut(int(bytes) as usize)
}

/// A request whose inputs have passed.
pub(super) struct Request {
    pub(super) name: &'static str,
    inputs: HashMap<String, Vec<u8>>,
    pub(super) blob: Vec<u8>,
    /// The room for the driver's answer.
    pub(super) room: usize,
    pub(super) answer: Vec<u8>,
    pub(super) outputs: HashMap<String, Vec<u8>>,
    known_outputs: Vec<Known>,
    sent: Vec<Sent>,
}

impl Request {
    /// # Safety
    ///
    /// `header` and each address in it must be valid, until [`Self::reply`] too.
    pub(super) unsafe fn parse(
        header: *mut u8,
        is_event: bool,
        revision: Revision,
    ) -> Answer<Self> {
        // SAFETY: the caller's promise.
        let view = |start: *mut u8, len: usize| unsafe { slice::from_raw_parts(start, len) };
        let header = view(header, 16);
        let (command, len) = (int(&header[..4]), int(&header[4..8]) as usize);
        if len % 16 != 0 || !(1..=if is_event { 15 } else { 127 }).contains(&(len / 16)) {
            return Err(Errno::EINVAL);
        }
        let sent = view(pointer(&header[8..]), len).chunks(16).map(|raw| Sent {
            number: raw[0],
            size: int(&raw[2..4]) as usize,
            count: int(&raw[4..8]) as usize & 0xfff,
            stride: int(&raw[4..8]) as usize >> 12 & 0xfff,
            value: pointer(&raw[8..]),
        });
        let sent: Vec<_> = sent.collect();

        let prefix = format!("{} ", command + if is_event { 1000 } else { 0 });
        let table = TABLES.lines().find_map(|line| line.strip_prefix(&prefix));
        let (name, lists) = table.and_then(|table| table.split_once(' ')).ok_or(Errno::EINVAL)?;
        let (known_inputs, outputs) = lists.split_once('>').unwrap();
        let mut inputs = HashMap::new();
        for known in number(known_inputs, 0, revision) {
            let found = sent.iter().find(|sent| sent.number == known.number);
            let found = found.filter(|sent| (sent.size, sent.count) == (known.size, known.count));
            inputs.insert(known.name, view(found.ok_or(Errno::EINVAL)?.value, known.size).to_vec());
        }
        let blobs = inputs.get("ud").cloned().unwrap_or(vec![0; 32]);
        Ok(Self {
            name,
            inputs,
            blob: match int(&blobs[8..12]) as usize {
                0 => Vec::new(),
                len => view(pointer(&blobs[..8]), len).to_vec(),
            },
            room: int(&blobs[24..28]) as usize,
            answer: Vec::new(),
            outputs: HashMap::new(),
            known_outputs: match name {
                "QUERY_DEV_ATTR" => queried(revision),
                _ => number(outputs, 128, revision),
            },
            sent,
        })
    }

    pub(super) fn bytes(&self, input: &str) -> &[u8] {
        &self.inputs[input]
    }

    pub(super) fn get(&self, input: &str) -> u64 {
        int(self.bytes(input))
    }

    /// The `len` bytes at `offset` in the blob, as a number.
    pub(super) fn in_blob(&self, offset: usize, len: usize) -> u64 {
        int(&self.blob[offset..][..len])
    }

    pub(super) fn set(&mut self, output: &str, value: impl Into<u64>) {
        self.outputs.insert(output.into(), value.into().to_le_bytes().into());
    }

    /// Checks and writes the outputs, now that the command has acted.
    pub(super) fn reply(mut self) -> Answer {
        if let Some(blobs) = self.inputs.remove("ud") {
            if self.answer.len() > self.room {
                return Err(Errno::EINVAL);
            }
            // SAFETY: the promise of `parse`'s caller. With no room the pointer is null, and unused.
            unsafe { pointer(&blobs[16..24]).copy_from(self.answer.as_ptr(), self.answer.len()) };
            self.outputs.insert("ud".into(), blobs);
        }
        for known in &self.known_outputs {
            let found = self.sent.iter().find(|sent| sent.number == known.number);
            let found = found.filter(|sent| sent.size == known.size && sent.count >= known.count);
            let Sent { value, stride, .. } = found.ok_or(Errno::EINVAL)?;
            let mut bytes = self.outputs.remove(&known.name).unwrap_or_default();
            bytes.resize(known.size * known.count, 0);
            for (index, element) in bytes.chunks(known.size).enumerate() {
                // SAFETY: as above.
                unsafe { value.add(index * stride).copy_from(element.as_ptr(), known.size) };
            }
        }
        Ok(())
    }
}
