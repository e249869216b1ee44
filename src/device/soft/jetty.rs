//! Creating a queue pair, its doorbells' hooks, and its state changes.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::execute::Executor;
use super::exports::Door;
use super::group::{Senders, Shared};
use super::origin::Origin;
use super::receive::ReceiveUnit;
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
    let door = Door { token: spec.token, group: Arc::downgrade(group), header: None };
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
    jetty.control(|Senders { units, .. }| {
        index = units.iter().position(Option::is_none).unwrap_or(units.len());
        units.resize_with(units.len().max(index + 1), || None);
        units[index] = Some(Box::new(unit));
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
    match group.node.config.schedule {
        Schedule::Inline => opener.hook(move || {
            latch.store(read(&latch), Release);
            // SAFETY: this is one of the group's hooks.
            unsafe { group.run_inline(index) };
        }),
        Schedule::Async | Schedule::Strict => opener.hook(move || {
            latch.store(read(&latch), Release);
            group.summon();
        }),
    }
}

fn create_receive(group: &Arc<Shared>, id: Id, depth: Depth) -> Result<ReceiveParts> {
    let first = Counter(group.node.config.first_index);
    let slots = Mapping::anonymous(depth.get() as usize * size_of::<[Sge; RECEIVE_SGES]>())?;
    let indices = Mapping::anonymous(depth.get() as usize * size_of::<u32>())?;
    let page = Mapping::anonymous(size_of::<u32>())?;
    let unit = ReceiveUnit::new(id, depth, first, [slots.clone(), indices.clone(), page.clone()])?;
    group.node.exports.write().add_inbox(id, unit.header());
    group.receivers.lock().add(unit);

    let (opener, group) = (&group.node.opener, group.clone());
    let fetch = move || group.receivers.lock().unit(id).into_iter().for_each(ReceiveUnit::fetch);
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

    fn with_unit(
        &self,
        f: impl FnOnce(&mut Option<Box<SendUnit>>, &mut super::completions::CqWriter) -> Option<Turn>,
    ) {
        self.control(|Senders { cq, units }| {
            self.index.and_then(|index| f(&mut units[index], cq)).unwrap_or(Turn::Drained)
        });
    }
}

impl Jetty for SoftJetty {
    fn stop(&mut self) -> Result<()> {
        self.group.node.opener.check()?;
        self.group.receivers.lock().flush(self.id, &self.group.node);
        self.group.raise_for_messages();
        self.with_unit(|unit, cq| unit.as_mut().map(|unit| unit.stop(cq)));
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.group.node.opener.check()?;
        self.group.receivers.lock().restart(self.id);
        self.with_unit(|unit, _| unit.as_mut().map(|unit| unit.restart()).and(None));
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
            self.group.receivers.lock().remove(self.id);
            self.with_unit(|unit, _| unit.take().and(None));
        }
        Ok(())
    }
}
