//! Random sequences of operations on two queues that share a CQ, against a model made of lists.

use std::collections::VecDeque;
use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use udma::Status::{Flushed, RemoteAccessAbort, Success};
use udma::sqe::{Counter, Id};
use udma::{Device, Error, QueueGroup, RemoteSegment, Status, Work};

use crate::support::plain::{Plain, Queue, Settings};
use crate::{DEPTH, REMOTE_ADDR, STARTS, asks_for_cqe, far_side, field, group_of_two, starting_at};

#[derive(Clone, Copy, Debug)]
struct Shape {
    blocks: u32,
    signalled: bool,
    buffer: bool,
}

#[derive(Clone, Debug)]
enum Step {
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
}

fn step() -> impl Strategy<Value = Step> {
    let shape = (1..=4_u32, prop::bool::weighted(0.2), prop::bool::weighted(0.2))
        .prop_map(|(blocks, signalled, buffer)| Shape { blocks, signalled, buffer });
    let run = (1..30_usize, prop::bool::weighted(0.2), 0..8_u32);
    prop_oneof![
        16 => prop::collection::vec(shape, 1..10).prop_map(Step::Post),
        8 => run.prop_map(|(count, fail, block)| Step::Run { count, fail, block }),
        4 => (1..5_usize).prop_map(Step::Poll),
        4 => Just(Step::PollAll),
        1 => Just(Step::Recover),
    ]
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
        model.next = Counter(0);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_request_ends_exactly_once_and_in_order(
        first in select(&STARTS[..]),
        id_step in select(&[1, 1 << 16][..]),
        direct_wqe: bool,
        steps in prop::collection::vec((0..2_usize, step()), 0..250),
    ) {
        let (device, plain) = Plain::open(Settings { direct_wqe, id_step, ..starting_at(first) });
        let ((group, ids), (_, remote)) = (group_of_two(&device), far_side(&device));
        let models = [(); 2].map(|()| Model { next: Counter(first), ..Model::default() });
        let mut world = World { device, plain, remote, group, ids, models, last_id: 0 };
        let finale = [(0, Step::Recover), (1, Step::Recover), (0, Step::PollAll)];
        for (queue, step) in steps.into_iter().chain(finale) {
            match step {
                Step::Post(shapes) => world.post(queue, &shapes),
                Step::Run { count, fail, block } => world.run(queue, count, fail, block),
                Step::Poll(limit) => assert!(world.poll(limit) <= limit),
                Step::PollAll => world.poll_all(),
                Step::Recover => world.recover(queue),
            }
        }
        assert!(world.plain.hardware().queues.iter().all(Queue::guards_are_intact));
    }
}
