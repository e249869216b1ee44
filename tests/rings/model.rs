//! Random sequences of operations, against the model.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::plain::Settings;
use crate::world::{Shape, Step, check};
use crate::{STARTS, starting_at};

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
        2 => (1..20_usize).prop_map(Step::Receive),
        4 => (0..64_usize).prop_map(Step::Deliver),
    ]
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
        check(Settings { direct_wqe, id_step, ..starting_at(first) }, steps);
    }
}
