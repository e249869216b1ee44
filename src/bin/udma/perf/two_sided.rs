//! Times and verifies what needs both ranks awake: messages, and flags.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::apart::Apart;
use super::layout::Shape;
use super::ranks::Ranks;
use super::timing;

/// The pieces that may be unacknowledged when a batch has fewer operations than this.
const LEAST_WINDOW: usize = 32;

/// An ordered channel each way between the ranks, which carries one batch again and again.
pub trait TwoSided {
    /// The pieces in a batch.
    fn pieces(&self) -> usize;
    fn send(&mut self, pieces: Range<usize>) -> Result<()>;
    /// Waits for these pieces. It may leave their bytes unread unless `verify`.
    fn receive(&mut self, pieces: Range<usize>, verify: bool) -> Result<()>;
    /// Sends a number. At most two are ever unheard.
    fn tell(&mut self, number: u32) -> Result<()>;
    fn hear(&mut self) -> Result<u32>;
}

/// The most pieces that are sent before one is known to be received.
pub fn window(shape: Shape) -> usize {
    shape.batch.max(LEAST_WINDOW)
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Rank 0 sends, and rank 1 answers with as much.
    PingPong,
    /// A driving rank sends a batch, which the other acknowledges.
    Stream,
}

/// The nanoseconds that one operation takes one way, or 0 on rank 1.
pub fn measure(
    channel: impl TwoSided,
    ranks: &mut Ranks<'_>,
    shape: Shape,
    traffic: Traffic,
    budget: Duration,
) -> Result<f64> {
    let (me, other) = (ranks.me(), ranks.other());
    let ways = Ways { out: ranks.drives(me), back: ranks.drives(other) };
    let mut end = End { channel, window: window(shape), leads: me == 0, traffic, ways };
    let _apart = Apart::new(me);
    ranks.barrier()?;
    let ns = if end.leads { end.lead(budget)? } else { end.follow().map(|()| 0.0)? };
    end.turn(true)?;
    ranks.barrier()?;
    Ok(match traffic {
        Traffic::PingPong => ns / 2.0,
        Traffic::Stream => ns / shape.batch as f64,
    })
}

/// Whether this rank sends, and whether the other does.
#[derive(Clone, Copy)]
struct Ways {
    out: bool,
    back: bool,
}

struct End<C> {
    channel: C,
    window: usize,
    leads: bool,
    traffic: Traffic,
    /// Those of a stream.
    ways: Ways,
}

impl<C: TwoSided> End<C> {
    /// Announces the turns of each round, and then 0. The answer shows that the other is awake.
    fn lead(&mut self, budget: Duration) -> Result<f64> {
        let ns = timing::median(budget, |turns| {
            self.channel.tell(turns)?;
            self.channel.hear()?;
            timing::time(turns, || self.turn(false))
        })?;
        self.channel.tell(0)?;
        Ok(ns)
    }

    fn follow(&mut self) -> Result<()> {
        while let turns @ 1.. = self.channel.hear()? {
            self.channel.tell(turns)?;
            timing::time(turns, || self.turn(false))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn turn(&mut self, verify: bool) -> Result<()> {
        match self.traffic {
            Traffic::PingPong => [self.leads, !self.leads]
                .into_iter()
                .try_for_each(|out| self.cross(Ways { out, back: !out }, verify)),
            Traffic::Stream => {
                self.cross(self.ways, verify)?;
                self.acknowledge(self.ways)
            }
        }
    }

    /// Moves one batch, and acknowledges each window but its last.
    #[inline(always)]
    fn cross(&mut self, ways: Ways, verify: bool) -> Result<()> {
        let (mut start, count) = (0, self.channel.pieces());
        loop {
            let end = count.min(start + self.window);
            if ways.out {
                self.channel.send(start..end)?;
            }
            if ways.back {
                self.channel.receive(start..end, verify)?;
            }
            if end == count {
                return Ok(());
            }
            self.acknowledge(ways)?;
            start = end;
        }
    }

    fn acknowledge(&mut self, ways: Ways) -> Result<()> {
        if ways.back {
            self.channel.tell(0)?;
        }
        if ways.out {
            self.channel.hear()?;
        }
        Ok(())
    }
}
