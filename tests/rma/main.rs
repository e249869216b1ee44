//! Remote memory access by PE, on every schedule and both kinds of table.

/// Makes two tests of each function that is generic over the kind of table.
macro_rules! on_both_tables {
    ($($test:ident),* $(,)?) => {
        mod direct {
            $(#[test] fn $test() { super::$test::<udma::qp_table::Direct>() })*
        }
        mod relay {
            $(#[test] fn $test() { super::$test::<udma::qp_table::Relay>() })*
        }
    };
}

mod atomics;
mod bad_input;
mod collectives;
mod failures;
mod fixtures;
mod model;
#[path = "../../examples/moe.rs"]
mod moe;
mod processes;
#[expect(dead_code, reason = "it is shared with the tests of jobs")]
#[path = "../job/support.rs"]
mod program;
mod signals;
mod strict;
#[path = "../support/mod.rs"]
mod support;
mod transfers;
