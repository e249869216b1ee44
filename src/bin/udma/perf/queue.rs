//! The one-sided operations on a safe queue pair.

use anyhow::Result;
use udma::sqe::Opcode;
use udma::{RemoteSegment, SegmentDescriptor, SharedBytes, Work};

use super::exposed::Exposed;
use super::layout::Shape;
use super::one_sided::OneSided;
use super::plan::REDUCE;
use super::poster::Poster;
use super::ranks::Ranks;

pub struct Queue {
    pub poster: Poster,
    exposed: Exposed,
    pub remote: RemoteSegment,
    pub shape: Shape,
    /// The requests in a batch.
    requests: usize,
    pub put_is_inline: bool,
    pub put_signal_is_inline: bool,
}

impl OneSided for Queue {
    fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self> {
        let device = ranks.device;
        let pieces = shape.pieces(device.info().limits.max_transfer);
        let requests = pieces.len();
        let poster = Poster::new(device, pieces, requests, 0)?;
        let exposed = Exposed::new(device, shape.memory, shape.bytes())?;
        let theirs = ranks.trade(exposed.segment.descriptor().to_bytes())?;
        let theirs = SegmentDescriptor::from_bytes(&theirs)?;
        Ok(Self {
            remote: ranks.connect(&poster.pair)?.import(&theirs)?,
            put_is_inline: poster.fits_inline(device, Opcode::Write),
            put_signal_is_inline: poster.fits_inline(device, Opcode::WriteNotify),
            poster,
            exposed,
            shape,
            requests,
        })
    }

    fn exposed(&self) -> Result<&SharedBytes> {
        Ok(&self.exposed.segment)
    }

    fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])> {
        self.poster.local()
    }

    #[inline(always)]
    fn put(&mut self) -> Result<()> {
        self.poster.push(
            0..self.requests,
            self.put_is_inline,
            &self.remote,
            #[inline(always)]
            |source, remote, piece| Work::put(source, remote.at(piece.offset)),
        )
    }

    #[inline(always)]
    fn get(&mut self) -> Result<()> {
        self.poster.lend(
            0..self.requests,
            #[inline(always)]
            |buffer, piece| Work::get((buffer, 0..piece.len), self.remote.at(piece.offset)),
        )
    }

    #[inline(always)]
    fn put_signal(&mut self, value: u64) -> Result<()> {
        let shape = self.shape;
        if self.requests > shape.batch {
            return self.put_signal_in_pieces(value);
        }
        self.poster.push(
            0..self.requests,
            self.put_signal_is_inline,
            &self.remote,
            #[inline(always)]
            |source, remote, piece| {
                let signal = remote.at(shape.signal(piece.slot));
                Work::put_signal(source, remote.at(piece.offset), signal, value)
            },
        )
    }

    #[inline(always)]
    fn reduce(&mut self) -> Result<()> {
        self.poster.push(
            0..self.requests,
            self.put_is_inline,
            &self.remote,
            #[inline(always)]
            |source, remote, piece| Work::put(source, remote.at(piece.offset)).reduce(REDUCE),
        )
    }

    #[inline(always)]
    fn fetch_add(&mut self, add: u64) -> Result<()> {
        self.poster.lend(
            0..self.requests,
            #[inline(always)]
            |old, piece| Work::fetch_add(old, self.remote.at(piece.offset), add),
        )
    }

    #[inline(always)]
    fn compare_swap(&mut self, compare: u64, swap: u64) -> Result<()> {
        self.poster.lend(
            0..self.requests,
            #[inline(always)]
            |old, piece| Work::compare_swap(old, self.remote.at(piece.offset), compare, swap),
        )
    }

    #[inline(always)]
    fn memcpy(&mut self) -> Result<()> {
        let exposed: &SharedBytes = &self.exposed.segment;
        for (offset, bytes) in self.poster.local() {
            exposed.write(offset, bytes)?;
        }
        Ok(())
    }
}

impl Queue {
    /// Each operation is a batch of its own, so that its signal, being last, follows its data.
    #[inline(never)]
    fn put_signal_in_pieces(&mut self, value: u64) -> Result<()> {
        let (shape, remote) = (self.shape, &self.remote);
        let each = self.requests / shape.batch;
        (0..shape.batch).try_for_each(|slot| {
            self.poster.lend(slot * each..(slot + 1) * each, |buffer, piece| {
                let (source, to) = ((buffer, 0..piece.len), remote.at(piece.offset));
                match piece.is_last {
                    true => Work::put_signal(source, to, remote.at(shape.signal(slot)), value),
                    false => Work::put(source, to),
                }
            })
        })
    }
}
