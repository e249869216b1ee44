//! Loom's models of a queue pair and the device's thread, which the model runs a turn at a time.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use loom::thread::JoinHandle;

use super::super::baton::Baton;
use super::super::completions::{ALL_WORDS, CqWriter, blank_cqe};
use super::super::{Config, Soft};
use super::*;
use crate::cq::Cqe;
use crate::doorbell::{CQ_INDEX_MASK, Record};
use crate::provider::{CqParts, Mapping};
use crate::queue::CompletionRing;
use crate::shim::model::{check, spawn, until};
use crate::sqe::{Counter, Depth, Id};
use crate::{Device, QueueConfig, QueuePair, Status, Wake, Work};

/// A queue pair on the asynchronous schedule, and the engine that no real thread runs.
fn open() -> (QueuePair, Engine) {
    let soft = Soft::open(Config::new(Schedule::Async)).unwrap();
    let (info, node) = (soft.info.clone(), soft.node.clone());
    drop(soft);
    let service = Arc::new(Service { node: node.clone(), thread: None });
    let device = Device::with_provider(Soft { info, node: node.clone(), _service: service });
    let config = QueueConfig { send_depth: Depth::MIN, receive_depth: 0, ..QueueConfig::default() };
    let engine = Engine { server: Server::new(&node).unwrap(), node, groups: Vec::new() };
    (device.queue_pair(&config).unwrap(), engine)
}

/// Posts a request that the engine completes. It is then awake, and watching the doorbell.
fn warm_up(pair: &mut QueuePair, engine: &mut Engine) {
    pair.post(Work::nop()).unwrap();
    assert!(engine.node.waker.read().is_ok() && engine.run_groups());
    pair.poll_one().unwrap().unwrap();
}

fn on_its_thread(mut engine: Engine, turn: fn(&mut Engine)) -> JoinHandle<Engine> {
    spawn(move || (turn(&mut engine), engine).1)
}

#[test]
fn a_request_reaches_the_device_whole() {
    let model = || {
        let (mut pair, mut engine) = open();
        warm_up(&mut pair, &mut engine);
        let device = on_its_thread(engine, |engine| until(|| engine.run_groups().then_some(())));
        pair.post(Work::nop().id(7)).unwrap();
        device.join().unwrap();
        let completion = pair.poll_one().unwrap().unwrap();
        assert_eq!((completion.id, completion.status), (7, Status::Success));
    };
    check(model, &[("soft/send.rs", Acquire)]);
}

#[test]
fn a_doorbell_is_seen_or_wakes_the_device() {
    let model = || {
        let (mut pair, mut engine) = open();
        warm_up(&mut pair, &mut engine);
        let device = on_its_thread(engine, |engine| assert!(engine.unwatch() == Turn::Drained));
        pair.post(Work::nop()).unwrap();
        let mut engine = device.join().unwrap();
        if engine.node.waker.read().is_ok() {
            engine.run_groups();
        }
        assert!(pair.poll_one().unwrap().is_some(), "the device sleeps on a request");
    };
    check(model, &[("soft/group.rs", SeqCst), ("soft/service.rs", SeqCst)]);
}

#[test]
fn a_completion_is_seen_after_arming_or_raises_the_event() {
    let model = || {
        let (mut pair, engine) = open();
        pair.post(Work::nop()).unwrap();
        let device = on_its_thread(engine, |engine| assert!(engine.run_groups()));
        let may_sleep = pair.arm(Wake::Completion).unwrap();
        device.join().unwrap();
        let is_raised = nix::unistd::read(pair.event_fd().unwrap(), &mut [0; 8]).is_ok();
        assert!(!may_sleep || is_raised, "the owner sleeps on a completion");
    };
    check(model, &[("doorbell/barrier.rs", SeqCst), ("soft/group.rs", SeqCst)]);
}

/// The two ends of a CQ whose counters are about to wrap: one writes an entry with a number in it,
/// and the other checks that the next entry has that number.
fn completion_ring() -> (impl FnMut(u32) + Send, impl FnMut(u32)) {
    let (depth, first) = (Depth::new("CQ", Depth::MIN, Depth::MIN).unwrap(), Counter(u32::MAX));
    let [ring, page] = [4096; 2].map(|len| Mapping::anonymous(len).unwrap());
    let mut writer = CqWriter::new(ring.clone(), &page, depth, first).unwrap();
    let record = Record::new(&page, 0, CQ_INDEX_MASK, None).unwrap();
    let parts = CqParts { id: Id::from_bits(0), ring, first, record, arm: None };
    let mut reader = CompletionRing::new(parts, depth).unwrap();
    let push = move |number| {
        until(|| writer.has_room().then_some(()));
        writer.push::<ALL_WORDS>(Cqe { byte_count: number, ..blank_cqe(Id::from_bits(0)) });
    };
    (push, move |number: u32| assert_eq!({ until(|| reader.pop()).byte_count }, number))
}

#[test]
fn a_cqe_is_whole_once_its_owner_bit_shows() {
    let model = || {
        let (mut push, mut pop) = completion_ring();
        let device = spawn(move || (1..=2).for_each(&mut push));
        (1..=2).for_each(&mut pop);
        device.join().unwrap();
    };
    check(model, &[("queue/cq_ring.rs", Release), ("queue/cq_ring.rs", Acquire)]);
}

#[test]
fn a_cqe_is_overwritten_only_after_it_is_read() {
    let model = || {
        let (mut push, mut pop) = completion_ring();
        (0..Depth::MIN).for_each(&mut push);
        let device = spawn(move || push(Depth::MIN));
        pop(0);
        device.join().unwrap();
        (1..=Depth::MIN).for_each(pop);
    };
    check(model, &[("doorbell/mod.rs", Release), ("soft/completions.rs", Acquire)]);
}

#[test]
#[expect(unsafe_code, reason = "the model is the baton's owner")]
fn the_baton_is_with_one_thread_at_a_time() {
    let model = || {
        let baton = Arc::new(Baton::new(0_u32, false));
        // SAFETY: this thread is the owner, and is done with each result before it takes the next.
        let (at_home, claim) = (|| unsafe { baton.at_home() }, || unsafe { baton.claim() });
        *at_home().unwrap() += 1;
        claim().lent = true;
        let lent = baton.clone();
        let device = spawn(move || {
            let mut held = lent.borrow().unwrap();
            (*held, held.lent) = (*held + 1, false);
        });
        *claim() += 1;
        *until(at_home) += 1;
        device.join().unwrap();
        assert_eq!(at_home(), Some(&mut 4));
    };
    check(model, &[("soft/baton.rs", Release), ("soft/baton.rs", Acquire)]);
}
