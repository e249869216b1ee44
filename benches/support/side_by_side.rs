//! Timing two threads on cores of their own, with the contenders taking turns.

use std::thread;
use std::time::Instant;

#[path = "../../src/bin/udma/perf/apart.rs"]
mod apart;
#[path = "rows.rs"]
mod rows;
use apart::Apart;
pub use rows::{Role, Row};

const REPEATS: usize = 101;

/// Nanoseconds for each of the `count` things that `body` does.
pub fn time(count: u32, body: impl FnOnce()) -> f64 {
    let start = Instant::now();
    body();
    start.elapsed().as_secs_f64() * 1e9 / f64::from(count)
}

/// Runs `far` on another thread and `near` on this one, on different cores.
pub fn beside<T>(far: impl FnOnce() + Send, near: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        scope.spawn(|| {
            let _apart = Apart::new(1);
            far();
        });
        let _apart = Apart::new(0);
        near()
    })
}

/// Runs the contenders in turn, several times over. Prints each one's best and median time, and
/// the median of its time over the first one's in the same repeat. All but the first are ours.
pub fn compare(row: Row<'_>, first: Role, contenders: &[(&str, &dyn Fn() -> f64)]) {
    let repeat = |_| contenders.iter().map(|(_, run)| run()).collect::<Vec<_>>();
    let repeats: Vec<_> = (0..REPEATS).map(repeat).collect();
    let sorted = |figure: &dyn Fn(&Vec<f64>) -> f64| {
        let mut figures: Vec<_> = repeats.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let title = format!("{}, {} bytes", row.op, row.size);
    println!("{title:<48} {:>9} {:>9} {:>9}", "best ns", "median ns", "ratio");
    for (index, (name, _)) in contenders.iter().enumerate() {
        let (times, ratios) = (sorted(&|all| all[index]), sorted(&|all| all[index] / all[0]));
        let (best, median, ratio) = (times[0], times[REPEATS / 2], ratios[REPEATS / 2]);
        println!("  {name:<46} {best:>9.1} {median:>9.1} {ratio:>9.2}");
        row.record(if index == 0 { first } else { Role::Ours }, name, median);
    }
}
