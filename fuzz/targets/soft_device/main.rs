//! Any ring bytes and doorbell values into the software device, which must touch nothing outside
//! the ranges that were granted, and write only valid CQEs.
//!
//! An input names memory by its place on the stage, so that it means the same at any address.
#![no_main]

mod stage;

use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use udma::cq::Entry;
use udma::fuzzing::{Direction, OwnedPayload, OwnedRequest, RawQueue, ValidRequest};
use udma::provider::JettySpec;
use udma::sqe::{Block, Counter, Depth, Op, Position, Sge, Signal, Target};
use udma_fuzz::Damage;
use zerocopy::IntoBytes;

use crate::stage::{FIRST, SECRET, Stage, TOKEN};

/// How long an input waits in all for WQEs that need an answer from a segment's or queue's owner.
const PATIENCE: Duration = Duration::from_millis(5);

#[derive(Arbitrary, Debug)]
enum Step {
    /// Writes a request that is aimed at the stage and then damaged, and rings unless it is held.
    Post {
        hold: bool,
        damage: Damage,
        request: ValidRequest,
    },
    Junk(Block),
    /// Rings this far from the true producer index.
    RingNear(i8),
    Ring(u32),
    Direct(Block),
    Receive {
        slot: u32,
        damage: Damage,
        sges: [Sge; 4],
    },
    RingReceive(u32),
    Pop(Direction),
    Await,
    ClaimConsumed(Direction, u32),
    Stop,
    Restart,
}

struct Run<'a> {
    stage: &'a Stage,
    queue: RawQueue,
    itself: Target,
    depth: Depth,
    pi: Counter,
    receive_pi: Counter,
    patience: Duration,
    /// Whether the device was told that it may overwrite CQEs which are still to be read.
    has_lied: bool,
}

impl<'a> Run<'a> {
    #[expect(unsafe_code, reason = "raw rings are under test")]
    fn new(stage: &'a Stage, suspend_on_error: bool) -> Self {
        let depth = Depth::new("ring", Depth::MIN, Depth::MIN).unwrap();
        let (receive_depth, token) = (Some(depth), Some(TOKEN));
        let spec = JettySpec { send_depth: depth, receive_depth, token, suspend_on_error };
        // SAFETY: the device is registered-only, and no reference covers the stage's memory.
        let queue = unsafe { RawQueue::new(&stage.device, spec) }.unwrap();
        let itself = stage.device.connect(&queue.address()).unwrap().target();
        let pi = Counter(FIRST);
        Self {
            stage,
            queue,
            itself,
            depth,
            pi,
            receive_pi: pi,
            patience: PATIENCE,
            has_lied: false,
        }
    }

    fn aim_sge(&self, sge: &mut Sge) {
        *sge = Sge::new(self.stage.aim(sge.addr).addr, sge.len % 512);
    }

    fn aim(&self, request: &mut OwnedRequest) {
        if let OwnedPayload::Sges(sges) = &mut request.payload {
            for sge in sges {
                self.aim_sge(sge);
            }
        }
        let aim = |addr: &mut u64| {
            let place = self.stage.aim(*addr);
            *addr = place.addr;
            place.target
        };
        request.target = match &mut request.op {
            Op::Write { addr }
            | Op::Read { addr }
            | Op::Cas { addr, .. }
            | Op::Faa { addr, .. } => aim(addr),
            Op::WriteImm { addr, receiver, .. } => {
                *receiver = self.itself.key();
                aim(addr)
            }
            Op::WriteNotify { addr, notify: Signal { key, addr: word, .. } }
            | Op::WriteAtomicAdd { addr, add: Signal { key, addr: word, .. } } => {
                *key = aim(word).key();
                aim(addr)
            }
            _ => self.itself,
        };
    }

    fn write(&mut self, mut block: Block) {
        for word in block.as_mut_bytes().as_chunks_mut().0 {
            if *word == SECRET.0.to_le_bytes() {
                *word = [0; 4];
            }
        }
        self.queue.write_block(self.pi, block).unwrap();
        self.pi += 1;
    }

    fn pop(&mut self, direction: Direction) -> bool {
        let Some(cqe) = self.queue.pop(direction) else { return false };
        if !self.has_lied {
            assert_eq!(Entry::decode(&cqe).unwrap().local_id, self.queue.address().id);
            assert_eq!({ cqe.head }.receive(), direction == Direction::Receive);
        }
        true
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Post { hold, damage, request: ValidRequest(mut request) } => {
                self.aim(&mut request);
                let position = Position { depth: self.depth, pi: self.pi };
                let mut blocks = request.request().encode(position).unwrap().blocks().to_vec();
                damage.apply(blocks.as_mut_bytes());
                for block in blocks {
                    self.write(block);
                }
                if !hold {
                    self.queue.ring(self.pi);
                }
            }
            Step::Junk(block) => self.write(block),
            Step::RingNear(by) => self.queue.ring(self.pi + i32::from(by).cast_unsigned()),
            Step::Ring(pi) => self.queue.ring(Counter(pi)),
            Step::Direct(block) => self.queue.push_direct(block),
            Step::Receive { slot, damage, mut sges } => {
                for sge in &mut sges {
                    self.aim_sge(sge);
                }
                damage.apply(sges.as_mut_bytes());
                self.queue.write_receive(self.receive_pi, slot, &sges).unwrap();
                self.receive_pi += 1;
                self.queue.ring_receive(self.receive_pi).unwrap();
            }
            Step::RingReceive(pi) => self.queue.ring_receive(Counter(pi)).unwrap(),
            Step::Pop(direction) => _ = self.pop(direction),
            Step::Await => {
                let start = Instant::now();
                while !self.pop(Direction::Send) && start.elapsed() < self.patience {
                    std::thread::sleep(Duration::from_micros(50));
                }
                self.patience = self.patience.saturating_sub(start.elapsed());
            }
            Step::ClaimConsumed(direction, ci) => {
                self.has_lied = true;
                self.queue.claim_consumed(direction, Counter(ci));
            }
            Step::Stop => self.queue.stop().unwrap(),
            Step::Restart => {
                self.queue.stop().and_then(|()| self.queue.restart()).unwrap();
                (self.pi, self.receive_pi) = (Counter(0), Counter(0));
            }
        }
    }
}

thread_local!(static STAGE: &'static Stage = Box::leak(Box::new(Stage::new())));

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Step>)| {
    let (stage, (suspend_on_error, steps)) = (STAGE.with(|stage| *stage), input);
    let mut run = Run::new(stage, suspend_on_error);
    for step in steps {
        run.take(step);
    }
    while run.pop(Direction::Send) || run.pop(Direction::Receive) {}
    drop(run);
    stage.inspect();
});
