//! What these tests share.

use std::fmt::Debug;

use udma::device::soft::Fault;
use udma::qp_table::Routing;
use udma::rma::{Config, Context, Error, Plain, Result, Rma, Sym};

use crate::support::ranks::{SCHEDULES, config, run_rma};

/// Options under which little fits in a WQE, and the ring is the smallest.
pub const TINY: &str = "max-inline=0,max-transfer=100,registered-only";

/// Runs `body` on each schedule with each set of device options.
pub fn with_options<R: Routing>(
    options: &[&str],
    size: usize,
    config: &Config,
    body: impl Fn(&mut Rma<R>) + Sync,
) {
    for schedule in SCHEDULES {
        for options in options {
            run_rma(&format!("{schedule},{options}"), size, config, &body);
        }
    }
}

pub fn small_rings() -> Config {
    Config { send_depth: 64, qp_num: 2, ..config() }
}

pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// This rank's copy of an array.
pub fn mine<T: Plain, R: Routing>(rma: &Context<R>, array: Sym<T>) -> Vec<T> {
    rma.heap().view(array).unwrap().to_vec()
}

/// Allocates an array that holds `values` on this rank, and waits for the others to do the same.
pub fn filled<T: Plain, R: Routing>(rma: &mut Rma<R>, values: &[T]) -> Sym<T> {
    let array = rma.alloc(values.len()).unwrap();
    rma.heap().view(array).unwrap().write(values).unwrap();
    rma.barrier().unwrap();
    array
}

/// The next rank and the one before.
pub fn neighbours<R: Routing>(rma: &Context<R>) -> (usize, usize) {
    let (me, size) = (rma.rank(), rma.size());
    ((me + 1) % size, (me + size - 1) % size)
}

/// Plans a fault, once no barrier's flag is left on any queue for it to strike instead.
pub fn inject<R: Routing>(rma: &mut Context<R>, any: Sym<u64>, fault: Fault, after: u64) {
    let me = rma.rank();
    for pe in (0..rma.size()).filter(|&pe| pe != me) {
        rma.get(&mut [0], any, pe).unwrap();
    }
    rma.quiet().unwrap();
    rma.device().controls().unwrap().inject(fault, after).unwrap();
}

#[track_caller]
pub fn assert_says<T: Debug>(outcome: Result<T, impl Into<Error>>, words: &str) {
    let message = outcome.map_err(Into::into).unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
