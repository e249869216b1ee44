//! One named part of the suite.

use super::report::Outcome;
use super::rig::Rig;
use super::stop::{Step, Stop};

/// A check or a probe. Every rank runs the same code, as the initiator towards the next rank and
/// as the target of the previous one.
pub(super) struct Case {
    pub(super) name: &'static str,
    body: Body,
}

enum Body {
    Check(fn(&mut Rig<'_>) -> Step),
    Probe(fn(&mut Rig<'_>) -> Step<String>),
}

impl Case {
    pub(super) const fn check(name: &'static str, check: fn(&mut Rig<'_>) -> Step) -> Self {
        Self { name, body: Body::Check(check) }
    }

    pub(super) const fn probe(name: &'static str, probe: fn(&mut Rig<'_>) -> Step<String>) -> Self {
        Self { name, body: Body::Probe(probe) }
    }

    pub(super) fn run(&self, rig: &mut Rig<'_>) -> Step<Outcome> {
        let ended = match self.body {
            Body::Check(check) => check(rig).map(|()| Outcome::Passed),
            Body::Probe(probe) => probe(rig).map(Outcome::Observed),
        };
        ended.map_err(|stop| match stop {
            Stop::Failed(why) if !rig.trying.is_empty() => {
                Stop::Failed(format!("{}: {why}", rig.trying))
            }
            other => other,
        })
    }
}
