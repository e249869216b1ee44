//! The one-sided operations as raw requests, on the memory and the queue pair of a [`Queue`].

use std::convert::identity;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

use anyhow::{Context, Result};
use udma::SharedBytes;
use udma::sqe::{Flags, Op, Payload, Request, Sge, Signal, Target};

use super::TIMEOUT;
use super::layout::{Piece, Shape};
use super::one_sided::OneSided;
use super::plan::REDUCE;
use super::queue::Queue;
use super::ranks::Ranks;

pub struct Raw {
    /// Leaked after an error, since the device may still be using its buffers.
    queue: ManuallyDrop<Queue>,
    parts: Vec<(Piece, Sge)>,
}

impl Raw {
    /// Runs one batch, of the request that `request` makes of each piece and its remote address.
    #[inline(always)]
    fn run(
        &mut self,
        inline: bool,
        request: impl for<'a> Fn(Target, u64, Payload<'a>, Piece) -> Request<'a>,
    ) -> Result<()> {
        let Queue { poster, remote, .. } = &mut *self.queue;
        let (target, base) = (remote.target(), remote.addr());
        let (last, early) = self.parts.split_last().context("a batch is empty")?;
        let mut batch = poster.pair.batch();
        let mut post = identity(
            #[inline(always)]
            |(piece, sge): &(Piece, Sge), flags| {
                let addr = base + piece.offset as u64;
                // SAFETY: the SGE names a buffer of the queue's, which nothing else now uses.
                unsafe {
                    if inline {
                        let bytes = ptr::with_exposed_provenance(sge.addr as usize);
                        let payload = Payload::Inline(slice::from_raw_parts(bytes, piece.len));
                        batch.post_raw(0, request(target, addr, payload, *piece).with_flags(flags))
                    } else {
                        let payload = Payload::Sges(slice::from_ref(sge));
                        batch.post_raw(0, request(target, addr, payload, *piece).with_flags(flags))
                    }
                }
            },
        );
        for part in early {
            post(part, Flags::RELAXED.unsignalled())?;
        }
        post(last, Flags::ORDERED)?;
        batch.ring();
        poster.pair.wait(TIMEOUT)?.ok()?;
        Ok(())
    }
}

impl OneSided for Raw {
    fn connect(ranks: &mut Ranks<'_>, shape: Shape) -> Result<Self> {
        let queue = Queue::connect(ranks, shape)?;
        Ok(Self { parts: queue.poster.sges()?, queue: ManuallyDrop::new(queue) })
    }

    fn close(self) -> Result<()> {
        ManuallyDrop::into_inner(self.queue).close()
    }

    fn exposed(&self) -> Result<&SharedBytes> {
        self.queue.exposed()
    }

    fn local(&mut self) -> impl Iterator<Item = (usize, &mut [u8])> {
        self.queue.local()
    }

    #[inline(always)]
    fn put(&mut self) -> Result<()> {
        self.run(
            self.queue.put_is_inline,
            #[inline(always)]
            |target, addr, source, _| Request::write(target, addr, source),
        )
    }

    #[inline(always)]
    fn get(&mut self) -> Result<()> {
        self.run(
            false,
            #[inline(always)]
            |target, addr, into, _| Request::new(Op::Read { addr }, target, into),
        )
    }

    #[inline(always)]
    fn put_signal(&mut self, value: u64) -> Result<()> {
        let (shape, base) = (self.queue.shape, self.queue.remote.addr());
        // An operation in several pieces needs a batch of its own, and its posts cost nothing.
        if self.parts.len() > shape.batch {
            return self.queue.put_signal(value);
        }
        self.run(
            self.queue.put_signal_is_inline,
            #[inline(always)]
            |target, addr, source, piece| {
                let signal = base + shape.signal(piece.slot) as u64;
                let notify = Signal { key: target.key(), addr: signal, value };
                Request::new(Op::WriteNotify { addr, notify }, target, source)
            },
        )
    }

    #[inline(always)]
    fn reduce(&mut self) -> Result<()> {
        self.run(
            self.queue.put_is_inline,
            #[inline(always)]
            |target, addr, source, _| Request::write(target, addr, source).with_reduce(REDUCE),
        )
    }

    #[inline(always)]
    fn fetch_add(&mut self, add: u64) -> Result<()> {
        self.run(
            false,
            #[inline(always)]
            |target, addr, old, _| Request::new(Op::Faa { addr, add }, target, old),
        )
    }

    #[inline(always)]
    fn compare_swap(&mut self, compare: u64, swap: u64) -> Result<()> {
        let (compare, swap) = (compare.into(), swap.into());
        self.run(
            false,
            #[inline(always)]
            |target, addr, old, _| Request::new(Op::Cas { addr, compare, swap }, target, old),
        )
    }

    #[inline(always)]
    fn memcpy(&mut self) -> Result<()> {
        self.queue.memcpy()
    }
}
