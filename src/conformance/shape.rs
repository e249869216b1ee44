//! The forms and sizes of payload that an opcode is tried with, and the bytes in them.

use std::fmt;
use std::ops::Range;

use crate::Buffer;
use crate::queue::Local;
use crate::sqe::{BLOCK_BYTES, Limits, Opcode};

/// The length of the local memory that shapes are cut from.
pub(super) const LOCAL_BYTES: usize = 68 << 10;
/// What memory holds where nothing is to land. Unlike 0, it shows padding that was written.
pub(super) const UNTOUCHED: u8 = 0xee;

/// Either side of a word, of a CQE's room for a message, of a block, and of both sizes of page.
const EDGES: [usize; 25] = [
    0, 1, 2, 3, 4, 7, 8, 9, 12, 13, 20, 21, 63, 64, 65, 255, 256, 257, 1000, 4095, 4096, 4097,
    65535, 65536, 65537,
];

/// `len` bytes that differ from seed to seed. Their period is a prime, so that data which has moved
/// by a power of two does not match.
pub(super) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut period = vec![0; len.clamp(1, 4093)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// The payload of one request.
pub(super) struct Shape {
    /// Where its bytes are in local memory.
    pub(super) parts: Vec<Range<usize>>,
    is_inline: bool,
}

impl Shape {
    /// `len` bytes in the WQE. `start` varies their values.
    pub(super) fn inline(start: usize, len: usize) -> Self {
        Self { is_inline: true, ..Self::one(start, len) }
    }

    /// One SGE.
    pub(super) fn one(start: usize, len: usize) -> Self {
        Self { parts: std::iter::once(start..start + len).collect(), is_inline: false }
    }

    /// `count` SGEs of unequal lengths, at falling addresses.
    pub(super) fn several(start: usize, count: usize) -> Self {
        let parts = (0..count).rev().map(|part| start + part * 40..start + part * 42 + 3);
        Self { parts: parts.collect(), is_inline: false }
    }

    /// Every form of `opcode`, at each edge that `limits` allow.
    pub(super) fn all(opcode: Opcode, limits: &Limits) -> Vec<Self> {
        let mut shapes = Vec::new();
        if let Some(max) = limits.max_inline(opcode) {
            let at_block_end = |len| (opcode.payload_offset() + len + 1) % BLOCK_BYTES <= 2;
            let lens = (0..=max).filter(|&len| len <= 21 || len == max || at_block_end(len));
            shapes.extend(lens.map(|len| Self::inline(len, len)));
        }
        let max = limits.max_bytes(opcode).min(LOCAL_BYTES as u64 - 64) as usize;
        let lens = EDGES.into_iter().filter(|&len| len < max).chain([max]);
        shapes.extend(lens.enumerate().map(|(start, len)| Self::one(start, len)));
        shapes.extend((2..=limits.max_sges(opcode)).map(|count| Self::several(count, count)));
        shapes.retain(|shape| shape.len() <= max);
        shapes
    }

    /// The same shape, `by` bytes further into local memory.
    pub(super) fn shifted(&self, by: usize) -> Self {
        let parts = self.parts.iter().map(|part| part.start + by..part.end + by);
        Self { parts: parts.collect(), ..*self }
    }

    pub(super) fn len(&self) -> usize {
        self.parts.iter().map(Range::len).sum()
    }

    /// Its bytes, given those of local memory.
    pub(super) fn gather(&self, local: &[u8]) -> Vec<u8> {
        self.parts.iter().map(|part| &local[part.clone()]).collect::<Vec<_>>().concat()
    }

    /// Puts `bytes` where it says in `local`, as far as they go.
    pub(super) fn scatter(&self, mut bytes: &[u8], local: &mut [u8]) {
        for part in &self.parts {
            let (now, later) = bytes.split_at(part.len().min(bytes.len()));
            local[part.start..][..now.len()].copy_from_slice(now);
            bytes = later;
        }
    }

    /// The local side of its request: from `bytes` if it is inline, and else from their copy in
    /// `buffer`, which it takes.
    pub(super) fn local<'a>(&'a self, bytes: &'a [u8], buffer: &mut Option<Buffer>) -> Local<'a> {
        match buffer.take_if(|_| !self.is_inline) {
            Some(buffer) => (buffer, self.parts.as_slice()).into(),
            None => bytes[self.parts[0].clone()].into(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_inline, self.parts.len()) {
            (true, _) => write!(f, "{} bytes inline", self.len()),
            (false, 1) => write!(f, "{} bytes in one SGE", self.len()),
            (false, count) => write!(f, "{} bytes in {count} SGEs", self.len()),
        }
    }
}
