//! The rules that a request must obey before any byte of it is written.

use std::num::NonZeroU8;

use super::names::fit;
use super::{BLOCK_BYTES, Op, Opcode, Payload, Reduce, Request, RequestError, Sge, Signal};

/// The longest write that `write_atomic_add` can describe.
const MAX_ATOMIC_ADD_BYTES: u64 = (1 << 18) - 1;

/// What a device accepts in one request, within what the format can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most bytes in a read or a write.
    pub max_transfer: u64,
    /// The most bytes in a send.
    pub max_message: u64,
    /// The most inline bytes.
    pub max_inline: u8,
    /// The most SGEs.
    pub max_sges: NonZeroU8,
    /// Whether transfers can reduce.
    pub reduce: bool,
    /// Whether `cas` works on 4 and 8 bytes.
    pub cas: bool,
    /// Whether `cas` works on 16 bytes.
    pub cas16: bool,
    /// Whether `faa` works.
    pub faa: bool,
    /// Whether `write_atomic_add` works.
    pub atomic_add: bool,
}

impl Limits {
    /// No limits but those of the format.
    pub const FORMAT: Self = Self {
        max_transfer: u64::MAX,
        max_message: u64::MAX,
        max_inline: 208,
        max_sges: NonZeroU8::new(13).unwrap(),
        reduce: true,
        cas: true,
        cas16: true,
        faa: true,
        atomic_add: true,
    };

    /// The same, with no more inline bytes than one write can move.
    pub(crate) fn coherent(self) -> Self {
        Self { max_inline: self.max_transfer.min(self.max_inline.into()) as u8, ..self }
    }

    /// The most bytes that one request with this opcode can move.
    #[inline(always)]
    pub fn max_bytes(&self, opcode: Opcode) -> u64 {
        match opcode {
            Opcode::Send | Opcode::SendImm | Opcode::SendInv => self.max_message,
            Opcode::WriteAtomicAdd => self.max_transfer.min(MAX_ATOMIC_ADD_BYTES),
            _ => self.max_transfer,
        }
    }

    /// The most SGEs in one request with this opcode.
    #[inline(always)]
    pub fn max_sges(&self, opcode: Opcode) -> usize {
        opcode.max_sges().min(self.max_sges.get().into())
    }

    /// The most inline bytes in one request with this opcode, if it has an inline form.
    #[inline(always)]
    pub fn max_inline(&self, opcode: Opcode) -> Option<usize> {
        opcode.max_inline().map(|format| format.min(self.max_inline.into()))
    }
}

/// A request that has passed [`Request::check`], with its measurements.
#[derive(Clone, Copy)]
pub(crate) struct Checked<'a> {
    pub(super) request: Request<'a>,
    /// The number of SGEs that are not empty.
    pub(super) sges: usize,
    /// The number of bytes moved.
    pub(crate) len: u64,
    /// The length of the WQE: 1 to 4.
    pub(crate) blocks: u32,
}

impl<'a> Request<'a> {
    /// Checks the request against the format and a device's [coherent](Limits::coherent) limits.
    ///
    /// Where the opcode is known at the call site, all but a few comparisons fold away.
    #[inline(always)]
    pub(crate) fn check(self, limits: &Limits) -> Result<Checked<'a>, RequestError> {
        let opcode = self.op.opcode();
        if !opcode.has_layout() {
            return Err(RequestError::NoLayout { opcode });
        }
        let (sges, payload_bytes) = match self.payload {
            Payload::Sges(list) => {
                let count = count_sges(opcode, list, limits)?;
                (count, if self.has_fixed_length() { 1 } else { count } * size_of::<Sge>())
            }
            Payload::Inline(bytes) => (0, measure_inline(opcode, bytes, limits)?),
        };
        let len = self.payload.len();
        self.check_operands(len, limits)?;
        if let Some(reduce) = self.reduce {
            self.check_reduce(reduce, limits)?;
        }
        Ok(Checked { request: self, sges, len, blocks: opcode.blocks(payload_bytes) as u32 })
    }

    #[inline(always)]
    fn check_operands(&self, len: u64, limits: &Limits) -> Result<(), RequestError> {
        let opcode = self.op.opcode();
        match self.op {
            Op::Cas { addr, compare, swap } => {
                supported(limits.cas, "cas")?;
                self.check_atomic(addr, len, matches!(len, 4 | 8 | 16), "4, 8 or 16")?;
                supported(len < 16 || limits.cas16, "a 16-byte cas")?;
                fit("compare operand", compare, len as u32 * 8)?;
                return fit("swap operand", swap, len as u32 * 8);
            }
            Op::Faa { addr, add } => {
                supported(limits.faa, "faa")?;
                self.check_atomic(addr, len, matches!(len, 4 | 8), "4 or 8")?;
                return fit("add operand", add.into(), len as u32 * 8);
            }
            Op::WriteNotify { notify, .. } => check_aligned("notify address", notify.addr, 8)?,
            Op::WriteAtomicAdd { add, .. } => self.check_atomic_add(&add, limits)?,
            _ => {}
        }
        // In coherent limits the test of inline bytes has covered this.
        if let (Payload::Inline(_), Op::Write { .. } | Op::WriteNotify { .. }) =
            (self.payload, self.op)
        {
            return Ok(());
        }
        let max = limits.max_bytes(opcode);
        if len > max { Err(RequestError::TooLong { opcode, len, max }) } else { Ok(()) }
    }

    #[inline(always)]
    fn check_atomic(
        &self,
        addr: u64,
        width: u64,
        width_exists: bool,
        widths: &'static str,
    ) -> Result<(), RequestError> {
        if !width_exists {
            return Err(RequestError::BadAtomicWidth { opcode: self.op.opcode(), width, widths });
        }
        check_aligned("atomic address", addr, width)?;
        for result in self.sges() {
            if result.len != 0 {
                check_aligned("atomic result address", result.addr, width)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check_atomic_add(&self, add: &Signal, limits: &Limits) -> Result<(), RequestError> {
        supported(limits.atomic_add, "write_atomic_add")?;
        if matches!(self.payload, Payload::Sges([])) {
            return Err(RequestError::MissingSge { opcode: Opcode::WriteAtomicAdd });
        }
        fit("write_atomic_add's EID", self.target.eid().0, 32)?;
        fit("write_atomic_add's second token", add.key.token.0.into(), 24)?;
        check_aligned("atomic add address", add.addr, 8)
    }

    #[inline(always)]
    fn check_reduce(&self, reduce: Reduce, limits: &Limits) -> Result<(), RequestError> {
        let opcode = self.op.opcode();
        if !opcode.can_reduce() {
            return Err(RequestError::CannotReduce { opcode });
        }
        supported(limits.reduce, "reduce")?;
        let size = reduce.element.bytes() as u64;
        check_aligned("reduce address", self.op.remote_addr().unwrap_or(0), size)?;
        reduce.check_len(self.payload.len())?;
        self.sges().iter().filter(|sge| sge.len != 0).try_for_each(|sge| {
            reduce.check_len(sge.len.into())?;
            check_aligned("local reduce address", sge.addr, size)
        })
    }

    /// Whether there is one SGE, which would leave only padding if it were empty. Such a request
    /// has the same length either way, and is written without a branch.
    #[inline(always)]
    pub(super) fn has_fixed_length(&self) -> bool {
        self.sges().len() == 1 && !self.op.opcode().payload_offset().is_multiple_of(BLOCK_BYTES)
    }

    /// The SGEs, the empty ones too.
    #[inline(always)]
    pub(super) fn sges(&self) -> &'a [Sge] {
        match self.payload {
            Payload::Sges(list) => list,
            Payload::Inline(_) => &[],
        }
    }
}

impl Reduce {
    /// Checks that `len` bytes are whole elements.
    #[inline(always)]
    pub(crate) fn check_len(self, len: u64) -> Result<(), RequestError> {
        match len & (self.element.bytes() as u64 - 1) {
            0 => Ok(()),
            _ => Err(RequestError::PartialElement { len, element: self.element }),
        }
    }
}

#[inline(always)]
fn count_sges(opcode: Opcode, list: &[Sge], limits: &Limits) -> Result<usize, RequestError> {
    let count = list.iter().filter(|sge| sge.len != 0).count();
    let max = limits.max_sges(opcode);
    // Every device takes one SGE; saying so lets the usual request skip the comparison.
    if count > opcode.max_sges() || (list.len() > 1 && count > max) {
        return Err(RequestError::TooManySges { opcode, count, max });
    }
    Ok(count)
}

#[inline(always)]
fn measure_inline(opcode: Opcode, bytes: &[u8], limits: &Limits) -> Result<usize, RequestError> {
    match limits.max_inline(opcode) {
        None => Err(RequestError::NoInlineForm { opcode }),
        Some(max) if bytes.len() > max => {
            Err(RequestError::InlineTooLong { opcode, len: bytes.len(), max })
        }
        Some(_) => Ok(bytes.len()),
    }
}

#[inline(always)]
fn supported(present: bool, feature: &'static str) -> Result<(), RequestError> {
    if present { Ok(()) } else { Err(RequestError::Unsupported { feature }) }
}

/// `align` is a power of two.
#[inline(always)]
pub(crate) fn check_aligned(
    field: &'static str,
    addr: u64,
    align: u64,
) -> Result<(), RequestError> {
    if addr & (align - 1) == 0 {
        Ok(())
    } else {
        Err(RequestError::Misaligned { field, addr, align })
    }
}
