//! Atomics and reduce lose no update, whoever else is at the same words.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use udma::device::soft::Config;
use udma::sqe::{Element, Operator, Reduce};
use udma::{Access, Protection, Rights, Work};
use zerocopy::IntoBytes;

use crate::child::{Child, in_child, parents_card};
use crate::rig::{Card, End, KINDS, Kind, Memory, eventually, queue};
use crate::setups::each_device;

/// Where things are in the segment.
const ADDED: usize = 0;
const ARRIVED: usize = 8;
const SWAPPED: usize = 16;
const ROUNDS: usize = 32;
const FINISHED: usize = 40;
const REDUCED: usize = 52;
const WORKERS: u64 = 2;
const LANES: usize = 64;

fn work(config: &Config, card: Card) {
    let mut end = End::open(config, &queue());
    let (_, remote) = card.reach(&end.device);
    let (wide, pair) = (end.limits().cas16, &mut end.pair);
    pair.fetch_add(remote.at(ARRIVED), 1_u64).unwrap();
    eventually(|| pair.fetch_add(remote.at(ARRIVED), 0_u64).unwrap() == WORKERS);

    let (sum, mut seen) = (Reduce { element: Element::F32, operator: Operator::Add }, 0);
    for _ in 0..pair.fetch_add(remote.at(ROUNDS), 0_u64).unwrap() {
        pair.post(Work::put_add(b"", remote.at(0), remote.at(ADDED), 1).unsignalled()).unwrap();
        pair.fetch_add(remote.at(ADDED), 1_u64).unwrap();
        pair.reduce([1_f32; LANES].as_bytes(), remote.at(REDUCED), sum).unwrap();
        loop {
            // Both halves of a wide word count, so that a torn swap would show.
            let (old, both) = (seen, |half: u64| u128::from(half) << 64 | u128::from(half));
            seen = if wide {
                let whole =
                    pair.compare_swap(remote.at(SWAPPED), both(old), both(old + 1)).unwrap();
                assert_eq!(whole, both(whole as u64));
                whole as u64
            } else {
                pair.compare_swap(remote.at(SWAPPED), old, old + 1).unwrap()
            };
            if seen == old {
                break;
            }
        }
    }
    pair.fetch_add(remote.at(FINISHED), 1_u64).unwrap();
}

/// `start` starts one worker, and returns what waits for it. The owner adds too, with its CPU.
fn contend<Join: FnOnce()>(start: impl Fn(&Config, Card) -> Join) {
    each_device(|config| {
        for kind in KINDS {
            let owner = End::open(config, &queue());
            let access = Access { rights: Rights::All, protection: Protection::Short };
            let memory = Memory::new(&owner.device, kind, 512, access);
            let rounds: u64 = if kind == Kind::Allocated { 1000 } else { 200 };
            memory.write(ROUNDS, rounds.as_bytes()).unwrap();

            let workers = [(); WORKERS as usize].map(|()| start(config, owner.card(&memory)));
            let (added, mut own) = (memory.atomic::<AtomicU64>(ADDED).unwrap(), 0);
            eventually(|| {
                (0..100).for_each(|_| _ = added.fetch_add(1, Relaxed));
                own += 100;
                memory.word(FINISHED) == WORKERS
            });
            for join in workers {
                join();
            }

            let total = WORKERS * rounds;
            assert_eq!((memory.word(ADDED), memory.word(SWAPPED)), (2 * total + own, total));
            assert_eq!(memory.get(REDUCED, 4 * LANES), [total as f32; LANES].as_bytes());
        }
    });
}

#[test]
fn between_threads() {
    contend(|config, card| {
        let config = config.clone();
        let worker = thread::spawn(move || work(&config, card));
        || worker.join().unwrap()
    });
}

#[test]
fn between_unrelated_processes() {
    in_child(|config| work(config, parents_card()));
    contend(|config, card| {
        let worker = Child::start(config, Some(card));
        || worker.join()
    });
}
