//! Loom's models of an inbox: its senders' couriers, and its receiver.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::super::completions::{CqWriter, blank_cqe};
use super::super::courier::Courier;
use super::super::node::Node;
use super::super::receive::ReceiveUnit;
use super::super::receivers::Receivers;
use super::super::{Config, Schedule, Soft};
use super::*;
use crate::cq::{Arrival, Cqe};
use crate::doorbell::{CQ_INDEX_MASK, RQ_INDEX_MASK, Record};
use crate::provider::{CqParts, Mapping};
use crate::queue::CompletionRing;
use crate::shim::model::{check, spawn, until};
use crate::sqe::Id;

const QUEUE: Id = Id::from_bits(1);

struct Receiver {
    node: Arc<Node>,
    roster: Arc<Roster>,
    receivers: Receivers,
    posted: (Record, Counter),
    cq: CompletionRing,
}

impl Receiver {
    fn new() -> Self {
        let node = Soft::open(Config::new(Schedule::Inline)).unwrap().node.clone();
        let (depth, first) = (Depth::new("ring", Depth::MIN, Depth::MIN).unwrap(), Counter(0));
        let [ring, page, slots, indices, record] =
            [4096; 5].map(|len| Mapping::anonymous(len).unwrap());
        let mut receivers =
            Receivers::new(CqWriter::new(ring.clone(), &page, depth, first).unwrap());
        let roster = Arc::new(Roster::new(depth, first).unwrap());
        let posted = (Record::new(&record, 0, RQ_INDEX_MASK, None).unwrap(), first);
        receivers
            .add(ReceiveUnit::new(QUEUE, roster.clone(), &node, [slots, indices, record]).unwrap());
        let record = Record::new(&page, 0, CQ_INDEX_MASK, None).unwrap();
        let parts = CqParts { id: QUEUE, ring, first, record, arm: None };
        Self { node, roster, receivers, posted, cq: CompletionRing::new(parts, depth).unwrap() }
    }

    /// A new sender, on the receiver's own mappings: the checker knows words by their addresses.
    fn admit(&self) -> Courier {
        let (number, _) = self.roster.open().unwrap();
        let senders = self.roster.senders.lock();
        let shm = senders.all[number as usize - 1].as_ref().unwrap().channel.clone();
        Courier::new(
            self.roster.inbox().unwrap(),
            Channel::new(shm, self.roster.depth).unwrap(),
            number,
        )
    }

    fn post(&mut self, count: u32) {
        let (record, pi) = &mut self.posted;
        *pi += count;
        record.produced(*pi);
        self.receivers.fetch(QUEUE);
    }

    /// The number in the next message, if one has come.
    fn poll(&mut self) -> Option<u32> {
        self.cq
            .pop()
            .or_else(|| (self.receivers.poll(&self.node), self.cq.pop()).1)
            .map(|cqe| cqe.byte_count)
    }
}

/// Tries once to send a message that is only a number.
fn send(courier: &mut Courier, number: u32) -> bool {
    let mut envelope = Cqe { byte_count: number, ..blank_cqe(QUEUE) };
    envelope.set_arrival(Arrival::WriteImm(0));
    courier.opening::<false>().is_some_and(|opening| courier.take(opening, envelope))
}

#[test]
fn an_express_envelope_is_whole_once_it_shows() {
    let model = || {
        let mut receiver = Receiver::new();
        receiver.post(1);
        let mut courier = receiver.admit();
        let sender = spawn(move || assert!(send(&mut courier, 7)));
        assert_eq!(until(|| receiver.poll()), 7);
        sender.join().unwrap();
    };
    check(model, &[("queue/cq_ring.rs", Release), ("queue/cq_ring.rs", Acquire)]);
}

#[test]
fn one_receive_takes_the_message_of_exactly_one_of_two_senders() {
    let model = || {
        let mut receiver = Receiver::new();
        receiver.post(1);
        let [mut first, mut second] = [receiver.admit(), receiver.admit()];
        let rival = spawn(move || send(&mut first, 1));
        let has_won = send(&mut second, 2);
        let early = receiver.poll();
        assert_ne!(rival.join().unwrap(), has_won);
        assert_eq!(early.or_else(|| receiver.poll()), Some(if has_won { 2 } else { 1 }));
    };
    check(model, &[("soft/inbox.rs", SeqCst), ("soft/inbox.rs", Acquire)]);
}

#[test]
fn a_message_that_races_with_a_flush_arrives_or_is_not_sent() {
    let model = || {
        let mut receiver = Receiver::new();
        receiver.post(1);
        let mut courier = receiver.admit();
        let sender = spawn(move || send(&mut courier, 7));
        receiver.receivers.flush(QUEUE, &receiver.node);
        let status = receiver.cq.pop().map(|cqe| (cqe.status(), cqe.byte_count));
        let expected =
            if sender.join().unwrap() { (Status::Success, 7) } else { (Status::Flushed, 0) };
        assert_eq!(status, Some(expected));
    };
    check(model, &[("soft/inbox.rs", SeqCst)]);
}

#[test]
fn a_message_is_seen_after_arming_or_its_sender_sees_the_alarm() {
    let model = || {
        let mut receiver = Receiver::new();
        receiver.post(1);
        let mut courier = receiver.admit();
        let sender = spawn(move || send(&mut courier, 7) && courier.alarm() != 0);
        receiver.receivers.set_alarm(Some(false));
        let may_sleep = receiver.poll().is_none();
        let is_raised = sender.join().unwrap();
        assert!(!may_sleep || is_raised, "the receiver sleeps on a message");
    };
    check(model, &[("soft/receivers.rs", SeqCst)]);
}
