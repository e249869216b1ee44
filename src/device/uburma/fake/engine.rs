//! The devices. Each jetty has a twin on the software device, to which its WQEs and receives are
//! carried with the kernel's names replaced, and from which its CQEs are carried back.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use super::State;
use super::commands::Objects;
use crate::cq::Cqe;
use crate::mapping::{Mapping, Ring};
use crate::provider::{Group, GroupSpec, JettyParts, JettySpec, Provider};
use crate::queue::CompletionRing;
use crate::sqe::{Block, Counter, Depth, Id, Token, Tpn};

/// What a direct-WQE window holds between two WQEs.
const EMPTY: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Reset,
    Ready,
    Suspended,
    Error,
}

fn load<T: FromBytes + IntoBytes>(memory: &Mapping, index: usize) -> T {
    let mut value = T::new_zeroed();
    memory.bytes().read(index * size_of::<T>(), value.as_mut_bytes()).unwrap();
    value
}

fn word(memory: &Mapping, offset: usize) -> &AtomicU32 {
    memory.bytes().atomic(offset).unwrap()
}

pub(super) struct Cq {
    pub(super) context: RawFd,
    /// The ring and the record.
    pub(super) memory: [Mapping; 2],
    pub(super) jfce: RawFd,
    pub(super) cookie: u64,
    pub(super) acknowledged: u64,
    ring: Ring<[u64; 8]>,
    pi: Counter,
    is_armed: bool,
}

impl Cq {
    pub(super) fn new(
        context: RawFd,
        memory: [Mapping; 2],
        depth: Depth,
        jfce: RawFd,
        cookie: u64,
    ) -> Self {
        let ring = Ring::new(memory[0].clone(), depth).unwrap();
        Self {
            context,
            memory,
            jfce,
            cookie,
            acknowledged: 0,
            ring,
            pi: Counter(0),
            is_armed: false,
        }
    }

    fn has_room(&self) -> bool {
        let unconsumed = (self.pi - word(&self.memory[1], 0).load(Acquire)).0 % (1 << 22);
        unconsumed < self.ring.depth().get()
    }

    fn push(&mut self, mut cqe: Cqe) {
        cqe.head = { cqe.head }.with_owner((self.pi.0 / self.ring.depth().get()).is_multiple_of(2));
        self.ring.slot(self.pi).publish::<8>(cqe);
        self.pi += 1;
    }
}

pub(super) struct Jfr {
    pub(super) context: RawFd,
    pub(super) cq: u32,
    pub(super) slots: Mapping,
    pub(super) indices: Mapping,
    pub(super) record: Mapping,
    pub(super) depth: Depth,
    pub(super) sges: usize,
    pub(super) token: Option<Token>,
    pub(super) cookie: u64,
    pub(super) stage: Stage,
}

/// A queue pair of the software device.
pub(super) struct Twin {
    parts: JettyParts,
    depth: Depth,
    /// The blocks and the receives that have been carried over.
    pub(super) sent: Counter,
    offered: Counter,
    /// Receives first, so that a flush-done CQE comes after theirs.
    cqs: [CompletionRing; 2],
    _group: Box<dyn Group>,
}

impl Twin {
    pub(super) fn new(port: &dyn Provider, spec: JettySpec) -> Self {
        let [send_depth, receive_depth] =
            [spec.send_depth, spec.receive_depth.unwrap()].map(|depth| depth.times(2).unwrap());
        let group = port.create_group(GroupSpec { send_depth, receive_depth, events: false });
        let mut group = group.unwrap();
        Self {
            parts: group.control.create_jetty(spec).unwrap(),
            depth: spec.send_depth,
            sent: Counter(0),
            offered: Counter(0),
            cqs: [(group.receive, receive_depth), (group.send, send_depth)]
                .map(|(parts, depth)| CompletionRing::new(parts, depth).unwrap()),
            _group: group.control,
        }
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        self.parts.control.destroy().unwrap();
    }
}

pub(super) struct Jetty {
    pub(super) context: RawFd,
    pub(super) id: u32,
    pub(super) cq: u32,
    pub(super) jfr: u32,
    pub(super) ring: Mapping,
    pub(super) page: Mapping,
    /// Its part of that page.
    pub(super) registers: Mapping,
    pub(super) priority: u64,
    /// For events, and for CQEs.
    pub(super) cookies: [u64; 2],
    pub(super) stage: Stage,
    pub(super) twin: Twin,
}

impl Jetty {
    fn window(&self) -> &AtomicU64 {
        self.registers.bytes().atomic(0).unwrap()
    }

    pub(super) fn rewind(&mut self) {
        (self.twin.sent, self.twin.offered) = (Counter(0), Counter(0));
        self.twin.parts.receive.as_ref().unwrap().record.consumed(Counter(0));
        word(&self.registers, 0x80).store(0, Release);
        self.window().store(EMPTY, Release);
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        if stage == Stage::Error {
            self.twin.parts.control.stop().unwrap();
        } else if stage == Stage::Ready {
            self.twin.parts.control.restart().unwrap();
            self.rewind();
        }
    }

    /// The latest producer index that either register has been given.
    pub(super) fn rung(&self) -> Counter {
        let (sent, direct) = (self.twin.sent, self.window().swap(EMPTY, SeqCst));
        let direct = (direct != EMPTY).then(|| sent.widen(direct as u32, 0xffff));
        let doorbell = Counter(word(&self.registers, 0x80).load(Acquire));
        direct.into_iter().chain([doorbell]).fold(sent, |a, b| if b.is_after(a) { b } else { a })
    }

    fn carry_receives(&mut self, jfr: &Jfr) {
        let Twin { parts, offered, .. } = &mut self.twin;
        let (twin, pi) = (parts.receive.as_mut().unwrap(), word(&jfr.record, 0).load(Acquire));
        while *offered != offered.widen(pi, 0xffff) {
            let (place, len) = (jfr.depth.index(*offered), 16 * jfr.sges);
            let slot: u32 = load(&jfr.indices, place);
            let sges = jfr.slots.bytes().range(slot as usize * len, len).unwrap().to_vec();
            twin.slots.bytes().write(slot as usize * 64, &sges).unwrap();
            twin.indices.bytes().write(4 * place, slot.as_bytes()).unwrap();
            *offered += 1;
            twin.record.produced(*offered);
        }
    }
}

impl State {
    /// Gives the devices a turn. Returns whether anything moved.
    pub(super) fn pump(&mut self) -> bool {
        self.latch_arms();
        let Objects { jettys, jfrs, .. } = &mut self.objects;
        for jetty in jettys.values_mut() {
            if jetty.stage == Stage::Ready && jfrs[&jetty.jfr].stage == Stage::Ready {
                jetty.carry_receives(&jfrs[&jetty.jfr]);
            }
        }
        let ids: Vec<_> = jettys.keys().copied().collect();
        let wqes = ids.iter().filter(|&&id| self.carry_wqes(id)).count();
        let cqes = ids.iter().filter(|&&id| self.carry_cqes(id)).count();
        self.serve_rings() || wqes + cqes != 0
    }

    fn latch_arms(&mut self) {
        for (fd, context) in &self.objects.contexts {
            let arm = context.arm_page.bytes().atomic::<AtomicU64>(0x40).unwrap().swap(0, SeqCst);
            match self.objects.cqs.get_mut(&((arm >> 32) as u32)).filter(|cq| cq.context == *fd) {
                Some(cq) if arm >> 25 & 7 == 4 | ((cq.acknowledged + 1) % 4) => cq.is_armed = true,
                _ if arm == 0 => {}
                _ => self.audit.faults.push(format!("a CQ was armed with {arm:#x}")),
            }
        }
    }

    fn carry_wqes(&mut self, id: u32) -> bool {
        let jetty = &self.objects.jettys[&id];
        let (pi, depth, mut at) = (jetty.rung(), jetty.twin.depth, jetty.twin.sent);
        if jetty.stage != Stage::Ready || pi == at {
            return false;
        }
        let (ring, twin) = (jetty.ring.clone(), jetty.twin.parts.send.ring.clone());
        let mut next_wqe = at;
        while at != pi {
            let mut block: Block = load(&ring, depth.index(at));
            if at == next_wqe {
                next_wqe += block.wqe_blocks().unwrap_or(1) as u32;
                self.rename(id, &mut block.0);
            }
            twin.bytes().write(64 * depth.index(at), block.as_bytes()).unwrap();
            at += 1;
        }
        let twin = &mut self.objects.jettys.get_mut(&id).unwrap().twin;
        twin.sent = pi;
        twin.parts.send.doorbell.ring(pi);
        true
    }

    /// Replaces the path and the ids in a WQE's first block. A path must be the sender's own and
    /// lead to an open port, and a segment must be registered on that port.
    fn rename(&mut self, sender: u32, wqe: &mut [u64; 8]) {
        let Objects { contexts, jettys, imports, segments, .. } = &self.objects;
        let (sender, opcode) = (&jettys[&sender], (wqe[0] >> 40) as u8);
        if opcode == 0x11 {
            return;
        }
        let is_open_at = |context, eid| contexts.get(&context).is_some_and(|it| it.eid == eid);
        let path = imports.get(&(wqe[1] as u32 & 0xff_ffff)).filter(|path| {
            path.context == sender.context && contexts.keys().any(|&fd| is_open_at(fd, path.eid))
        });
        wqe[1] = wqe[1] & !0xff_ffff | u64::from(path.map_or(Tpn::MAX, |path| path.soft_tpn).get());
        let Some(path) = path else { return };
        // The recorded priorities 0 to 3 carry RTP, and 4 to 7 CTP.
        let has_priorities = self.setup.revision != super::Revision::December2025;
        if has_priorities && sender.priority / 4 != u64::from(path.is_ctp) {
            self.audit.faults.push("a queue's priority does not carry its transport".into());
        }

        let queue = |id| jettys.get(&id).map(|jetty| jetty.twin.parts.id);
        let segment = |id| {
            let mut pins = segments.values().filter(|pin| is_open_at(pin.context, path.eid));
            pins.find(|pin| pin.tid == id).and_then(|_| self.tids.get(&id)?.soft_id())
        };
        let mut replace = |word: usize, shift: u32, find: &dyn Fn(u32) -> Option<Id>| {
            let old = (wqe[word] >> shift) as u32 & 0xf_ffff;
            wqe[word] ^= u64::from(old ^ find(old).unwrap_or(Id::MAX).get()) << shift;
        };
        replace(1, 32, if opcode <= 0x02 { &queue } else { &segment });
        match opcode {
            0x04 => replace(7, 0, &queue),
            0x05 => replace(6, 0, &segment),
            0x19 => replace(4, 0, &segment),
            _ => {}
        }
    }

    fn carry_cqes(&mut self, id: u32) -> bool {
        let mut moved = false;
        for side in 0..2 {
            while let Some(cq) = self.carry_cqe(id, side) {
                if std::mem::take(&mut cq.is_armed) {
                    let (jfce, cookie) = (cq.jfce, cq.cookie);
                    self.post_event(jfce, 0, cookie);
                }
                moved = true;
            }
        }
        moved
    }

    /// Carries one CQE over, and returns the CQ that it went to.
    fn carry_cqe(&mut self, id: u32, side: usize) -> Option<&mut Cq> {
        let Objects { jettys, jfrs, cqs, .. } = &mut self.objects;
        let jetty = jettys.get_mut(&id)?;
        let cq = cqs.get_mut(&[jfrs[&jetty.jfr].cq, jetty.cq][side]).filter(|cq| cq.has_room())?;
        let twin = &mut jetty.twin.cqs[side];
        let mut cqe = twin.look().then(|| twin.pop())??;
        cqe.set_local_id(Id::new(id).unwrap());
        cqe.user_data = jetty.cookies[1];
        let origin = cqe.origin;
        if let Some(sender) = jettys.values().find(|it| it.twin.parts.id == origin.remote_id()) {
            cqe.origin = origin.with_remote_id(Id::new(sender.id).unwrap());
        }
        cq.push(cqe);
        Some(cq)
    }

    /// `event` is that of an error of the jetty (4), of its receive queue (2), or of its CQ (0).
    pub(super) fn suspend(&mut self, id: u32, event: u32) {
        let Objects { contexts, jettys, jfrs, cqs, .. } = &mut self.objects;
        let jetty = jettys.get_mut(&id).unwrap();
        jetty.stage = if jetty.stage == Stage::Ready { Stage::Suspended } else { jetty.stage };
        let cookie = match event {
            0 => cqs[&jetty.cq].cookie,
            2 => jfrs[&jetty.jfr].cookie,
            _ => jetty.cookies[0],
        };
        let fd = contexts[&jetty.context].async_fd;
        self.post_event(fd, event, cookie);
    }

    pub(super) fn announce(&mut self, event: u32, data: u64) {
        let fds: Vec<_> = self.objects.contexts.values().map(|context| context.async_fd).collect();
        for fd in fds {
            self.post_event(fd, event, data);
        }
    }
}
