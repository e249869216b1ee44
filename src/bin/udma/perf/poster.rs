//! Posts pieces of local memory as one batch, and waits for them.

use std::ops::Range;

use anyhow::{Context, Result};
use udma::queue::Local;
use udma::sqe::{MAX_BLOCKS, Opcode, Sge};
use udma::{Buffer, Completion, Device, QueueConfig, QueuePair, Work};

use super::TIMEOUT;
use super::layout::Piece;

pub struct Poster {
    pub pair: QueuePair,
    /// A request's id is its index here. Its buffer is away while it is in flight.
    parts: Vec<Part>,
    longest: usize,
}

struct Part {
    piece: Piece,
    buffer: Option<Buffer>,
}

const LOST: &str = "a request ended without giving its buffer back";

impl Poster {
    /// A queue pair with room for `in_flight` of the pieces, and for `receives`.
    pub fn new(
        device: &Device,
        pieces: Vec<Piece>,
        in_flight: usize,
        receives: usize,
    ) -> Result<Self> {
        let default = QueueConfig::default();
        let depth = |needed: usize, least: u32| (needed as u32).next_power_of_two().max(least);
        let pair = device.queue_pair(&QueueConfig {
            send_depth: depth(in_flight * MAX_BLOCKS, default.send_depth),
            receive_depth: depth(receives, default.receive_depth),
            ..default
        })?;
        let longest = pieces.iter().map(|piece| piece.len).max().unwrap_or(0);
        let buffers = device.buffers(pieces.len(), longest.max(1))?.into_iter().map(Some);
        let parts = pieces.into_iter().zip(buffers).map(|(piece, buffer)| Part { piece, buffer });
        Ok(Self { pair, parts: parts.collect(), longest })
    }

    /// Whether the device takes every piece inline with this opcode.
    pub fn fits_inline(&self, device: &Device, opcode: Opcode) -> bool {
        device.info().limits.max_inline(opcode).is_some_and(|max| self.longest <= max)
    }

    pub fn piece(&self, index: usize) -> Piece {
        self.parts[index].piece
    }

    /// Each piece's offset and bytes.
    #[inline(always)]
    pub fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])> {
        self.parts.iter_mut().filter_map(|Part { piece, buffer }| {
            Some((piece.offset, &mut buffer.as_mut()?[..piece.len]))
        })
    }

    /// Runs the request that `work` makes of each piece in `range`, which is not empty.
    #[inline(always)]
    pub fn lend<'a>(
        &mut self,
        range: Range<usize>,
        work: impl Fn(Buffer, Piece) -> Work<'a>,
    ) -> Result<()> {
        let (last, mut batch) = (range.end - 1, self.pair.batch());
        for id in range.start..last {
            let Part { piece, buffer } = &mut self.parts[id];
            batch.post(early(work(buffer.take().context(LOST)?, *piece), id))?;
        }
        let Part { piece, buffer } = &mut self.parts[last];
        batch.post(work(buffer.take().context(LOST)?, *piece).id(last as u64))?;
        batch.ring();
        self.wait_for(last)
    }

    /// Like [`Self::lend`], for sources, which are copied into their WQEs if `inline`.
    #[inline(always)]
    pub fn push<T>(
        &mut self,
        range: Range<usize>,
        inline: bool,
        to: &T,
        work: impl for<'a> Fn(Local<'a>, &'a T, Piece) -> Work<'a>,
    ) -> Result<()> {
        if !inline {
            return self.lend(
                range,
                #[inline(always)]
                |buffer, piece| work((buffer, 0..piece.len).into(), to, piece),
            );
        }
        let (last, mut batch) = (range.end - 1, self.pair.batch());
        for (id, part) in (range.start..).zip(&self.parts[range.start..last]) {
            batch.post(early(work(part.bytes()?.into(), to, part.piece), id))?;
        }
        let part = &self.parts[last];
        batch.post(work(part.bytes()?.into(), to, part.piece).id(last as u64))?;
        batch.ring();
        self.wait_for(last)
    }

    /// Each piece, and where its bytes lie.
    pub fn sges(&self) -> Result<Vec<(Piece, Sge)>> {
        let sge = |Part { piece, buffer }: &Part| {
            let addr = buffer.as_ref().context(LOST)?.sge().addr;
            Ok((*piece, Sge::new(addr, piece.len as u32)))
        };
        self.parts.iter().map(sge).collect()
    }

    /// Takes completions, and their buffers, as far as the request `last`.
    #[inline(always)]
    fn wait_for(&mut self, last: usize) -> Result<()> {
        loop {
            let Completion { id, buffer, .. } = self.pair.wait(TIMEOUT)?.ok()?;
            if buffer.is_some() {
                self.parts[id as usize].buffer = buffer;
            }
            if id == last as u64 {
                return Ok(());
            }
        }
    }
}

impl Part {
    #[inline(always)]
    fn bytes(&self) -> Result<&[u8]> {
        Ok(&self.buffer.as_ref().context(LOST)?[..self.piece.len])
    }
}

/// A request before the last of its batch, which waits for it and speaks for it.
#[inline(always)]
fn early(work: Work<'_>, id: usize) -> Work<'_> {
    work.id(id as u64).relaxed().unsignalled()
}
