//! The software device, through the public interface and by its contract alone.

#[macro_use]
#[path = "../support/expect.rs"]
mod expect;

mod blocking;
mod child;
mod contention;
mod costs;
mod deaths;
mod events;
mod failures;
mod lifecycle;
mod messages;
mod one_sided;
mod reduce;
mod rig;
mod setups;
