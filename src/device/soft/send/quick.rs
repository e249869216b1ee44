//! The decoder and the executor of every WQE, compiled once more for each of the commonest shapes.
//!
//! With a shape's fields known and no rare call to make, the WQE never leaves the registers. One that
//! has no such shape, or meets anything unusual, is left untouched for [`SendUnit::take`].

use super::shape::{Form, Shape};
use super::{SendUnit, State, decode};
use crate::device::soft::Config;
use crate::device::soft::completions::CqWriter;
use crate::sqe::layout::Control;
use crate::sqe::{Counter, Opcode};

impl SendUnit {
    /// Tries to run the next WQE, if it is the only one before `pi`. Returns whether it ran.
    #[inline(always)]
    pub(in crate::device::soft) fn take_lone(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        self.take_quickly::<true>(pi, cq)
    }

    /// Tries to run the next WQE, and those of its shape that follow it before `pi`. Returns whether
    /// any ran.
    #[inline(always)]
    pub(super) fn take_alike(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        self.take_quickly::<false>(pi, cq)
    }

    #[inline(always)]
    fn take_quickly<const LONE: bool>(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        if self.state != State::Plain || !cq.has_known_room() {
            return false;
        }
        let (first, waiting) = (self.ring.slot(self.ci), pi - self.ci);
        let are_rung = |blocks| if LONE { blocks == waiting } else { blocks <= waiting };
        let control = first.read(0);
        /// Returns through the code of the first of these shapes that fits, if any does.
        macro_rules! shapes {
            ($opcode:ident: $($form:ident in $blocks:literal $($kind:ident)?),*) => {{$({
                const SHAPE: Shape = Shape::new(Opcode::$opcode, Form::$form, $blocks)$(.$kind())?;
                #[inline(never)]
                fn one(unit: &mut SendUnit, control: u64, cq: &mut CqWriter) -> bool {
                    unit.take_shape::<$blocks>(SHAPE, control, cq)
                }
                #[inline(never)]
                fn run(unit: &mut SendUnit, control: u64, cq: &mut CqWriter, pi: Counter) -> bool {
                    unit.take_run::<$blocks>(SHAPE, control, cq, pi)
                }
                if SHAPE.fits(control, |word| first.read(word)) && are_rung($blocks) {
                    return if LONE { one(self, control, cq) } else { run(self, control, cq, pi) };
                }
            })*}};
        }
        shapes!(Write: Word in 1);
        match Control::from(control).opcode() {
            code if code == Opcode::Write as u8 => {
                shapes!(Write: OneSge in 1, Inline in 1, Inline in 2, Inline in 3, Inline in 4);
                shapes!(Write: OneSge in 1 reducing, Inline in 1 reducing);
            }
            code if code == Opcode::Read as u8 => shapes!(Read: WordSge in 1, OneSge in 1),
            code if code == Opcode::Faa as u8 => shapes!(Faa: WordSge in 2, OneSge in 2),
            code if code == Opcode::Cas as u8 => shapes!(Cas: WordSge in 2, OneSge in 2),
            code if code == Opcode::WriteNotify as u8 => {
                shapes!(WriteNotify: Word in 2, OneSge in 2, Inline in 2)
            }
            code if code == Opcode::Send as u8 => {
                shapes!(Send: Word in 1, Inline in 1, OneSge in 1)
            }
            code if code == Opcode::Nop as u8 => shapes!(Nop: Nothing in 1),
            _ => {}
        }
        false
    }

    /// [`Self::take_shape`] for as long as the WQEs before `pi` fit. Returns whether the first ran.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_run<const BLOCKS: usize>(
        &mut self,
        shape: Shape,
        mut control: u64,
        cq: &mut CqWriter,
        pi: Counter,
    ) -> bool {
        let start = self.ci;
        while self.take_shape::<BLOCKS>(shape, control, cq)
            && pi - self.ci >= BLOCKS as u32
            && cq.has_known_room()
        {
            let first = self.ring.slot(self.ci);
            control = first.read(0);
            if !shape.fits(control, |word| first.read(word)) {
                break;
            }
        }
        self.ci != start
    }

    /// Runs the next WQE, whose first word is `control`, if the rest of it has this shape too.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_shape<const BLOCKS: usize>(
        &mut self,
        shape: Shape,
        control: u64,
        cq: &mut CqWriter,
    ) -> bool {
        let (ci, slots) = (self.ci, self.ring.slots());
        let word = |index: usize| slots.at(ci + (index / 8) as u32).read(index % 8);
        let Some((blocks, outline)) = shape.fetch::<BLOCKS>(control, word) else { return false };
        let outcome = decode(
            outline,
            &blocks,
            &Config::LIMITS,
            #[inline(always)]
            |request, len| self.executor.run::<true>(request, len),
        );
        let Ok(ended) = outcome else { return false };
        self.complete(ci + BLOCKS as u32, ended, cq);
        true
    }
}
