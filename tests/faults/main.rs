//! Abuse, each kind of which must end in the right data or a clear error.

#[macro_use]
#[path = "../support/expect.rs"]
mod expect;
#[expect(dead_code, reason = "these tests use a part")]
#[path = "../soft/child.rs"]
mod child;
#[path = "../support/panicky.rs"]
mod panicky;
#[expect(dead_code, reason = "these tests use a part")]
#[path = "../soft/rig.rs"]
mod rig;
#[path = "../soft/setups.rs"]
mod setups;

mod forks;
mod limits;
mod process;
mod releases;
mod soundness;
mod strangers;
mod survivors;
