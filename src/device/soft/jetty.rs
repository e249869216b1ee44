//! Creating a queue pair, its doorbells' hooks, and its state changes.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::completions::CqWriter;
use super::execute::Executor;
use super::exports::Door;
use super::group::{Senders, Shared};
use super::node::raise;
use super::origin::Origin;
use super::receive::ReceiveUnit;
use super::receivers::Receivers;
use super::roster::Roster;
use super::send::{SendUnit, Turn};
use super::{RECEIVE_SGES, Schedule};
use crate::doorbell::{
    Burst, DIRECT_WQE_OFFSET, DirectWindow, Hook, RQ_INDEX_MASK, Record, SEND_DOORBELL_OFFSET,
    SendDoorbell,
};
use crate::error::Result;
use crate::mapping::{Mapped, Mapping};
use crate::provider::{Jetty, JettyParts, JettySpec, ReceiveParts, SendParts};
use crate::sqe::layout::Control;
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Eid, Id, Sge};

/// Where in a queue's page the hooks latch the doorbell's value, a cache line from the registers.
/// A volatile store orders nothing between threads, so the device's thread reads only this.
const LATCH_OFFSET: usize = 0x100;

pub(super) fn create(group: &Arc<Shared>, eid: Eid, spec: &JettySpec) -> Result<JettyParts> {
    group.node.opener.check()?;
    let door = Door { token: spec.token, group: Arc::downgrade(group), roster: None };
    let id = group.node.exports.write().queues.insert("the number of queues", door)?;
    let mut control = Box::new(SoftJetty { group: group.clone(), id, index: None, register: None });
    let rings = create_send(&mut control, eid, spec).and_then(|send| {
        Ok((send, spec.receive_depth.map(|depth| create_receive(group, id, depth)).transpose()?))
    });
    let (send, receive) = rings.inspect_err(|_| drop(control.destroy()))?;
    Ok(JettyParts { id, send, receive, control })
}

fn create_send(jetty: &mut SoftJetty, eid: Eid, spec: &JettySpec) -> Result<SendParts> {
    let (group, node) = (&jetty.group, &jetty.group.node);
    let ring = Mapping::anonymous(spec.send_depth.get() as usize * BLOCK_BYTES)?;
    let page = Mapping::anonymous(2 * LATCH_OFFSET)?;
    let latch = Mapped::<AtomicU32>::new(&page, LATCH_OFFSET)?;
    latch.store(node.config.first_index, Relaxed);
    let unit = SendUnit::new(
        jetty.id,
        spec,
        ring.clone(),
        latch.clone(),
        Executor::new(Origin::new(node.clone(), eid, jetty.id)),
    )?;

    let mut index = 0;
    jetty.control(|senders| {
        index = senders.add(unit);
        Turn::Drained
    });
    jetty.index = Some(index);

    let register = Mapped::<AtomicU32>::new(&page, SEND_DOORBELL_OFFSET)?;
    jetty.register = Some(register.clone());
    let rung = hook(group, index, latch.clone(), move |_| register.load(Relaxed));
    let window = Mapped::<AtomicU64>::new(&page, DIRECT_WQE_OFFSET)?;
    // The ring has its own copy of a direct WQE, so only the index is taken from the window.
    let pushed = hook(group, index, latch, move |latch| {
        let low_bits = Control::from(window.load(Relaxed)).bb_idx();
        Counter(latch.load(Relaxed)).widen(low_bits.into(), u16::MAX.into()).0
    });
    Ok(SendParts {
        ring,
        first: Counter(node.config.first_index),
        doorbell: SendDoorbell::new(&page, SEND_DOORBELL_OFFSET, rung)?,
        direct: node
            .config
            .direct_wqe
            .then(|| DirectWindow::new(&page, Burst::Vector, pushed))
            .transpose()?,
    })
}

/// A hook that latches the producer index which `read` finds, and has the queue run.
fn hook(
    group: &Arc<Shared>,
    index: usize,
    latch: Mapped<AtomicU32>,
    read: impl Fn(&AtomicU32) -> u32 + Send + 'static,
) -> Hook {
    let (opener, group) = (&group.node.opener, group.clone());
    let latched = move || {
        let pi = read(&latch);
        latch.store(pi, Release);
        Counter(pi)
    };
    match group.node.config.schedule {
        // The first queue has a copy of the code, which knows where it is.
        Schedule::Inline if index == 0 => {
            // SAFETY: this is one of the group's hooks.
            opener.hook(
                #[inline(always)]
                move || unsafe { group.run_inline(0, latched()) },
            )
        }
        // SAFETY: as above.
        Schedule::Inline => opener.hook(
            #[inline(always)]
            move || unsafe { group.run_inline(index, latched()) },
        ),
        Schedule::Async | Schedule::Strict => opener.hook(move || {
            latched();
            group.summon();
        }),
    }
}

fn create_receive(group: &Arc<Shared>, id: Id, depth: Depth) -> Result<ReceiveParts> {
    let first = Counter(group.node.config.first_index);
    let slots = Mapping::anonymous(depth.get() as usize * size_of::<[Sge; RECEIVE_SGES]>())?;
    let indices = Mapping::anonymous(depth.get() as usize * size_of::<u32>())?;
    let page = Mapping::anonymous(size_of::<u32>())?;
    let roster = Arc::new(Roster::new(depth, first)?);
    let memory = [slots.clone(), indices.clone(), page.clone()];
    let unit = ReceiveUnit::new(id, roster.clone(), &group.node, memory)?;
    // SAFETY: this is part of one of the group's control calls.
    unsafe { group.receive(|receivers| receivers.add(unit)) };
    group.node.exports.write().add_inbox(id, roster);

    let (opener, group) = (&group.node.opener, group.clone());
    // SAFETY: this is one of the group's hooks.
    let fetch = move || unsafe { group.receive(|receivers| receivers.fetch(id)) };
    Ok(ReceiveParts {
        slots,
        indices,
        first,
        record: Record::new(&page, 0, RQ_INDEX_MASK, opener.hook(fetch))?,
    })
}

struct SoftJetty {
    group: Arc<Shared>,
    id: Id,
    /// Its place among the group's send queues, once it has one.
    index: Option<usize>,
    /// Its send doorbell.
    register: Option<Mapped<AtomicU32>>,
}

impl SoftJetty {
    fn control(&self, f: impl FnOnce(&mut Senders) -> Turn) {
        // SAFETY: this is one of the group's control calls, which the driver makes one at a time.
        unsafe { self.group.control(f) };
    }

    fn with_unit(&self, f: impl FnOnce(&mut Option<SendUnit>, &mut CqWriter) -> Option<Turn>) {
        self.control(|senders| {
            let place = self.index.map(|index| senders.place(index));
            place.and_then(|(unit, cq)| f(unit, cq)).unwrap_or(Turn::Drained)
        });
    }

    fn receive(&self, f: impl FnOnce(&mut Receivers)) {
        // SAFETY: as for `control`.
        unsafe { self.group.receive(f) };
    }
}

impl Jetty for SoftJetty {
    fn stop(&mut self) -> Result<()> {
        self.group.node.opener.check()?;
        self.receive(|receivers| {
            receivers.flush(self.id, &self.group.node);
            if receivers.is_armed() {
                self.group.events.iter().for_each(raise);
            }
        });
        self.with_unit(|unit, cq| unit.as_mut().map(|unit| unit.stop(cq)));
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.group.node.opener.check()?;
        self.receive(|receivers| receivers.restart(self.id));
        self.with_unit(|unit, _| unit.as_mut().map(SendUnit::restart).and(None));
        Ok(())
    }

    fn surrender(&mut self) -> Result<()> {
        self.group.node.opener.check()?;
        self.with_unit(|unit, _| Some(unit.as_mut()?.poll_register(self.register.clone()?)));
        Ok(())
    }

    fn destroy(&mut self) -> Result<()> {
        if !self.group.node.opener.is_forked() {
            self.group.node.exports.write().queues.remove(self.id);
            self.receive(|receivers| receivers.remove(self.id));
            self.with_unit(|unit, _| unit.take().and(None));
        }
        Ok(())
    }
}
