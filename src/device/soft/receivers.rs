//! A receive CQ, its queues, and the alarm that asks their senders for an event.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::completions::CqWriter;
use super::inbox::Alarm;
use super::node::Node;
use super::receive::ReceiveUnit;
use crate::shim::fence;
use crate::sqe::Id;

pub(super) struct Receivers {
    cq: CqWriter,
    /// In order of id.
    units: Vec<ReceiveUnit>,
    /// What is in the inboxes' headers.
    alarm: Alarm,
    armings: u64,
}

impl Receivers {
    pub(super) fn new(cq: CqWriter) -> Self {
        Self { cq, units: Vec::new(), alarm: Alarm::new(), armings: 0 }
    }

    pub(super) fn add(&mut self, unit: ReceiveUnit) {
        unit.header().armed.store(self.alarm.into(), SeqCst);
        self.units.insert(self.units.partition_point(|other| other.id < unit.id), unit);
    }

    #[inline(always)]
    fn unit(&mut self, id: Id) -> Option<&mut ReceiveUnit> {
        let index = self.units.binary_search_by_key(&id, |unit| unit.id).ok()?;
        self.units.get_mut(index)
    }

    /// Offers a queue's newly posted receives.
    #[inline(always)]
    pub(super) fn fetch(&mut self, id: Id) {
        self.unit(id).into_iter().for_each(ReceiveUnit::fetch);
    }

    /// Completes some of the receives whose messages have come, if there are any.
    #[inline(always)]
    pub(super) fn poll(&mut self, node: &Node) {
        if !self.is_armed()
            && let [unit] = &mut self.units[..]
            && unit.deliver_quickly(&mut self.cq)
        {
            return;
        }
        self.poll_all(node);
    }

    #[inline(never)]
    fn poll_all(&mut self, node: &Node) {
        let (before, is_armed) = (self.cq.pi(), self.is_armed());
        for unit in &mut self.units {
            if is_armed || !unit.deliver_quickly(&mut self.cq) {
                unit.deliver(&mut self.cq, node, is_armed);
            }
        }
        if is_armed && self.cq.pi() != before {
            self.set_alarm(None);
        }
    }

    /// Sets or clears every inbox's alarm. `None` clears.
    pub(super) fn set_alarm(&mut self, solicited_only: Option<bool>) {
        self.armings += 1;
        let alarm = solicited_only
            .map(|only| Alarm::new().with_solicited_only(only).with_number(self.armings));
        self.alarm = alarm.unwrap_or_default();
        for unit in &self.units {
            unit.header().armed.store(self.alarm.into(), Relaxed);
        }
        // Pairs with a sender's claim: either it sees the alarm, or we see the claim.
        fence(SeqCst);
    }

    pub(super) fn is_armed(&self) -> bool {
        self.alarm.into_bits() != 0
    }

    /// Completes every receive of a queue: with its message if one has come, or else as flushed.
    pub(super) fn flush(&mut self, id: Id, node: &Node) {
        self.unit(id).into_iter().for_each(|unit| unit.withdraw_offers());
        self.units.iter_mut().for_each(|unit| unit.deliver(&mut self.cq, node, true));
        let flushed = self.units.iter_mut().filter(|unit| unit.id == id);
        flushed.for_each(|unit| unit.flush_rest(&mut self.cq));
    }

    pub(super) fn restart(&mut self, id: Id) {
        self.unit(id).into_iter().for_each(ReceiveUnit::restart);
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(unit) = self.unit(id) {
            unit.header().generation.release();
            unit.withdraw_offers();
        }
        self.units.retain(|unit| unit.id != id);
    }
}

#[cfg(test)]
mod tests {
    use crate::sqe::{Counter, Key};
    use crate::{Device, QueueConfig, Status};

    #[test]
    fn a_spoilt_claim_does_not_keep_a_receive_past_its_flush() {
        let device = Device::open("soft").unwrap();
        let [mut sender, mut receiver] =
            [(); 2].map(|()| device.queue_pair(&QueueConfig::default()).unwrap());
        let address = receiver.address();
        receiver.post_receive(0, device.buffer(4096).unwrap()).unwrap();
        sender.send(&[7; 4096], &device.connect(&address).unwrap()).unwrap();

        // Any sender has the inbox mapped. This one moves its claim on by a lap.
        let node = &device.controls().unwrap().0;
        let key = Key { id: address.id, token: address.token.unwrap() };
        let inbox = node.exports.read().inbox(key).unwrap().1.inbox().unwrap();
        let claim = inbox.claim(Counter(node.config.first_index));
        assert!(inbox.take(claim, claim.taker()));

        receiver.flush().unwrap();
        let message = receiver.poll_message().unwrap().unwrap();
        let later = receiver.poll_message();
        assert_eq!(message.status, Status::Flushed);
        assert!(message.buffer.unwrap().iter().all(|&byte| byte == 0), "written after its flush");
        assert!(later.unwrap().is_none());
    }
}
