//! Two queues that share their CQs, beside a model made of lists. A fuzz target runs it too.

use std::collections::VecDeque;
use std::ops::Range;

use udma::Status::{Flushed, RemoteAccessAbort, Success};
use udma::cq::{Arrival, Entry, Side};
use udma::sqe::{Counter, Id, Sge};
use udma::{Device, Error, QueueGroup, RemoteSegment, Status, Work};

use crate::setup::{DEPTH, REMOTE_ADDR, asks_for_cqe, far_side, field, group_of_two};
use crate::support::plain::{Plain, Queue, Settings};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub blocks: u32,
    pub signalled: bool,
    pub buffer: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Posts a batch.
    Post(Vec<Shape>),
    /// The device runs up to `count` WQEs. The last may fail. Its CQEs name this `block` of a WQE.
    Run {
        count: usize,
        fail: bool,
        block: u32,
    },
    Poll(usize),
    PollAll,
    Recover,
    /// Posts this many receives.
    Receive(usize),
    /// The device ends one of the receives, in any order.
    Deliver(usize),
}

/// What a queue should hold.
#[derive(Default)]
struct Model {
    /// The device's place in the ring.
    next: Counter,
    waiting: VecDeque<(u64, Shape)>,
    /// Run, with no CQE to say so yet.
    silent: Vec<(u64, Shape)>,
    /// The id and status of each completion to come, and whether it has a buffer.
    due: VecDeque<(u64, Status, bool)>,
    /// The device's place in the index ring.
    next_receive: Counter,
    /// The id and slot of each receive, in posting order.
    receives: Vec<(u64, u32)>,
}

impl Model {
    fn free(&self) -> u32 {
        DEPTH - self.waiting.iter().chain(&self.silent).map(|(_, shape)| shape.blocks).sum::<u32>()
    }

    /// Ends what has run: the last with `last`, and those before it with `earlier`.
    fn report(&mut self, earlier: Status, last: Status) {
        let count = self.silent.len();
        for (place, (id, shape)) in (1..).zip(self.silent.drain(..)) {
            let status = if place == count { last } else { earlier };
            if shape.signalled || shape.buffer || status != Success {
                self.due.push_back((id, status, shape.buffer));
            }
        }
    }
}

struct World {
    device: Device,
    plain: Plain,
    remote: RemoteSegment,
    group: QueueGroup,
    ids: [Id; 2],
    models: [Model; 2],
    last_id: u64,
}

impl World {
    fn post(&mut self, queue: usize, shapes: &[Shape]) {
        let (mut pair, model) =
            (self.group.pair(self.ids[queue]).unwrap(), &mut self.models[queue]);
        let mut free = pair.free_blocks();
        assert!(free <= model.free(), "blocks in use are taken for free");
        let mut batch = pair.batch();
        for &shape in shapes {
            self.last_id += 1;
            let (id, units) = (self.last_id, 4 * shape.blocks as usize - 3);
            let (at, ranges) = (self.remote.at(id as usize), [const { 0..1 }; 13]);
            let work = match shape.buffer {
                true => {
                    let parts: &[Range<usize>] = &ranges[..units];
                    Work::put((self.device.buffer(1).unwrap(), parts), at)
                }
                false => Work::put(&[0; 208][..16 * units], at),
            };
            let posted = batch.post(if shape.signalled { work } else { work.unsignalled() }.id(id));
            if shape.blocks <= free {
                posted.unwrap();
                free -= shape.blocks;
                model.waiting.push_back((id, shape));
            } else {
                assert_err!(posted, Error::QueueFull { .. });
            }
        }
    }

    fn run(&mut self, queue: usize, count: usize, fail: bool, block: u32) {
        let (mut hardware, model) = (self.plain.hardware(), &mut self.models[queue]);
        for left in (0..count.min(model.waiting.len())).rev() {
            let (id, shape) = model.waiting.pop_front().unwrap();
            let wqe = hardware.queues[queue].blocks(model.next, 1);
            assert_eq!(field(&wqe, 40, 8), REMOTE_ADDR + id, "a live WQE was overwritten");
            assert_eq!(wqe[3] >> 7 == 1, model.next.0 & DEPTH == 0, "the owner bit");
            assert!(asks_for_cqe(&wqe) || !shape.signalled);
            model.silent.push((id, shape));
            let status = if fail && left == 0 { RemoteAccessAbort } else { Success };
            if asks_for_cqe(&wqe) || status != Success {
                hardware.complete(queue, model.next + shape.blocks.min(block + 1), status);
                model.report(Success, status);
            }
            model.next += shape.blocks;
        }
        let cq = &hardware.cqs[0];
        assert!((cq.pi - cq.page.read::<u32>(0)).0 % (1 << 22) <= cq.depth.get(), "CQ overrun");
    }

    fn poll(&mut self, limit: usize) -> usize {
        let count = self.group.poll(limit, |done| {
            let model = &mut self.models[usize::from(done.queue == self.ids[1])];
            assert_eq!(Some((done.id, done.status, done.buffer.is_some())), model.due.pop_front());
        });
        count.unwrap()
    }

    fn poll_all(&mut self) {
        while self.poll(usize::MAX) != 0 {}
        for (id, model) in self.ids.into_iter().zip(&self.models) {
            assert_eq!(model.due, []);
            assert_eq!(self.group.pair(id).unwrap().free_blocks(), model.free());
            assert!(!model.waiting.is_empty() || model.free() >= 4, "wedged");
        }
    }

    fn recover(&mut self, queue: usize) {
        self.plain.hardware().end_flush(queue);
        self.group.pair(self.ids[queue]).unwrap().recover().unwrap();
        let model = &mut self.models[queue];
        model.silent.extend(model.waiting.drain(..));
        model.report(Flushed, Flushed);
        (model.next, model.next_receive) = (Counter(0), Counter(0));
        for (id, _) in std::mem::take(&mut model.receives) {
            self.expect_message(queue, id, Flushed);
        }
        assert!(self.group.poll_message().unwrap().is_none());
    }

    fn receive(&mut self, queue: usize) {
        self.last_id += 1;
        let (model, buffer) = (&mut self.models[queue], self.device.buffer(1).unwrap());
        let sge = buffer.sge();
        let posted = self.group.pair(self.ids[queue]).unwrap().post_receive(self.last_id, buffer);
        if model.receives.len() == DEPTH as usize {
            return assert_err!(posted, Error::QueueFull { .. });
        }
        posted.unwrap();
        let [slots, indices, record] = self.plain.hardware().queues[queue].receive.clone().unwrap();
        let slot: u32 = indices.read((model.next_receive.0 % DEPTH) as usize * 4);
        model.next_receive += 1;
        assert_eq!(record.read::<u32>(0), model.next_receive.0 & 0xffff);
        assert_eq!(slots.read::<Sge>(slot as usize * 64), sge);
        assert!(model.receives.iter().all(|&(_, other)| other != slot), "a live slot was reused");
        model.receives.push((self.last_id, slot));
    }

    fn deliver(&mut self, queue: usize, pick: usize) {
        let receives = &mut self.models[queue].receives;
        let Some(pick) = pick.checked_rem(receives.len()) else { return };
        let (id, slot) = receives.remove(pick);
        let entry = self.plain.hardware().queues[queue].completion(Counter(slot + 1), Success);
        let side = Side::Receive { arrival: Arrival::Send, inline: None };
        self.plain.hardware().cqs[1].push(Entry { side, ..entry }.encode());
        self.expect_message(queue, id, Success);
    }

    fn expect_message(&mut self, queue: usize, id: u64, status: Status) {
        let message = self.group.poll_message().unwrap().unwrap();
        assert_eq!((message.queue, message.id, message.status), (self.ids[queue], id, status));
        assert!(message.buffer.is_some());
    }
}

/// Takes each step on queue 0 or 1, and panics where the driver and the model differ.
pub fn check(settings: Settings, steps: impl IntoIterator<Item = (usize, Step)>) {
    let ((device, plain), first) = (Plain::open(settings), settings.first);
    let ((group, ids), (_, remote)) = (group_of_two(&device), far_side(&device));
    let models = [(); 2].map(|()| Model { next: first, next_receive: first, ..Model::default() });
    let mut world = World { device, plain, remote, group, ids, models, last_id: 0 };
    let finale = [(0, Step::Recover), (1, Step::Recover), (0, Step::PollAll)];
    for (queue, step) in steps.into_iter().chain(finale) {
        match step {
            Step::Post(shapes) => world.post(queue, &shapes),
            Step::Run { count, fail, block } => world.run(queue, count, fail, block),
            Step::Poll(limit) => assert!(world.poll(limit) <= limit),
            Step::PollAll => world.poll_all(),
            Step::Recover => world.recover(queue),
            Step::Receive(count) => (0..count).for_each(|_| world.receive(queue)),
            Step::Deliver(pick) => world.deliver(queue, pick),
        }
    }
    assert!(world.plain.hardware().queues.iter().all(Queue::guards_are_intact));
}
