//! Sends and receives on a safe queue pair.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use udma::sqe::Opcode;
use udma::{Buffer, Peer, Work};

use super::TIMEOUT;
use super::layout::Shape;
use super::pattern::Pattern;
use super::poster::Poster;
use super::ranks::Ranks;
use super::two_sided::{TwoSided, window};

/// Receives beyond a window: for two numbers, and for the one that is not yet replaced.
const SPARE_RECEIVES: usize = 3;

pub struct Messages {
    poster: Poster,
    peer: Peer,
    pieces: usize,
    is_inline: bool,
    theirs: Pattern,
    /// Buffers that are not posted, oldest first. A long message thus lands in as much memory.
    idle: VecDeque<Buffer>,
}

impl Messages {
    pub fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self> {
        let device = ranks.device;
        let pieces = shape.pieces(device.info().limits.max_message);
        let (count, room) = (pieces.len(), pieces[0].len.max(size_of::<u32>()));
        let in_flight = count.min(window(shape));
        let receives = in_flight + SPARE_RECEIVES;
        let mut poster = Poster::new(device, pieces, in_flight, receives)?;
        let mine = Pattern::of(ranks.me());
        poster.local().for_each(|(offset, bytes)| mine.fill(offset, bytes));
        let mut idle = VecDeque::from(device.buffers(count + SPARE_RECEIVES, room.max(1))?);
        for buffer in idle.drain(1..receives) {
            poster.pair.post_receive(0, buffer)?;
        }
        Ok(Self {
            peer: ranks.connect(&poster.pair)?,
            pieces: count,
            is_inline: poster.fits_inline(device, Opcode::Send),
            theirs: Pattern::of(ranks.other()),
            idle,
            poster,
        })
    }

    /// Waits for a message of `len` bytes, and returns its buffer.
    #[inline(always)]
    fn next(&mut self, len: usize) -> Result<&Buffer> {
        // The previous receive is replaced only now, so that this delays no answer.
        if let Some(buffer) = self.idle.pop_front() {
            self.poster.pair.post_receive(0, buffer)?;
        }
        let message = self.poster.pair.wait_message(TIMEOUT)?.ok()?;
        let found = message.len;
        ensure!(found == len, "data mismatch: a message has {found} bytes, not {len}");
        self.idle.push_back(message.buffer.context("a receive lost its buffer")?);
        Ok(&self.idle[self.idle.len() - 1])
    }
}

impl TwoSided for Messages {
    fn pieces(&self) -> usize {
        self.pieces
    }

    #[inline(always)]
    fn send(&mut self, pieces: Range<usize>) -> Result<()> {
        self.poster.push(
            pieces,
            self.is_inline,
            &self.peer,
            #[inline(always)]
            |source, peer, _| Work::send(source, peer),
        )
    }

    #[inline(always)]
    fn receive(&mut self, pieces: Range<usize>, verify: bool) -> Result<()> {
        for index in pieces {
            let piece = self.poster.piece(index);
            self.next(piece.len)?;
            if verify && let Some(buffer) = self.idle.back() {
                self.theirs.check(piece.offset, &buffer[..piece.len])?;
            }
        }
        Ok(())
    }

    fn tell(&mut self, number: u32) -> Result<()> {
        Ok(self.poster.pair.send(&number.to_le_bytes(), &self.peer)?)
    }

    fn hear(&mut self) -> Result<u32> {
        let len = size_of::<u32>();
        Ok(u32::from_le_bytes(self.next(len)?[..len].try_into()?))
    }
}
