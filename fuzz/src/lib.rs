//! What the targets share with each other and with the ring tests.

use arbitrary::Arbitrary;
use udma::sqe::Counter;

use crate::support::plain::Settings;

#[macro_use]
#[path = "../../tests/support/expect.rs"]
mod expect;
#[path = "../../tests/rings/setup.rs"]
pub mod setup;
#[path = "../../tests/support"]
pub mod support {
    pub mod plain;
}
#[path = "../../tests/rings/world.rs"]
pub mod world;

/// The choices that a device makes.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Variant {
    first: u32,
    direct_wqe: bool,
    /// Whether its queues' ids have the same low 16 bits.
    namesakes: bool,
}

impl From<Variant> for Settings {
    fn from(Variant { first, direct_wqe, namesakes }: Variant) -> Self {
        let id_step = if namesakes { 1 << 16 } else { 1 };
        Self { first: Counter(first), direct_wqe, id_step, ..Self::default() }
    }
}

/// Bits to flip, each set with the offset of its byte. Damage to something valid reaches checks
/// that bytes made from nothing would not.
#[derive(Arbitrary, Debug)]
pub struct Damage(Vec<(u16, u8)>);

impl Damage {
    pub fn apply(&self, bytes: &mut [u8]) {
        for &(at, bits) in &self.0 {
            bytes[usize::from(at) % bytes.len()] ^= bits;
        }
    }
}
