//! Random programs against plain vectors, with a fence only where two operations conflict.

use std::ops::Range;

use fastrand::Rng;
use udma::qp_table::Routing;
use udma::rma::{Amo, Config, Context, Pending, Rma, Route, Signal, Strides, Sym};
use udma::sqe::Operator;

use crate::fixtures::{TINY, filled, mine, noise, small_rings};
use crate::support::ranks::{SCHEDULES, run_rma};

on_both_tables!(random_programs_match_a_serial_run);

const RANKS: usize = 3;
/// The bytes that one rank uses on another.
const ZONE: usize = 2048;
const STEPS: usize = 150;
const LONGEST: usize = 400;

struct Program {
    rng: Rng,
    zone: Sym<u8>,
    /// Constant noise, and this rank's copy of it.
    source: (Sym<u8>, Vec<u8>),
    /// The part of the landing area that no get has used.
    landing: Sym<u8>,
    /// By PE: what the zone should hold, and the ranges used since the last fence.
    model: Vec<Vec<u8>>,
    touched: Vec<Vec<Range<usize>>>,
    gets: Vec<(Sym<u8>, Vec<u8>)>,
    fetches: Vec<(Pending<u64>, u64)>,
}

impl Program {
    fn touch<R: Routing>(&mut self, rma: &mut Context<R>, pe: usize, range: Range<usize>) {
        if self.touched[pe].iter().any(|used| used.start < range.end && range.start < used.end) {
            rma.fence().unwrap();
            self.touched.iter_mut().for_each(Vec::clear);
        }
        self.touched[pe].push(range);
    }

    fn step<R: Routing>(&mut self, rma: &mut Context<R>) {
        let pe = self.rng.usize(..RANKS);
        // Runs on one queue are what the device can reorder.
        let routes = if self.rng.u8(..4) == 0 { rma.routes(pe) } else { vec![Route::to(pe)] };
        let route = self.rng.choice(routes).unwrap();
        match self.rng.u8(..16) {
            0..4 => self.atomic(rma, route),
            4 => {
                rma.quiet_pe(pe).unwrap();
                self.touched[pe].clear();
            }
            5 => rma.batch(|rma| (0..4).for_each(|_| self.step(rma))),
            _ => self.transfer(rma, route),
        }
    }

    fn atomic<R: Routing>(&mut self, rma: &mut Context<R>, route: Route) {
        let at = 8 * self.rng.usize(..ZONE / 8);
        self.touch(rma, route.pe, at..at + 8);
        let word = self.zone.part(at, 8).unwrap().cast::<u64>().unwrap();
        let bytes = &mut self.model[route.pe][at..at + 8];
        let (old, value) = (u64::from_le_bytes((*bytes).try_into().unwrap()), self.rng.u64(..));
        let choices = [
            (Amo::Add(value), old.wrapping_add(value)),
            (Amo::Xor(value), old ^ value),
            (Amo::Set(value), value),
            (Amo::CompareSwap { expected: old, value }, value),
        ];
        let (amo, new) = self.rng.choice(choices).unwrap();
        bytes.copy_from_slice(&new.to_le_bytes());
        match self.rng.u8(..4) {
            0 => assert_eq!(rma.fetch(word, amo, route).unwrap(), old),
            1 => self.fetches.push((rma.fetch_nbi(word, amo, route).unwrap(), old)),
            _ => rma.update(word, amo, route).unwrap(),
        }
    }

    fn transfer<R: Routing>(&mut self, rma: &mut Context<R>, route: Route) {
        let len = self.rng.usize(..LONGEST) >> self.rng.u32(..4);
        // A signal's word comes first.
        let at = 8 * self.rng.usize(1..(ZONE - LONGEST) / 8);
        let (start, from) = (at + self.rng.usize(..8), self.rng.usize(..LONGEST));
        self.touch(rma, route.pe, at - 8..start + len);
        let (far, near) =
            (self.zone.part(start, len).unwrap(), self.source.0.part(from, len).unwrap());
        let values = &self.source.1[from..][..len];
        let (head, model) = self.model[route.pe].split_at_mut(start);
        let model = &mut model[..len];
        match self.rng.u8(..11) {
            0 => {
                let mut got = vec![0; len];
                rma.get(&mut got, far, route).unwrap();
                assert_eq!(got, model);
            }
            1 | 2 => {
                let into = self.landing.part(0, len).unwrap();
                self.landing = self.landing.slice(len..).unwrap();
                rma.get_nbi(into, far, route).unwrap();
                self.gets.push((into, model.to_vec()));
            }
            3 if rma.device().info().limits.reduce => {
                rma.reduce_nbi(far, near, Operator::Add, None, route).unwrap();
                model.iter_mut().zip(values).for_each(|(sum, &add)| *sum = sum.wrapping_add(add));
            }
            4 => {
                let strides = Strides { count: len / 50, block: 20, remote: 50, local: 20 };
                rma.put_strided(far, values, strides, route).unwrap();
                for (to, block) in model.chunks_exact_mut(50).zip(values.chunks(20)) {
                    to[..20].copy_from_slice(block);
                }
            }
            5 => {
                let (word, value) = (self.zone.part(at - 8, 4).unwrap(), self.rng.u32(..));
                let signal = Signal::set(word.cast().unwrap(), value);
                rma.put_signal_nbi(far, near, signal, route).unwrap();
                model.copy_from_slice(values);
                head[at - 8..at - 4].copy_from_slice(&value.to_le_bytes());
            }
            6 => {
                let (word, value) = (self.zone.part(at - 8, 8).unwrap(), self.rng.u64(..));
                let signal = Signal::add(word.cast().unwrap(), value);
                let put = match self.rng.bool() {
                    true => rma.put_signal(far, values, signal, route),
                    false => rma.put_signal_nbi(far, near, signal, route),
                };
                put.unwrap();
                model.copy_from_slice(values);
                let word: &mut [u8; 8] = (&mut head[at - 8..at]).try_into().unwrap();
                *word = u64::from_le_bytes(*word).wrapping_add(value).to_le_bytes();
            }
            how => {
                let put = match how {
                    7 => rma.put(far, values, route),
                    _ => rma.put_nbi(far, near, route),
                };
                put.unwrap();
                model.copy_from_slice(values);
            }
        }
    }
}

/// Returns what this rank should have left on each PE, and what all ranks left here.
fn play<R: Routing>(rma: &mut Rma<R>, seed: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let (zones, values) = (rma.alloc::<u8>(RANKS * ZONE).unwrap(), noise(seed, 2 * LONGEST));
    let mut program = Program {
        rng: Rng::with_seed(seed as u64),
        zone: zones.part(rma.rank() * ZONE, ZONE).unwrap(),
        source: (filled(rma, &values), values),
        landing: rma.alloc(STEPS * LONGEST).unwrap(),
        model: vec![vec![0; ZONE]; RANKS],
        touched: vec![Vec::new(); RANKS],
        gets: Vec::new(),
        fetches: Vec::new(),
    };
    (0..STEPS).for_each(|_| program.step(rma));
    rma.barrier().unwrap();
    for (landed, expected) in program.gets {
        assert_eq!(mine(rma, landed), expected);
    }
    for (pending, old) in program.fetches {
        assert_eq!(rma.claim(pending).unwrap(), old);
    }
    (program.model, mine(rma, zones))
}

fn random_programs_match_a_serial_run<R: Routing>() {
    let options = ["", TINY, "no-faa,no-reduce,direct-wqe", "max-transfer=16"];
    for schedule in SCHEDULES {
        // With one queue to a PE, a fence takes a way of its own.
        let cases = options.map(|options| (options, 2)).into_iter().chain([("", 1)]);
        for (seed, (options, qp_num)) in cases.enumerate() {
            let device = format!("{schedule},{options}");
            let config = Config { qp_num, ..small_rings() };
            let ends = run_rma::<R, _>(&device, RANKS, &config, |rma| {
                let seed = RANKS * seed + rma.rank();
                play(rma, seed)
            });
            for (pe, (_, found)) in ends.iter().enumerate() {
                let expected = ends.iter().flat_map(|(model, _)| &model[pe]);
                assert!(expected.eq(found), "PE {pe} on {device}");
            }
        }
    }
}
