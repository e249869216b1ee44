//! One entry of an image as checked values, and its three structs.

use super::layout::{CqContext, MemoryInfo, WqContext};
use super::{DoorbellMode, Extent, RingFacts};
use crate::qp_table::Route;
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Eid, Id, JettyType, Target, Token, Tpn};

/// The most entries in a CQ. A device that reads 22 bits of its doorbell can tell that from empty.
const MAX_CQ_DEPTH: u32 = 1 << 21;

/// A peer's memory, and the path to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its port, path, id and token.
    pub target: Target,
    /// The remote address of its first byte.
    pub addr: u64,
    /// Its length in bytes.
    pub len: u64,
}

/// One route's queue, and the region that it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The send ring, whose counters count blocks.
    pub send: RingFacts,
    /// Its own completion ring.
    pub completions: RingFacts,
    /// What the completion ring's tail will be once every CQE that was asked for is consumed.
    pub cqes_requested: Counter,
    /// The service level, which no driver reads.
    pub service_level: u32,
    /// 8 registered bytes in which atomics leave their result. Entries may share them.
    pub result_cell: u64,
    /// The peer's symmetric heap.
    pub region: Region,
}

fn id(field: &str, value: u32) -> Result<Id, String> {
    Id::new(value).map_err(|_| format!("{field} is {value}, above {}", Id::MAX))
}

fn depth(field: &str, value: u32, max: u32) -> Result<Depth, String> {
    Depth::new("ring", value, max)
        .map_err(|_| format!("{field} is {value}, not a power of two from {} to {max}", Depth::MIN))
}

fn mode(field: &str, value: i32) -> Result<DoorbellMode, String> {
    DoorbellMode::from_repr(value)
        .ok_or_else(|| format!("{field} is {value}, not 0 (a register) or 1 (memory)"))
}

impl Region {
    fn decode(memory: &MemoryInfo, eid: Eid, heap_len: u64) -> Result<Self, String> {
        let token = match memory.token_value_valid {
            0 => None,
            1 => Some(Token(memory.rmt_token_value)),
            other => return Err(format!("mem.token_value_valid is {other}, not 0 or 1")),
        };
        let jetty_type = JettyType::from_repr(memory.rmt_jetty_type & MemoryInfo::JETTY_TYPE_MASK)
            .ok_or("mem.rmt_jetty_type is 3, not 0 to 2")?;
        let tpn = Tpn::new(memory.tpn)
            .map_err(|_| format!("mem.tpn is {}, above {}", memory.tpn, Tpn::MAX))?;
        let target = Target::new(eid, tpn, id("mem.tid", memory.tid)?, token);
        Ok(Self {
            target: target.with_jetty_type(jetty_type).with_hint(memory.target_hint),
            addr: memory.addr,
            // The field cannot hold the length of such a heap, whatever its writer left there.
            len: if heap_len > u32::MAX.into() { heap_len } else { memory.len.into() },
        })
    }

    pub(super) fn encode(&self, eid_addr: u64) -> Option<MemoryInfo> {
        Some(MemoryInfo {
            token_value_valid: self.target.token().is_some().into(),
            rmt_jetty_type: self.target.jetty_type() as u8,
            target_hint: self.target.hint(),
            tpn: self.target.tpn().get(),
            tid: self.target.id().get(),
            rmt_token_value: self.target.key().token.0,
            len: self.len.try_into().ok()?,
            addr: self.addr,
            eid_addr,
            ..MemoryInfo::default()
        })
    }
}

impl Entry {
    pub(super) fn decode(
        (sq, cq, memory): &(WqContext, CqContext, MemoryInfo),
        eid: Eid,
        heap_len: u64,
    ) -> Result<Self, String> {
        for (field, size) in [("sq.wqe_size", sq.wqe_size), ("scq.cqe_size", cq.cqe_size)] {
            if size as usize != BLOCK_BYTES {
                return Err(format!("{field} is {size}, not {BLOCK_BYTES}"));
            }
        }
        let (head, mut tail) = (Counter(sq.head), Counter(sq.tail));
        // A driver may have copied its tail from a CQE, which holds only the low 16 bits.
        let outstanding = u32::from((head - tail) as u16);
        if u16::try_from(sq.tail).is_ok() && outstanding <= sq.depth {
            tail = head - outstanding;
        }
        Ok(Self {
            send: RingFacts {
                id: id("sq.wqn", sq.wqn)?,
                addr: sq.buf_addr,
                depth: depth("sq.depth", sq.depth, Depth::MAX_QUEUE)?,
                head,
                tail,
                doorbell: sq.db_addr,
                doorbell_mode: mode("sq.db_mode", sq.db_mode)?,
            },
            completions: RingFacts {
                id: id("scq.cqn", cq.cqn)?,
                addr: cq.buf_addr,
                depth: depth("scq.depth", cq.depth, MAX_CQ_DEPTH)?,
                head: Counter(cq.head),
                tail: Counter(cq.tail),
                doorbell: cq.db_addr,
                doorbell_mode: mode("scq.db_mode", cq.db_mode)?,
            },
            cqes_requested: Counter(sq.cqe_cnt),
            service_level: sq.sl,
            result_cell: sq.amo_addr,
            region: Region::decode(memory, eid, heap_len)?,
        })
    }

    pub(super) fn encode(&self) -> (WqContext, CqContext) {
        let Self { send, completions, .. } = self;
        let sq = WqContext {
            wqn: send.id.get(),
            buf_addr: send.addr,
            wqe_size: BLOCK_BYTES as u32,
            depth: send.depth.get(),
            head: send.head.0,
            tail: send.tail.0,
            db_mode: send.doorbell_mode as i32,
            db_addr: send.doorbell,
            sl: self.service_level,
            cqe_cnt: self.cqes_requested.0,
            amo_addr: self.result_cell,
            ..WqContext::default()
        };
        let cq = CqContext {
            cqn: completions.id.get(),
            buf_addr: completions.addr,
            cqe_size: BLOCK_BYTES as u32,
            depth: completions.depth.get(),
            head: completions.head.0,
            tail: completions.tail.0,
            db_mode: completions.doorbell_mode as i32,
            db_addr: completions.doorbell,
            ..CqContext::default()
        };
        (sq, cq)
    }

    /// Checks what the types do not, but for where the local memory lies.
    pub(super) fn check(&self) -> Result<(), String> {
        let Self { send, completions, cqes_requested, region, .. } = self;
        let send_depth = depth("sq.depth", send.depth.get(), Depth::MAX_QUEUE)?.get();
        let cq_depth = depth("scq.depth", completions.depth.get(), MAX_CQ_DEPTH)?.get();
        let (head, tail) = (send.head, send.tail);
        if head - tail > send_depth {
            return Err(format!(
                "sq.head is {head}, not 0 to {send_depth} blocks past sq.tail, which is {tail}"
            ));
        }
        let (consumed, most) = (completions.tail, cq_depth.min(head - tail));
        if *cqes_requested - consumed > most {
            return Err(format!(
                "sq.cqe_cnt is {cqes_requested}, not 0 to {most} past scq.tail, which is {consumed}"
            ));
        }
        if let Some((field, _)) = self.pointers().into_iter().find(|&(_, addr)| addr == 0) {
            return Err(format!("{field} is null"));
        }
        match *region {
            Region { len: 0, .. } => Err("mem.len is 0, and symmetric_size is below 4 GiB".into()),
            Region { addr, len, .. } if addr.checked_add(len).is_none() => {
                Err(format!("mem.addr is {addr:#x}, where {len} bytes pass the last address"))
            }
            _ => Ok(()),
        }
    }

    fn pointers(&self) -> [(&'static str, u64); 5] {
        [
            ("sq.buf_addr", self.send.addr),
            ("sq.db_addr", self.send.doorbell),
            ("scq.buf_addr", self.completions.addr),
            ("scq.db_addr", self.completions.doorbell),
            ("sq.amo_addr", self.result_cell),
        ]
    }

    /// The send ring and its doorbell, the completion ring and its doorbell, and the result cell.
    pub(in crate::qp_table) fn extents(&self, route: Route) -> [Extent; 5] {
        let ring = |(field, addr), depth: Depth| {
            Extent::new(field, addr, depth.get() as usize * BLOCK_BYTES).aligned(BLOCK_BYTES as u64)
        };
        let doorbell = |(field, addr)| Extent::new(field, addr, size_of::<u32>()).aligned(4);
        let [sq, sq_doorbell, cq, cq_doorbell, (field, cell)] = self.pointers();
        [
            ring(sq, self.send.depth),
            doorbell(sq_doorbell),
            ring(cq, self.completions.depth),
            doorbell(cq_doorbell),
            Extent::new(field, cell, size_of::<u64>()).shared(),
        ]
        .map(|extent| extent.of(route))
    }
}
