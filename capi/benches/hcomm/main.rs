//! HCOMM against its targets, on `soft`: writes beside an `rma` put, and every reduce beside a
//! plain add loop. Run it with `cargo bench -p udma-capi --bench hcomm`.
#![allow(unsafe_code)]

#[path = "../../../tests/support/ranks.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod ranks;
mod reduces;
#[path = "../../../benches/support/rows.rs"]
mod rows;
mod writes;

use udma::rma::{Config, Rma};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { "  misses the target" }
}

fn main() {
    ranks::run("soft", 2, |job, device| {
        let mut rma = Rma::new(job, device, &Config::default()).unwrap();
        reduces::run(&mut rma).unwrap();
        writes::run(rma).unwrap();
    });
}
