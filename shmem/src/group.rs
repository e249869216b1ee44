//! Evenly spaced PEs, which every team and active set is.

use std::ffi::c_int;

use crate::call::Call;

/// Its members are numbered from 0. `start` and `stride` count PEs of the world.
#[derive(Clone, Copy)]
pub struct Group {
    start: isize,
    stride: isize,
    pub size: usize,
}

impl Group {
    pub fn contiguous(start: usize, size: usize) -> Self {
        Self { start: start.cast_signed(), stride: 1, size }
    }

    /// `size` members from `start` on, if they exist and differ.
    pub fn subset(self, [start, stride, size]: [c_int; 3]) -> Option<Self> {
        let (start, stride) = (start as isize, if size == 1 { 1 } else { stride as isize });
        let (members, last) = (0..self.size.cast_signed(), start + stride * (size as isize - 1));
        let size = usize::try_from(size).ok().filter(|&size| size > 0 && stride != 0)?;
        (members.contains(&start) && members.contains(&last)).then(|| Self {
            start: self.start + start * self.stride,
            stride: stride * self.stride,
            size,
        })
    }

    /// A member's PE in the world.
    #[inline(always)]
    pub fn pe(self, member: usize) -> usize {
        (self.start + member.cast_signed() * self.stride).cast_unsigned()
    }

    /// The member that a PE of the world is.
    pub fn member(self, pe: usize) -> Option<usize> {
        let distance = pe.cast_signed() - self.start;
        let member = usize::try_from(distance / self.stride).ok()?;
        (distance % self.stride == 0 && member < self.size).then_some(member)
    }

    /// The member that C names, or the end of the job.
    #[inline(always)]
    pub fn named(self, call: Call, member: c_int) -> usize {
        match usize::try_from(member) {
            Ok(member) if member < self.size => member,
            _ => self.refuse(call, member),
        }
    }

    #[cold]
    fn refuse(self, call: Call, member: c_int) -> ! {
        call.fail(format_args!("there is no PE {member}; give one from 0 to {}", self.size - 1))
    }
}
