//! Reduce, for every type and defined operator, on numbers whose results are exact and in range.

use half::{bf16, f16};
use strum::VariantArray;
use zerocopy::IntoBytes;

use crate::Work;
use crate::conformance::case::Case;
use crate::conformance::rig::Rig;
use crate::conformance::shape::UNTOUCHED;
use crate::conformance::stop::{Step, needs, returned, same_bytes};
use crate::sqe::{Element, Opcode, Operator, Reduce};

pub(super) const CASES: &[Case] = &[
    Case::check("reduce/write", |rig| every_reduce(rig, Opcode::Write)),
    Case::check("reduce/write_notify", |rig| every_reduce(rig, Opcode::WriteNotify)),
    Case::check("reduce/read", |rig| every_reduce(rig, Opcode::Read)),
];

/// The room of each trial in the segment. Its last word is for a notify.
const STRIDE: usize = 256;

/// One type and operator, as bytes.
struct Trial {
    reduce: Reduce,
    before: Vec<u8>,
    operand: Vec<u8>,
    after: Vec<u8>,
}

impl Trial {
    fn new(reduce: Reduce, max_bytes: u64) -> Self {
        let Reduce { element, operator } = reduce;
        let mut rng = fastrand::Rng::with_seed(element as u64);
        let [mut before, mut operand, mut after] = [const { Vec::new() }; 3];
        for lane in 0..(max_bytes as usize / element.bytes()).min(37) {
            let (a, b) = match element {
                // A top bit on one side only, which tells these from the signed types.
                Element::U8 | Element::U16 | Element::U32 => {
                    let top = 1 << (8 * element.bytes() - 1);
                    let (small, large) = (rng.i64(1..60), top + rng.i64(0..60));
                    if lane % 2 == 0 { (small, large) } else { (large, small) }
                }
                _ => (rng.i64(-60..60), rng.i64(-60..60)),
            };
            let result = match operator {
                Operator::Max => a.max(b),
                Operator::Min => a.min(b),
                _ => a + b,
            };
            for (bytes, number) in [(&mut before, a), (&mut operand, b), (&mut after, result)] {
                bytes.extend_from_slice(&encode(element, number).as_bytes()[..element.bytes()]);
            }
        }
        Self { reduce, before, operand, after }
    }
}

/// The bits of `number` as an `element`, which holds it exactly.
fn encode(element: Element, number: i64) -> i64 {
    match element {
        Element::F16 => f16::from_f32(number as f32).to_bits().into(),
        Element::Bf16 | Element::Bf16Sat => bf16::from_f32(number as f32).to_bits().into(),
        Element::F32 => (number as f32).to_bits().into(),
        _ => number,
    }
}

fn every_reduce(rig: &mut Rig<'_>, opcode: Opcode) -> Step {
    needs(rig.limits.reduce, "reduce")?;
    let (remote, is_read, max_bytes) =
        (rig.remote, opcode == Opcode::Read, rig.limits.max_transfer);
    let reduces = Element::VARIANTS.iter().flat_map(|&element| {
        [Operator::Max, Operator::Min, Operator::Add].map(|operator| Reduce { element, operator })
    });
    let trials: Vec<_> = reduces.map(|reduce| Trial::new(reduce, max_bytes)).collect();
    // Aligned to the element and no more.
    let place = |index: usize, trial: &Trial| index * STRIDE + trial.reduce.element.bytes();
    let name = |trial: &Trial| format!("{} of {}", trial.reduce.operator, trial.reduce.element);

    let mut expected = vec![UNTOUCHED; trials.len() * STRIDE];
    for (index, trial) in trials.iter().enumerate() {
        let bytes = if is_read { &trial.operand } else { &trial.before };
        expected[place(index, trial)..][..bytes.len()].copy_from_slice(bytes);
    }
    rig.prepare(&expected)?;

    let mut buffer = rig.device.buffer(STRIDE)?;
    for (index, trial) in trials.iter().enumerate() {
        rig.trying = name(trial);
        let (offset, word, len) =
            (place(index, trial), (index + 1) * STRIDE - 8, trial.after.len());
        buffer[..len].copy_from_slice(if is_read { &trial.before } else { &trial.operand });
        let (local, at) = ((buffer, 0..len), remote.at(offset));
        let work = match opcode {
            Opcode::Read => Work::get(local, at),
            Opcode::Write => Work::put(local, at),
            _ => {
                // The word is stored, not reduced.
                expected[word..][..8].copy_from_slice(7_u64.as_bytes());
                Work::put_signal(local, at, remote.at(word), 7)
            }
        };
        buffer = returned(rig.queue.run(work.reduce(trial.reduce))?)?;
        if is_read {
            same_bytes("the buffer", &buffer[..len], &trial.after)?;
        } else {
            expected[offset..][..len].copy_from_slice(&trial.after);
        }
    }

    rig.meet()?;
    let found = rig.segment.to_vec();
    for ((trial, found), expected) in
        trials.iter().zip(found.chunks(STRIDE)).zip(expected.chunks(STRIDE))
    {
        rig.trying = name(trial);
        same_bytes("its part of the segment", found, expected)?;
    }
    Ok(())
}
