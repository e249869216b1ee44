//! The bytes that a rank sends, which the other can work out and check.

use std::iter;

use anyhow::{Result, bail};
use udma::SharedBytes;
use zerocopy::IntoBytes;

/// The elements after which it repeats: a prime, so that a misplaced piece does not match.
const PERIOD: u32 = 16_381;

/// An endless run of bytes that depend on their rank and offset.
pub struct Pattern(Vec<u32>);

impl Pattern {
    pub fn of(rank: usize) -> Self {
        let element = |index: u32| {
            let mixed = (index + 1 + rank as u32 * PERIOD).wrapping_mul(0x9e37_79b9);
            // No byte is 0, which is what fresh memory holds.
            (mixed ^ mixed >> 15) | 0x0101_0101
        };
        Self((0..PERIOD).map(element).collect())
    }

    /// What adding it to zeros `count` times leaves.
    pub fn times(self, count: u64) -> Self {
        Self(self.0.iter().map(|element| element.wrapping_mul(count as u32)).collect())
    }

    /// The `len` bytes at `offset`, in runs, each with its distance from `offset`.
    fn runs(&self, offset: usize, len: usize) -> impl Iterator<Item = (usize, &[u8])> {
        let (period, mut done) = (self.0.as_bytes(), 0);
        iter::from_fn(move || {
            let (start, rest) = (done, &period[(offset + done) % period.len()..]);
            let run = &rest[..rest.len().min(len - done)];
            done += run.len();
            (!run.is_empty()).then_some((start, run))
        })
    }

    /// Fills `bytes` with the part at `offset`.
    pub fn fill(&self, offset: usize, bytes: &mut [u8]) {
        for (start, run) in self.runs(offset, bytes.len()) {
            bytes[start..][..run.len()].copy_from_slice(run);
        }
    }

    /// Checks that `bytes` are the part at `offset`.
    pub fn check(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.runs(offset, bytes.len())
            .try_for_each(|(start, run)| compare(offset + start, &bytes[start..][..run.len()], run))
    }

    /// Fills the `len` bytes at `offset` of `memory`.
    pub fn fill_shared(&self, memory: &SharedBytes, offset: usize, len: usize) -> Result<()> {
        Ok(self.runs(offset, len).try_for_each(|(start, run)| memory.write(offset + start, run))?)
    }

    /// Checks the `len` bytes at `offset` of `memory`.
    pub fn check_shared(&self, memory: &SharedBytes, offset: usize, len: usize) -> Result<()> {
        self.runs(offset, len).try_for_each(|(start, run)| {
            compare(offset + start, &memory.range(offset + start, run.len())?.to_vec(), run)
        })
    }
}

/// Compares bytes that lie at `offset` with as many that were expected.
pub fn compare(offset: usize, found: &[u8], expected: &[u8]) -> Result<()> {
    if found != expected
        && let Some((at, (found, expected))) = (offset..)
            .zip(iter::zip(found, expected))
            .find(|(_, (found, expected))| found != expected)
    {
        bail!("data mismatch: byte {at} is {found:#04x}, not {expected:#04x}; suspect the device");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_wrong_byte_place_or_rank_is_a_mismatch() {
        let (pattern, mut bytes) = (Pattern::of(0), vec![0; 200_001]);
        pattern.fill(64, &mut bytes);
        pattern.check(64, &bytes).unwrap();
        pattern.check(64 + (64 << 10), &bytes).unwrap_err();
        Pattern::of(1).check(64, &bytes).unwrap_err();
        bytes[200_000] = 0;
        let error = pattern.check(64, &bytes).unwrap_err().to_string();
        assert!(error.contains("byte 200064 is 0x00"), "{error}");
    }
}
