//! What each command does, and the objects that commands make.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{IntoRawFd, RawFd};

use nix::errno::Errno;

use super::engine::{Cq, Jetty, Jfr, Stage, Twin};
use super::memory::{WINDOW_BYTES, reserve};
use super::parser::{Request, queried};
use super::{Answer, EventQueue, File, Kernel, Linux, Revision, State};
use crate::mapping::Mapping;
use crate::provider::{JettySpec, Provider, QueueAddress, Rights};
use crate::sqe::{Depth, Eid, Id, Token, Tpn};

pub(super) struct Context {
    pub(super) eid: Eid,
    pub(super) async_fd: RawFd,
    pub(super) arm_page: Mapping,
}

/// A token id or a segment on one context.
pub(super) struct Claim {
    pub(super) context: RawFd,
    pub(super) tid: u32,
}

pub(super) struct Import {
    pub(super) context: RawFd,
    pub(super) eid: Eid,
    pub(super) is_ctp: bool,
    pub(super) soft_tpn: Tpn,
}

/// A transport path: its context, peer and flag, and the sequence number that was exchanged on it.
type Tp = (RawFd, Eid, u64, Option<u64>);

/// Contexts by descriptor, and the rest by handle. A handle is also an id, or a path's number.
#[derive(Default)]
pub(super) struct Objects {
    pub(super) contexts: BTreeMap<RawFd, Context>,
    pub(super) cqs: BTreeMap<u32, Cq>,
    pub(super) jfrs: BTreeMap<u32, Jfr>,
    pub(super) jettys: BTreeMap<u32, Jetty>,
    pub(super) imports: BTreeMap<u32, Import>,
    pub(super) segments: BTreeMap<u32, Claim>,
    token_ids: BTreeMap<u32, Claim>,
    tps: BTreeMap<u32, Tp>,
    window_used: usize,
}

/// Keeps a handle from passing for an id, or an id for a handle.
const HANDLE: u64 = 7 << 32;

pub(super) fn require(holds: bool) -> Answer {
    if holds { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn handle(request: &Request, input: &str) -> u32 {
    u32::try_from(request.get(input) ^ HANDLE).unwrap_or(0)
}

fn eid(request: &Request, input: &str) -> Eid {
    Eid(u128::from_be_bytes(request.bytes(input).try_into().unwrap()))
}

fn depth(entries: u64) -> Depth {
    Depth::new("ring", entries.max(64).next_power_of_two() as u32, u32::MAX).unwrap()
}

impl State {
    /// # Safety
    ///
    /// As for [`Request::parse`].
    pub(super) unsafe fn command(&mut self, fd: RawFd, header: *mut u8) -> Answer {
        let is_event = matches!(self.files[&fd], File::Events(_));
        // SAFETY: the caller's promise.
        let mut request = unsafe { Request::parse(header, is_event, self.setup.revision) }?;
        self.enter(request.name)?;
        match request.name {
            "QUERY_DEV_ATTR" => self.query(&mut request),
            "CREATE_CTX" => self.create_context(fd, &mut request),
            _ if is_event => self.take_events(fd, &mut request),
            _ if !self.objects.contexts.contains_key(&fd) => Err(Errno::EINVAL),
            "CREATE_JFCE" => {
                request.set("fd", self.add_event_queue(false).cast_unsigned());
                Ok(())
            }
            "CREATE_JFC" => self.create_cq(fd, &mut request),
            "CREATE_JFR" => self.create_jfr(fd, &mut request),
            "CREATE_JETTY" => self.create_jetty(fd, &mut request),
            "ALLOC_TOKEN_ID" => self.claim_token_id(fd, &mut request),
            "REGISTER_SEG" => self.register(fd, &mut request),
            "GET_TP_LIST" | "EXCHANGE_TP_INFO" => self.find_path(fd, &mut request),
            "IMPORT_JETTY_EX" => self.import(fd, &mut request),
            "MODIFY_JFR" | "MODIFY_JETTY" => self.modify(fd, &request),
            // SAFETY: the caller's promise.
            "QUERY_JETTY" | "GET_JETTY_OPT" => unsafe { self.query_jetty(fd, &mut request) },
            // SAFETY: as above.
            "USER_CTL" => unsafe { self.read_registers(&request) },
            name => self.delete(name, fd, handle(&request, "handle")),
        }?;
        request.reply()
    }

    fn attribute(&self, name: &str) -> Vec<u8> {
        let replaced = self.setup.attributes.iter().find(|(known, _)| *known == name);
        let recorded = || queried(Revision::July2026).into_iter().find(|known| known.name == name);
        replaced
            .map_or_else(|| recorded().unwrap().recorded, |(_, value)| value.to_le_bytes().into())
    }

    /// Checks inputs against the device's attributes.
    fn within(&self, request: &Request, limits: &[(&str, &str)]) -> Answer {
        limits.iter().try_for_each(|(input, limit)| {
            require(request.get(input) <= super::parser::int(&self.attribute(limit)))
        })
    }

    fn query(&self, request: &mut Request) -> Answer {
        let name = String::from_utf8_lossy(request.bytes("dev_name")).replace('\0', "");
        require(self.setup.sysfs.contains_key(&format!("{name}/ubdev")))?;
        let known = queried(self.setup.revision).into_iter();
        request.outputs.extend(known.map(|known| (known.name, known.recorded)));
        self.setup.attributes.iter().for_each(|&(name, value)| request.set(name, value));
        Ok(())
    }

    fn add_event_queue(&mut self, is_async: bool) -> RawFd {
        let fd = Linux.counter().unwrap();
        let (signal, waiting) = (fd.try_clone().unwrap(), VecDeque::new());
        let queue = EventQueue { is_async, is_nonblocking: false, waiting, signal };
        self.add_file(fd, File::Events(queue)).into_raw_fd()
    }

    fn take_events(&mut self, fd: RawFd, request: &mut Request) -> Answer {
        let Some(File::Events(queue)) = self.files.get_mut(&fd) else { unreachable!() };
        require(queue.is_async == (request.name == "GET_ASYNC_EVENT"))?;
        let (most, blocks) = match queue.is_async {
            true => (1, !queue.is_nonblocking),
            false => (request.get("max_event_cnt") as usize, request.get("time_out") != 0),
        };
        require((1..=16).contains(&most) && !blocks)?;
        let taken: Vec<_> = queue.waiting.drain(..most.min(queue.waiting.len())).collect();
        if queue.waiting.is_empty() {
            let _empty = nix::unistd::read(&queue.signal, &mut [0; 8]);
        }
        request.set("event_type", taken.first().ok_or(Errno::EAGAIN)?.0);
        request.set("event_cnt", taken.len() as u64);
        let data = taken.iter().flat_map(|(_, data)| data.to_le_bytes());
        request.outputs.insert("event_data".into(), data.collect());
        for cq in self.objects.cqs.values_mut().filter(|cq| cq.jfce == fd) {
            cq.acknowledged += u64::from(taken.contains(&(0, cq.cookie)));
        }
        Ok(())
    }

    fn create_context(&mut self, fd: RawFd, request: &mut Request) -> Answer {
        if self.objects.contexts.contains_key(&fd) {
            return Err(Errno::EEXIST);
        }
        let File::Device(name) = &self.files[&fd] else { unreachable!() };
        let (eid, file) =
            (eid(request, "eid"), format!("{name}/eids/eid{}", request.get("eid_index")));
        require(self.setup.sysfs.get(&file) == Some(&format!("{eid}\n")))?;
        let len = self.setup.context_reply.unwrap_or(match self.setup.revision {
            Revision::December2025 => 24,
            Revision::B081 => 48,
            Revision::July2026 => 64,
        });
        require(request.room >= len)?;
        // Some kernels leave what they do not set as it was on their stack.
        request.answer = vec![0xee; 64];
        request.answer[..4].copy_from_slice(&self.setup.context_flags.to_le_bytes());
        request.answer[16..20].copy_from_slice(&4_u32.to_le_bytes());
        if self.has_window() {
            request.answer[32..40].copy_from_slice(&self.window.addr().to_le_bytes());
            request.answer[40..48].copy_from_slice(&WINDOW_BYTES.to_le_bytes());
        }
        request.answer.truncate(len);
        let (async_fd, page_size) = (self.add_event_queue(true), self.setup.page_size);
        request.set("async_fd", async_fd.cast_unsigned());
        let arm_page = reserve(page_size, page_size);
        self.objects.contexts.insert(fd, Context { eid, async_fd, arm_page });
        Ok(())
    }

    /// Gives a new object its id and its handle.
    fn christen(&mut self, request: &mut Request) -> u32 {
        let id = self.next();
        request.set("id", id);
        request.set("handle", HANDLE | u64::from(id));
        id
    }

    /// The CQ that the inputs `<name>_id` and `<name>_handle` agree on.
    fn named_cq(&self, context: RawFd, request: &Request, name: &str) -> Answer<u32> {
        let id = handle(request, &format!("{name}_handle"));
        require(self.objects.cqs.get(&id).is_some_and(|cq| cq.context == context))?;
        require(request.get(&format!("{name}_id")) == u64::from(id)).map(|()| id)
    }

    fn create_cq(&mut self, context: RawFd, request: &mut Request) -> Answer {
        self.within(request, &[("depth", "max_jfc_depth")])?;
        let (depth, jfce) =
            (depth(request.get("depth")), (request.get("jfce_fd") as u32).cast_signed());
        require(request.blob.len() == 32 && request.in_blob(8, 4) == u64::from(depth.get()) * 64)?;
        require(jfce == -1 || matches!(self.files.get(&jfce), Some(File::Events(_))))?;
        let ring = self.attach(context, request.in_blob(0, 8), request.in_blob(8, 4))?;
        let record = self.attach(context, request.in_blob(16, 8), 4)?;
        let cq = Cq::new(context, [ring, record], depth, jfce, request.get("cookie"));
        let id = self.christen(request);
        self.objects.cqs.insert(id, cq);
        Ok(())
    }

    fn create_jfr(&mut self, context: RawFd, request: &mut Request) -> Answer {
        self.within(request, &[("depth", "max_jfr_depth"), ("max_sge", "max_jfr_sge")])?;
        let (depth, sges) =
            (depth(request.get("depth")), request.get("max_sge").next_power_of_two());
        let (entries, flag) = (u64::from(depth.get()), request.get("flag"));
        require(request.blob.len() == 72 && request.get("trans_mode") == 1 && flag | 1 == 0x41)?;
        require(request.in_blob(8, 4) == (entries * 16 * sges).max(4096))?;
        require(request.in_blob(32, 4) == (entries * 4).max(4096))?;
        let jfr = Jfr {
            context,
            cq: self.named_cq(context, request, "jfc")?,
            slots: self.attach(context, request.in_blob(0, 8), request.in_blob(8, 4))?,
            indices: self.attach(context, request.in_blob(24, 8), request.in_blob(32, 4))?,
            record: self.attach(context, request.in_blob(16, 8), 4)?,
            depth,
            sges: sges as usize,
            token: (flag & 1 == 1).then_some(Token(request.get("token") as u32)),
            cookie: request.get("cookie"),
            stage: Stage::Ready,
        };
        let id = self.christen(request);
        self.objects.jfrs.insert(id, jfr);
        Ok(())
    }

    fn create_jetty(&mut self, context: RawFd, request: &mut Request) -> Answer {
        let limits = [
            ("jfs_depth", "max_jfs_depth"),
            ("max_send_sge", "max_jfs_sge"),
            ("max_inline_data", "max_jfs_inline_len"),
        ];
        self.within(request, &limits)?;
        let sges = request.get("max_send_sge").max(request.get("max_inline_data").div_ceil(16));
        let blocks = ((64 + 16 * sges.max(1)) / 64 + 1).min(4);
        let send_depth = depth(blocks * request.get("jfs_depth"));
        let len = u64::from(send_depth.get()) * 64;
        let shape = [8, 36, 52].map(|offset| request.in_blob(offset, 4));
        require(request.blob.len() == 72 && shape == [len, blocks, 3])?;
        let modes = ["id", "jetty_flag", "trans_mode"].map(|input| request.get(input));
        require(modes == [0, 1, 1] && request.get("jfs_flag") | 2 == 0x12)?;
        require(request.get("rnr_retry") <= 6)?;
        let (jfr_id, cq) =
            (handle(request, "jfr_handle"), self.named_cq(context, request, "send_jfc")?);
        let jfr = self.objects.jfrs.get(&jfr_id).ok_or(Errno::EINVAL)?;
        require(jfr.cq == self.named_cq(context, request, "recv_jfc")?)?;
        let repeated = [jfr_id, jfr.token.unwrap_or_default().0].map(u64::from);
        require([request.get("jfr_id"), request.get("token")] == repeated)?;
        let suspend_on_error = request.get("jfs_flag") & 2 != 0;
        let spec = JettySpec {
            send_depth,
            receive_depth: Some(jfr.depth),
            token: jfr.token,
            suspend_on_error,
        };

        let ring = if self.has_window() {
            require(request.in_blob(0, 8) == 0 && self.regions.contains_key(&self.window.addr()))?;
            let ring = self.window.part(self.objects.window_used, len as usize);
            let ring = ring.map_err(|_| Errno::ENOMEM)?;
            self.objects.window_used += ring.len();
            request.answer = ring.addr().to_le_bytes().into();
            ring
        } else {
            self.attach(context, request.in_blob(0, 8), len)?
        };
        let (id, page_size) = (self.christen(request), self.setup.page_size);
        let page = reserve(page_size, page_size);
        let port = self.soft.open_port(self.objects.contexts[&context].eid).unwrap();
        let mut jetty = Jetty {
            context,
            id,
            cq,
            jfr: jfr_id,
            ring,
            registers: page.part((id as usize + 1) % (page_size / 4096) * 4096, 4096).unwrap(),
            page,
            priority: request.get("priority"),
            cookies: [request.get("cookie"), request.in_blob(40, 8)],
            stage: Stage::Ready,
            twin: Twin::new(&*port, spec),
        };
        jetty.rewind();
        self.objects.jettys.insert(id, jetty);
        Ok(())
    }

    fn modify(&mut self, context: RawFd, request: &Request) -> Answer {
        require(request.get("mask") == 2)?;
        let (id, is_jetty) = (handle(request, "handle"), request.name == "MODIFY_JETTY");
        let (from, to) = match (request.get("state"), is_jetty) {
            (0, _) => (Stage::Error, Stage::Reset),
            (1, _) => (Stage::Reset, Stage::Ready),
            (2, false) | (3, true) => (Stage::Ready, Stage::Error),
            _ => return Err(Errno::EINVAL),
        };
        self.pump();
        if is_jetty {
            let jetty = self.objects.jettys.get_mut(&id).ok_or(Errno::EINVAL)?;
            let is_suspended = (jetty.stage, to) == (Stage::Suspended, Stage::Error);
            require(jetty.context == context && (jetty.stage == from || is_suspended))?;
            jetty.enter(to);
        } else {
            let jfr = self.objects.jfrs.get_mut(&id).ok_or(Errno::EINVAL)?;
            require(jfr.context == context && jfr.stage == from)?;
            if to == Stage::Ready && jfr.record.bytes().to_vec() != [0; 4] {
                self.audit.faults.push("a receive queue restarted with its old doorbell".into());
            }
            jfr.stage = to;
        }
        Ok(())
    }

    fn claim_token_id(&mut self, context: RawFd, request: &mut Request) -> Answer {
        require(request.blob.len() == 4 && request.get("flag") == 0)?;
        let tid = request.in_blob(0, 4) as u32 >> 8;
        require(self.tids.contains_key(&tid))?;
        request.set("token_id", tid << 8);
        let id = self.christen(request);
        self.objects.token_ids.insert(id, Claim { context, tid });
        Ok(())
    }

    fn register(&mut self, context: RawFd, request: &mut Request) -> Answer {
        let claim = self.objects.token_ids.get(&handle(request, "token_id_handle"));
        let tid = claim.filter(|claim| claim.context == context).ok_or(Errno::EINVAL)?.tid;
        require(request.get("token_id") == u64::from(tid << 8))?;
        if let Some(grant) = self.pin(tid, request.get("va"), request.get("len"))? {
            let access = match grant.rights {
                Rights::Local => 1,
                Rights::Read => 2,
                Rights::ReadWrite => 6,
                Rights::All => 14,
            };
            let flag = 1 << 13 | access << 5 | u64::from(grant.token.is_some());
            let token = grant.token.unwrap_or_default().0.into();
            if [request.get("flag"), request.get("token")] != [flag, token] {
                self.audit.faults.push("a segment's flags differ from its entry".into());
            }
        }
        let id = self.christen(request);
        self.objects.segments.insert(id, Claim { context, tid });
        Ok(())
    }

    fn find_path(&mut self, context: RawFd, request: &mut Request) -> Answer {
        let (peer, flag) = (eid(request, "peer_eid"), request.get("flag"));
        require(eid(request, "local_eid") == self.objects.contexts[&context].eid)?;
        require(request.get("trans_mode") == 1 && (flag == 1 || flag == 2))?;
        if !self.setup.sysfs.values().any(|text| *text == format!("{peer}\n")) {
            return Err(Errno::ETIMEDOUT);
        }
        if request.name == "GET_TP_LIST" {
            let tp = self.next();
            self.objects.tps.insert(tp, (context, peer, flag, None));
            request.set("tp_cnt", 1_u32);
            request.set("tp_handle", HANDLE | u64::from(tp));
        } else {
            let tp =
                self.objects.tps.get_mut(&handle(request, "tp_handle")).ok_or(Errno::EINVAL)?;
            require(*tp == (context, peer, 2, None))?;
            tp.3 = Some(request.get("tx_psn"));
            request.set("peer_tp_handle", request.get("tp_handle") + 0x100);
            request.set("rx_psn", request.get("tx_psn") ^ 0x5555);
        }
        Ok(())
    }

    fn import(&mut self, context: RawFd, request: &mut Request) -> Answer {
        let (eid, is_ctp, psn) =
            (eid(request, "eid"), request.get("tp_type") == 1, request.get("tx_psn"));
        let (tp, exchanged) = match is_ctp {
            true => ((context, eid, 1, None), [0, 0]),
            false => {
                ((context, eid, 2, Some(psn)), [request.get("tp_handle") + 0x100, psn ^ 0x5555])
            }
        };
        require(self.objects.tps.remove(&handle(request, "tp_handle")) == Some(tp))?;
        require([request.get("peer_tp_handle"), request.get("rx_psn")] == exchanged)?;
        require(["trans_mode", "type", "policy"].map(|input| request.get(input)) == [1, 1, 0])?;
        require(request.get("flag") | 1 == 0x11)?;
        let address = QueueAddress { device: self.soft.info().id, eid, id: Id::MAX, token: None };
        let soft_tpn = self.soft.connect(&address).unwrap();
        let id = self.christen(request);
        request.set("tpn", id);
        self.objects.imports.insert(id, Import { context, eid, is_ctp, soft_tpn });
        Ok(())
    }

    /// Every object, with its context and the command that deletes it, each before those it uses.
    fn owned(&self) -> Vec<(&'static str, RawFd, u32)> {
        let Objects { cqs, jfrs, jettys, imports, segments, token_ids, .. } = &self.objects;
        let mut all = Vec::new();
        all.extend(imports.iter().map(|(&id, it)| ("UNIMPORT_JETTY", it.context, id)));
        all.extend(jettys.iter().map(|(&id, it)| ("DELETE_JETTY", it.context, id)));
        all.extend(jfrs.iter().map(|(&id, it)| ("DELETE_JFR", it.context, id)));
        all.extend(segments.iter().map(|(&id, it)| ("UNREGISTER_SEG", it.context, id)));
        all.extend(token_ids.iter().map(|(&id, it)| ("FREE_TOKEN_ID", it.context, id)));
        all.extend(cqs.iter().map(|(&id, it)| ("DELETE_JFC", it.context, id)));
        all
    }

    fn delete(&mut self, name: &str, context: RawFd, id: u32) -> Answer {
        require(self.owned().contains(&(name, context, id)))?;
        let Objects { cqs, jfrs, jettys, imports, segments, token_ids, .. } = &mut self.objects;
        let is_pinned = |claim: &Claim| {
            segments.values().any(|pinned| (pinned.context, pinned.tid) == (context, claim.tid))
        };
        if jettys.values().any(|jetty| jetty.cq == id || jetty.jfr == id)
            || jfrs.values().any(|jfr| jfr.cq == id)
            || token_ids.get(&id).is_some_and(is_pinned)
        {
            return Err(Errno::EBUSY);
        }
        imports.remove(&id);
        token_ids.remove(&id);
        let mut memory = Vec::new();
        memory.extend(jettys.remove(&id).map(|jetty| jetty.ring));
        memory
            .extend(jfrs.remove(&id).into_iter().flat_map(|it| [it.slots, it.indices, it.record]));
        memory.extend(cqs.remove(&id).into_iter().flat_map(|cq| cq.memory));
        segments.remove(&id).into_iter().for_each(|segment| self.unpin(segment.tid));
        for memory in &memory {
            self.detach(memory);
        }
        Ok(())
    }

    pub(super) fn close_context(&mut self, fd: RawFd) {
        for (name, _, id) in self.owned().into_iter().filter(|&(_, context, _)| context == fd) {
            self.audit.untidy.push(format!("a context was closed before {name}"));
            self.delete(name, fd, id).unwrap();
        }
        self.objects.contexts.remove(&fd);
    }
}
