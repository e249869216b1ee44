//! The median of timed rounds.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Long enough to hide the clock's cost, and short enough that most rounds escape preemption.
const ROUND: Duration = Duration::from_micros(250);
const FEWEST_ROUNDS: usize = 3;

/// Runs rounds for about `budget`, and returns the median nanoseconds of one turn.
///
/// `round(turns)` takes that many turns and returns how long they took.
pub fn median(budget: Duration, mut round: impl FnMut(u32) -> Result<Duration>) -> Result<f64> {
    // The first turn faults pages in and opens paths.
    round(1)?;
    let (start, mut turns, mut samples) = (Instant::now(), 1, Vec::new());
    while samples.len() < FEWEST_ROUNDS || start.elapsed() < budget {
        let took = round(turns)?;
        samples.push(took.as_nanos() as f64 / f64::from(turns));
        if took < ROUND / 4 {
            // Earlier rounds were no longer, unless they were stalled.
            samples.clear();
        }
        if took < ROUND {
            turns *= 2;
        }
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}

/// How long `turns` calls of `turn` take. Each loop is a function, so that it has the registers.
#[inline(never)]
pub fn time(turns: u32, mut turn: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..turns {
        turn()?;
    }
    Ok(start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::{Duration, median};

    #[test]
    fn neither_the_clock_nor_a_stall_shows() {
        let mut rounds = 0;
        let ns = median(Duration::ZERO, |turns| {
            rounds += 1;
            let stall = if rounds % 4 == 2 { 5_000_000 } else { 0 };
            Ok(Duration::from_nanos(10 * u64::from(turns) + 30 + stall))
        });
        assert!((ns.unwrap() - 10.0).abs() < 0.1);
    }
}
