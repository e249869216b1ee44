//! Sequences of queue operations, against a model made of lists.
#![no_main]

use arbitrary::{Result, Unstructured};
use udma_fuzz::Variant;
use udma_fuzz::world::{Shape, Step, check};

fn shape(u: &mut Unstructured) -> Result<Shape> {
    let bits: u8 = u.arbitrary()?;
    Ok(Shape { blocks: u32::from(bits % 4) + 1, signalled: bits & 4 != 0, buffer: bits & 8 != 0 })
}

fn step(u: &mut Unstructured) -> Result<(usize, Step)> {
    let (queue, count) = (u.choose_index(2)?, u.int_in_range(1..=32)?);
    let step = match u.choose_index(7)? {
        0 => Step::Post((0..count).map(|_| shape(u)).collect::<Result<_>>()?),
        1 => Step::Run { count, fail: u.arbitrary()?, block: u.int_in_range(0..=3)? },
        2 => Step::Poll(count),
        3 => Step::PollAll,
        4 => Step::Recover,
        5 => Step::Receive(count),
        _ => Step::Deliver(u.arbitrary::<u8>()?.into()),
    };
    Ok((queue, step))
}

libfuzzer_sys::fuzz_target!(|input: (Variant, &[u8])| {
    let mut u = Unstructured::new(input.1);
    check(input.0.into(), std::iter::from_fn(|| (!u.is_empty()).then(|| step(&mut u).unwrap())));
});
