//! The decoder and the executor of every WQE, compiled once more for each of the commonest shapes.
//!
//! With a shape's fields known and no rare call to make, the WQE never leaves the registers. One that
//! has no such shape, or meets anything unusual, is left untouched for [`SendUnit::take`].

use super::shape::{Form, Shape};
use super::{SendUnit, State};
use crate::device::soft::completions::CqWriter;
use crate::hint::rare;
use crate::sqe::layout::{Control, Route};
use crate::sqe::{Counter, Opcode};

/// Returns through the code of the first of these shapes that fits the unit's next WQE, which starts
/// with `control`, if any does and that many blocks have been rung: with `LONE`, exactly that many.
macro_rules! return_if_shaped {
    (
        #[$inline:meta] $unit:ident, $control:ident, $pi:ident, $cq:ident,
        $($blocks:literal: $($opcode:ident $form:ident $(($len:literal))? $(.$kind:ident())?),*;)*
    ) => {{
        let (first, waiting) = ($unit.ring.slot($unit.ci), $pi - $unit.ci);
        $(if waiting == $blocks || (!LONE && waiting > $blocks) {$({
            const SHAPE: Shape =
                Shape::new(Opcode::$opcode, Form::$form $(($len))?, $blocks)$(.$kind())?;
            #[$inline]
            fn one(unit: &mut SendUnit, control: u64, cq: &mut CqWriter) -> bool {
                unit.take_shape::<$blocks, { SHAPE.is_one_step() }, true>(SHAPE, control, cq)
            }
            #[inline(never)]
            fn run(unit: &mut SendUnit, control: u64, cq: &mut CqWriter, pi: Counter) -> bool {
                unit.take_run::<$blocks, { SHAPE.is_one_step() }>(SHAPE, control, cq, pi)
            }
            if SHAPE.fits($control, |word| first.read(word)) {
                return if LONE { one($unit, $control, $cq) } else { run($unit, $control, $cq, $pi) };
            }
        })*})*
    }};
}

impl SendUnit {
    /// Whether it is ready, has the limits that the shapes are compiled for, and takes any memory.
    #[inline(always)]
    pub(in crate::device::soft) fn is_plain(&self) -> bool {
        self.state == State::Plain && !self.executor.origin.registered_only
    }

    /// Tries to run the next WQE of a plain queue, if it is the only one before `pi`. Returns whether
    /// it ran. Only the thread that writes the ring may call this.
    #[inline(always)]
    pub(in crate::device::soft) fn take_lone(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        self.take_quickly::<true>(pi, cq)
    }

    /// Tries to run the next WQE, and those of its shape that follow it before `pi`. Returns whether
    /// any ran.
    #[inline(always)]
    pub(super) fn take_alike(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        self.state == State::Plain && self.take_quickly::<false>(pi, cq)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_quickly<const LONE: bool>(&mut self, pi: Counter, cq: &mut CqWriter) -> bool {
        if !cq.has_known_room() {
            rare();
            return false;
        }
        let control = self.ring.slot(self.ci).read(0);
        return_if_shaped! { #[inline(always)] self, control, pi, cq,
            1: Write Word(8), Read WordSge(8);
            2: Faa WordSge(8), Cas WordSge(8);
        }
        self.take_rarer::<LONE>(control, cq, pi)
    }

    /// Apart, or the compiler would make one slow table of all the shapes. It only jumps, and so
    /// needs no frame.
    #[inline(never)]
    fn take_rarer<const LONE: bool>(
        &mut self,
        control: u64,
        cq: &mut CqWriter,
        pi: Counter,
    ) -> bool {
        macro_rules! shapes {
            ($($shapes:tt)*) => {
                return_if_shaped! { #[inline(never)] self, control, pi, cq, $($shapes)* }
            };
        }
        match Opcode::from_repr(Control::from(control).opcode()) {
            Some(Opcode::Write) => shapes! {
                1: Write OneSge, Write Word(4), Write Word(2), Write Word(1), Write Inline,
                    Write OneSge.reducing(), Write Inline.reducing();
                2: Write Inline;
                3: Write Inline;
                4: Write Inline;
            },
            Some(Opcode::WriteNotify) => shapes! {
                2: WriteNotify Word(8), WriteNotify OneSge, WriteNotify Inline;
                3: WriteNotify Inline;
                4: WriteNotify Inline;
            },
            Some(Opcode::Read) => shapes!(1: Read WordSge(4), Read OneSge;),
            Some(Opcode::Faa) => shapes!(2: Faa WordSge(4), Faa OneSge;),
            Some(Opcode::Cas) => shapes!(2: Cas WordSge(4), Cas OneSge;),
            Some(Opcode::Send) => shapes!(1: Send Word(8), Send Inline, Send OneSge;),
            Some(Opcode::Nop) => shapes!(1: Nop Nothing;),
            _ => {}
        }
        false
    }

    /// [`Self::take_shape`] for as long as the WQEs before `pi` fit. Returns whether the first ran.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_run<const BLOCKS: usize, const ONE_STEP: bool>(
        &mut self,
        shape: Shape,
        mut control: u64,
        cq: &mut CqWriter,
        pi: Counter,
    ) -> bool {
        let start = self.ci;
        while self.take_shape::<BLOCKS, ONE_STEP, false>(shape, control, cq)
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
    /// `ONE_STEP` is the shape's, which as a constant spares the compiler most of the executor.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_shape<const BLOCKS: usize, const ONE_STEP: bool, const LONE: bool>(
        &mut self,
        shape: Shape,
        control: u64,
        cq: &mut CqWriter,
    ) -> bool {
        let (ci, slots) = (self.ci, self.ring.slots());
        let word = |index: usize| {
            let slot = slots.at(ci + (index / 8) as u32);
            if LONE { slot.read_own(index % 8) } else { slot.read(index % 8) }
        };
        let (route, start) = (Route::from(word(1)), slots.addr_of_run(ci, BLOCKS));
        // A lone WQE comes here only on a device that takes any memory.
        let (head, checks_local) = ((control, route), !LONE && shape.has_sge());
        let ended = if !ONE_STEP {
            shape.run::<BLOCKS>(head, word, start, checks_local, &mut self.executor)
        } else if let Some(aimed) = self.executor.aim(route) {
            shape.run::<BLOCKS>(head, word, start, checks_local, aimed)
        } else {
            None
        };
        let Some(ended) = ended else {
            rare();
            return false;
        };
        self.complete(ci + BLOCKS as u32, ended, cq);
        true
    }
}
