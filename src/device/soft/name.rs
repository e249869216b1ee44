//! Device names, which select a schedule and its settings: `soft:strict,seed=7,no-cas`.

use std::str::FromStr;
use std::time::Duration;

use strum::VariantNames;

use super::{Config, Fault, Schedule};
use crate::cq::Status;
use crate::error::Error;

const OPTIONS: &str = "seed=N, no-reduce, no-cas, no-cas16, no-faa, no-atomics, no-atomic-add, max-inline=N, \
    max-transfer=N, direct-wqe, registered-only, fail=STATUS@N, stall=MILLISECONDS@N or cut@N";

impl FromStr for Config {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let bad = |problem| Error::BadDevice { name: name.into(), problem };
        let lower = name.to_ascii_lowercase();
        let mut parts = lower.split(',').map(str::trim);
        let schedule = parts.next().and_then(|first| first.parse().ok());
        let known = || Schedule::VARIANTS.join(", ");
        let mut config = Self::new(
            schedule
                .ok_or_else(|| bad(format!("there is no such device; use one of {}", known())))?,
        );
        for option in parts.filter(|option| !option.is_empty()) {
            config
                .set(option)
                .ok_or_else(|| bad(format!("{option:?} is not an option; use {OPTIONS}")))?;
        }
        config.faults.iter().try_for_each(|&(fault, _)| config.check_fault(fault))?;
        Ok(config)
    }
}

impl Config {
    fn set(&mut self, option: &str) -> Option<()> {
        if let Some((fault, after)) = option.split_once('@') {
            self.faults.push((parse_fault(fault)?, after.parse().ok()?));
            return Some(());
        }
        let limits = &mut self.limits;
        match option.split_once('=').unwrap_or((option, "")) {
            ("seed", seed) => self.seed = Some(seed.parse().ok()?),
            ("max-inline", bytes) => limits.max_inline = bytes.parse().ok()?,
            ("max-transfer", bytes) => {
                limits.max_transfer = bytes.parse().ok().filter(|&bytes| bytes >= 16)?
            }
            ("no-reduce", "") => limits.reduce = false,
            ("no-cas", "") => (limits.cas, limits.cas16) = (false, false),
            ("no-cas16", "") => limits.cas16 = false,
            ("no-faa", "") => limits.faa = false,
            ("no-atomic-add", "") => limits.atomic_add = false,
            ("no-atomics", "") => {
                [limits.cas, limits.cas16, limits.faa, limits.atomic_add] = [false; 4]
            }
            ("direct-wqe", "") => self.direct_wqe = true,
            ("registered-only", "") => self.registered_only = true,
            _ => return None,
        }
        Some(())
    }
}

fn parse_fault(text: &str) -> Option<Fault> {
    match text.split_once('=').unwrap_or((text, "")) {
        ("fail", status) => status.parse::<Status>().ok().map(Fault::Fail),
        ("stall", milliseconds) => {
            milliseconds.parse().ok().map(Duration::from_millis).map(Fault::Stall)
        }
        ("cut", "") => Some(Fault::Cut),
        _ => None,
    }
}
