//! The checks, by the part of the contract that they cover.

mod atomics;
mod errors;
mod events;
mod messages;
mod order;
mod recovery;
mod reduce;
mod rings;
mod transfers;

use super::case::Case;

pub(super) const ALL: [&[Case]; 9] = [
    transfers::CASES,
    messages::CASES,
    atomics::CASES,
    reduce::CASES,
    rings::CASES,
    order::CASES,
    events::CASES,
    errors::CASES,
    recovery::CASES,
];
