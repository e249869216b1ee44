//! Compare and swap, and fetch and add: their results, their neighbours, and their atomicity.

use zerocopy::IntoBytes;

use crate::conformance::case::Case;
use crate::conformance::queue::Queue;
use crate::conformance::rig::{DEPTH, Rig};
use crate::conformance::shape::UNTOUCHED;
use crate::conformance::stop::{Step, needs, same, same_bytes};
use crate::queue::Word;
use crate::{Status, Work};

pub(super) const CASES: &[Case] = &[
    Case::check("atomic/cas4", |rig| cas::<u32>(rig, rig.limits.cas, "cas")),
    Case::check("atomic/cas8", |rig| cas::<u64>(rig, rig.limits.cas, "cas")),
    Case::check("atomic/cas16", |rig| {
        cas::<u128>(rig, rig.limits.cas && rig.limits.cas16, "16-byte cas")
    }),
    Case::check("atomic/faa4", faa::<u32>),
    Case::check("atomic/faa8", faa::<u64>),
    Case::check("atomic/contended", contended),
];

/// The word whose bytes count up from `first`.
fn word<W: Word>(first: u8) -> W {
    let mut word = W::new_zeroed();
    word.as_mut_bytes().iter_mut().zip(first..).for_each(|(byte, value)| *byte = value);
    word
}

/// Three words, of which the middle one is `value`. It is aligned to its own size and no more.
fn between_neighbours<W: Word>(value: W) -> Vec<u8> {
    let neighbour = vec![UNTOUCHED; size_of::<W>()];
    [&neighbour, value.as_bytes(), &neighbour].concat()
}

fn cas<W: Word>(rig: &mut Rig<'_>, has: bool, feature: &str) -> Step {
    needs(has, feature)?;
    let (remote, old, new) = (rig.remote, word::<W>(0x80), word::<W>(0x20));
    rig.prepare(&between_neighbours(old))?;
    for byte in 0..size_of::<W>() {
        rig.trying = format!("a comparison that differs in byte {byte}");
        let mut other = old;
        other.as_mut_bytes()[byte] ^= 1;
        let found = rig.queue.compare_swap(remote.at(size_of::<W>()), other, new)?;
        same_bytes("the old value", found.as_bytes(), old.as_bytes())?;
    }
    rig.trying = "a comparison that holds".into();
    let found = rig.queue.compare_swap(remote.at(size_of::<W>()), old, new)?;
    same_bytes("the old value", found.as_bytes(), old.as_bytes())?;
    rig.landed(&between_neighbours(new))
}

/// Sums that carry through every byte, and then out of the word.
fn faa<W: Word + Into<u64>>(rig: &mut Rig<'_>) -> Step {
    needs(rig.limits.faa, "faa")?;
    let narrow = |value: u64| {
        let mut word = W::new_zeroed();
        word.as_mut_bytes().copy_from_slice(&value.to_le_bytes()[..size_of::<W>()]);
        word
    };
    let (remote, mut sum) = (rig.remote, u64::MAX >> (65 - 8 * size_of::<W>()));
    rig.prepare(&between_neighbours(narrow(sum)))?;
    for add in [1, 0, u64::MAX, 0x8765_4321_9abc_def0] {
        rig.trying = format!("adding {:#x}", Into::<u64>::into(narrow(add)));
        let found = rig.queue.fetch_add(remote.at(size_of::<W>()), narrow(add))?;
        same_bytes("the old value", found.as_bytes(), narrow(sum).as_bytes())?;
        sum = sum.wrapping_add(add);
    }
    rig.landed(&between_neighbours(narrow(sum)))
}

/// Unordered adds to one word from two queues at once: each must see a value of its own.
fn contended(rig: &mut Rig<'_>) -> Step {
    const EACH: usize = DEPTH / 2;
    const ROUNDS: usize = 8;
    needs(rig.limits.faa, "faa")?;
    let (remote, mut seen) = (rig.remote, Vec::new());
    let mut second = Queue::new(rig.device, &rig.config)?;
    let mut queues = [&mut rig.queue, &mut second];
    let mut results = rig.device.buffers(2 * EACH, 8)?;
    for _ in 0..ROUNDS {
        for queue in &mut queues {
            let add = |result| Work::fetch_add(result, remote.at(0), 1_u64).relaxed();
            queue.post_all(results.drain(..EACH).map(add))?;
        }
        for queue in &mut queues {
            for id in 0..EACH as u64 {
                results.extend(queue.ended(id, Status::Success)?.buffer);
            }
        }
        seen.extend(results.iter().filter_map(|old| old.first_chunk().copied()));
    }
    let mut seen: Vec<_> = seen.into_iter().map(u64::from_le_bytes).collect();
    seen.sort_unstable();
    (0..)
        .zip(seen)
        .try_for_each(|(expected, old)| same("an old value, in sorted order", old, expected))?;
    rig.landed(((2 * EACH * ROUNDS) as u64).as_bytes())
}
