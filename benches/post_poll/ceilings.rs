//! The instruction counts last recorded, which no later count may pass.

use std::collections::BTreeMap;
use std::fs;

use crate::Result;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/ceilings.json");

/// Instructions for each entry, by case and level.
pub type Counts = BTreeMap<String, f64>;

/// Records `counts`, rounded up to a tenth.
pub fn record(counts: &Counts) -> Result<()> {
    let rounded: BTreeMap<_, _> =
        counts.iter().map(|(name, count)| (name, (count * 10.0).ceil() / 10.0)).collect();
    Ok(fs::write(FILE, serde_json::to_string_pretty(&rounded)? + "\n")?)
}

/// Names each count that has risen, or was never recorded. Returns whether there is none.
pub fn hold(counts: &Counts) -> Result<bool> {
    let ceilings: Counts = serde_json::from_str(&fs::read_to_string(FILE)?)?;
    let mut all_hold = true;
    for (name, &count) in counts {
        let ceiling = ceilings.get(name).copied().unwrap_or_default();
        if count > ceiling {
            eprintln!("{name}: {count:.2} instructions, above the recorded {ceiling}");
            all_hold = false;
        }
    }
    if !all_hold {
        eprintln!("If that is meant, or the compiler is new: cargo bench -p post-poll -- --record");
    }
    Ok(all_hold)
}
