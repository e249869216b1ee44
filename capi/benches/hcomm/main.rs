//! HCOMM against its targets, on `soft`: writes beside an `rma` put, and local reduces beside a
//! plain add loop. Run it with `cargo bench -p udma-capi --bench hcomm`.
#![allow(unsafe_code)]

#[path = "../../../tests/support/ranks.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod ranks;
mod reduces;
mod writes;

use std::time::Instant;

use udma::rma::{Config, Rma};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const REPEATS: usize = 300;

/// The best time of each case in nanoseconds. They run by turns, so all see the same machine.
fn best_times(cases: usize, mut run: impl FnMut(usize) -> Result) -> Result<Vec<f64>> {
    let mut best = vec![f64::INFINITY; cases];
    for case in (0..REPEATS).flat_map(|_| 0..cases) {
        // The first run warms the caches.
        run(case)?;
        let start = Instant::now();
        run(case)?;
        best[case] = best[case].min(start.elapsed().as_secs_f64() * 1e9);
    }
    Ok(best)
}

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
