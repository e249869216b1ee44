//! The driver against a device that writes anything, to any of its rings, at any time.
//!
//! The driver must not panic, hang or write out of bounds. Each request and receive must end at
//! most once, with its own buffer, and all must end once the device flushes.
#![no_main]

use std::collections::BTreeMap;
use std::time::Duration;

use arbitrary::Arbitrary;
use udma::cq::{Arrival, Cqe, Entry};
use udma::doorbell::CQ_INDEX_MASK;
use udma::fuzzing::Direction;
use udma::sqe::{Counter, Id, Sge};
use udma::{
    Buffer, Completion, Device, GroupConfig, Message, QueueConfig, QueueGroup, RemoteSegment,
    Status, Wake, Work,
};
use udma_fuzz::setup::{DEPTH, far_side};
use udma_fuzz::support::plain::{GUARD, Plain, Queue};
use udma_fuzz::{Damage, Variant};
use zerocopy::IntoBytes;

const CQ_DEPTH: u32 = 4 * DEPTH;

#[derive(Arbitrary, Debug)]
enum Step {
    /// A batch, each byte of which shapes one request.
    Post(Vec<u8>),
    ForgetBatch(u8),
    /// Into a buffer, or into two exact allocations that the sanitizer watches.
    Receive {
        lens: [u8; 2],
        is_raw: bool,
    },
    Poll(u8),
    PollMessage,
    Wait,
    Arm,
    Put(u8),
    Get(u8),
    FetchAdd,
    Drain,
    Flush,
    Recover,
    Remove,
    /// The device succeeds with the WQE that ends this far from the doorbell, on either side.
    Complete(i8),
    EndFlush,
    /// The device writes a CQE for this queue that says anything.
    Forge(Direction, Entry, Damage),
    Junk(Direction, Cqe),
    /// The device overwrites what it should only read.
    Scribble(u8),
}

struct Posted {
    queue: Id,
    buffer: Option<Sge>,
    /// Whether its end must be reported even if it succeeds.
    is_owed: bool,
}

/// What has been posted and has not ended, by id.
#[derive(Default)]
struct Ledger {
    requests: BTreeMap<u64, Posted>,
    /// Each with its room.
    receives: BTreeMap<u64, (Posted, usize)>,
}

impl Ledger {
    fn complete(&mut self, done: &Completion) {
        let posted =
            self.requests.remove(&done.id).expect("a request that is not outstanding ended");
        assert_eq!(
            (done.queue, done.buffer.as_ref().map(Buffer::sge)),
            (posted.queue, posted.buffer)
        );
        self.requests.retain(|&id, earlier| {
            let has_ended = id < done.id && earlier.queue == done.queue;
            assert!(!(has_ended && earlier.is_owed), "request {id} was passed over");
            !has_ended
        });
    }

    fn receive(&mut self, message: &Message) {
        let (posted, room) = self.receives.remove(&message.id).expect("a receive ended twice");
        let buffer = message.buffer.as_ref().map(Buffer::sge);
        assert_eq!((message.queue, buffer), (posted.queue, posted.buffer));
        if message.status.is_success() && !matches!(message.arrival, Arrival::WriteImm(_)) {
            assert!(message.len <= room, "a message is longer than its receive");
        }
    }
}

struct World {
    group: QueueGroup,
    /// The memory of raw receives, which outlives the group.
    raw: Vec<Vec<u8>>,
    device: Device,
    plain: Plain,
    remote: RemoteSegment,
    ids: [Id; 2],
    ledger: Ledger,
    last_id: u64,
    /// Whether the device has overwritten CQEs, after which it can no longer be heard.
    has_overrun: bool,
}

impl World {
    fn new(variant: Variant, stop_on_error: bool) -> Self {
        let (device, plain) = Plain::open(variant.into());
        let cqs = GroupConfig { send_depth: CQ_DEPTH, receive_depth: CQ_DEPTH, events: true };
        let mut group = device.queue_group(&cqs).unwrap();
        let timeout = Duration::ZERO;
        let config =
            QueueConfig { send_depth: DEPTH, stop_on_error, timeout, ..Default::default() };
        let (ids, (_, remote)) = ([(); 2].map(|()| group.add(&config).unwrap()), far_side(&device));
        let (raw, ledger) = Default::default();
        Self { group, raw, device, plain, remote, ids, ledger, last_id: 0, has_overrun: false }
    }

    fn post(&mut self, queue: Id, shapes: &[u8]) {
        let Ok(mut pair) = self.group.pair(queue) else { return };
        let mut batch = pair.batch();
        for shape in shapes {
            self.last_id += 1;
            let (at, signalled) = (self.remote.at(0), shape & 4 != 0);
            let buffer = (shape & 8 != 0).then(|| self.device.buffer(8).unwrap());
            let sge = buffer.as_ref().map(Buffer::sge);
            let work = match buffer {
                Some(buffer) if shape & 1 == 0 => Work::get(buffer, at),
                Some(buffer) => Work::fetch_add(buffer, at, 1_u64),
                None => Work::put(&[0; 208][..16 + 64 * usize::from(shape % 4)], at),
            };
            match batch.post(if signalled { work } else { work.unsignalled() }.id(self.last_id)) {
                Ok(()) => {
                    let posted = Posted { queue, buffer: sge, is_owed: signalled || sge.is_some() };
                    self.ledger.requests.insert(self.last_id, posted);
                }
                Err(rejected) => assert_eq!(rejected.returned.as_ref().map(Buffer::sge), sge),
            }
        }
    }

    #[expect(unsafe_code, reason = "raw receives are under test")]
    fn receive(&mut self, queue: Id, lens: [usize; 2], is_raw: bool) {
        let Ok(mut pair) = self.group.pair(queue) else { return };
        self.last_id += 1;
        let (mut room, mut buffer) = (lens[0] + lens[1], None);
        let is_posted = if is_raw {
            let sges = lens.map(|len| {
                self.raw.push(vec![0; len]);
                Sge::of(&raw mut self.raw.last_mut().unwrap()[..]).unwrap()
            });
            // SAFETY: the memory outlives the group, and nothing else touches it.
            unsafe { pair.post_receive_raw(self.last_id, &sges) }.is_ok()
        } else {
            room += 1;
            let lent = self.device.buffer(room).unwrap();
            buffer = Some(lent.sge());
            pair.post_receive(self.last_id, lent).is_ok()
        };
        if is_posted {
            self.ledger
                .receives
                .insert(self.last_id, (Posted { queue, buffer, is_owed: true }, room));
        }
    }

    /// Returns whether there may be more.
    fn poll(&mut self, limit: usize) -> bool {
        let mut seen = 0;
        let count = self.group.poll(limit, |done| {
            seen += 1;
            self.ledger.complete(&done);
        });
        assert!(seen <= limit);
        count.map_or(true, |count| {
            assert_eq!(count, seen);
            count != 0
        })
    }

    /// Returns whether there may be more.
    fn poll_message(&mut self) -> bool {
        let message = self.group.poll_message();
        message.map_or(true, |message| {
            message.inspect(|message| self.ledger.receive(message)).is_some()
        })
    }

    fn push(&mut self, direction: Direction, cqe: Cqe) {
        let cq = &mut self.plain.hardware().cqs[direction as usize];
        self.has_overrun |= (cq.pi - cq.page.read::<u32>(0)).0 & CQ_INDEX_MASK >= CQ_DEPTH;
        cq.push(cqe);
    }

    fn complete(&mut self, index: usize, by: i32, flush_done: bool) {
        let mut cqe = {
            let queue = &self.plain.hardware().queues[index];
            queue
                .completion(Counter(queue.doorbell().wrapping_add_signed(by)), Status::Success)
                .encode()
        };
        cqe.head = { cqe.head }.with_flush_done(flush_done);
        self.push(Direction::Send, cqe);
    }

    fn scribble(&self, index: usize, byte: u8) {
        let queue = &self.plain.hardware().queues[index];
        (0..DEPTH as usize)
            .for_each(|block| queue.guarded_ring.write(GUARD + 64 * block, [byte; 64]));
        for memory in queue.receive.iter().flatten() {
            (0..memory.0.len()).step_by(4).for_each(|at| memory.write(at, [byte; 4]));
        }
    }

    fn take(&mut self, index: usize, step: Step) {
        let (queue, at) = (self.ids[index], self.remote.at(0));
        match (step, self.group.pair(queue)) {
            (Step::Post(shapes), _) => self.post(queue, &shapes),
            (Step::Receive { lens, is_raw }, _) => {
                self.receive(queue, lens.map(|len| usize::from(len % 16)), is_raw)
            }
            (Step::Poll(limit), _) => _ = self.poll(limit.into()),
            (Step::PollMessage, _) => _ = self.poll_message(),
            (Step::Wait, _) => {
                _ = self.group.wait(Duration::ZERO).map(|done| self.ledger.complete(&done))
            }
            (Step::Arm, _) => _ = self.group.arm(Wake::Any),
            (Step::Remove, _) => _ = self.group.remove(queue),
            (Step::Complete(by), _) => self.complete(index, by.into(), false),
            (Step::EndFlush, _) => self.complete(index, 0, true),
            (Step::Forge(direction, entry, damage), _) => {
                let mut cqe = Entry { local_id: queue, ..entry }.encode();
                damage.apply(cqe.as_mut_bytes());
                self.push(direction, cqe);
            }
            (Step::Junk(direction, cqe), _) => self.push(direction, cqe),
            (Step::Scribble(byte), _) => self.scribble(index, byte),
            (_, Err(_removed)) => {}
            (Step::ForgetBatch(count), Ok(mut pair)) => {
                let mut batch = pair.batch();
                (0..count % 8).for_each(|_| _ = batch.post(Work::put(&[0; 100], at)));
                std::mem::forget(batch);
            }
            (Step::Put(len), Ok(mut pair)) => _ = pair.put(&vec![0; len.into()], at),
            (Step::Get(len), Ok(mut pair)) => _ = pair.get(&mut vec![0; len.into()], at),
            (Step::FetchAdd, Ok(mut pair)) => _ = pair.fetch_add(at, 1_u64),
            (Step::Drain, Ok(mut pair)) => _ = pair.drain(),
            (Step::Flush, Ok(mut pair)) => _ = pair.flush(),
            (Step::Recover, Ok(mut pair)) => _ = pair.recover(),
        }
        assert!(self.group.pair(queue).map_or(true, |pair| pair.free_blocks() <= DEPTH));
    }

    fn poll_all(&mut self) {
        while self.poll(usize::MAX) || self.poll_message() {}
    }

    fn finish(mut self) {
        self.poll_all();
        (0..2).for_each(|index| self.complete(index, 0, true));
        self.poll_all();
        assert!(self.plain.hardware().queues.iter().all(Queue::guards_are_intact));
        if !self.has_overrun {
            assert!(
                self.ledger.requests.values().all(|posted| !posted.is_owed),
                "a request was lost"
            );
            assert!(self.ledger.receives.is_empty(), "a receive was lost");
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (Variant, bool, Vec<(bool, Step)>)| {
    let (variant, stop_on_error, steps) = input;
    let mut world = World::new(variant, stop_on_error);
    for (second, step) in steps {
        world.take(second.into(), step);
    }
    world.finish();
});
