//! Requests that own their payloads.

use arbitrary::{Arbitrary, Result, Unstructured};

use crate::sqe::{Eid, Flags, Limits, Op, Payload, Reduce, Request, Sge, Target};

/// A [`Payload`] that owns its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnedPayload {
    /// Ranges of local memory. Those from a fuzzer point anywhere.
    Sges(Vec<Sge>),
    /// Bytes for the WQE to hold.
    Inline(Vec<u8>),
}

/// A [`Request`] that owns its payload. One from a fuzzer may break any rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `Request`")]
pub struct OwnedRequest {
    pub op: Op,
    pub target: Target,
    pub payload: OwnedPayload,
    pub flags: Flags,
    pub reduce: Option<Reduce>,
}

/// A request within [`Limits::FORMAT`], whose WQE decodes to the very same request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidRequest(pub OwnedRequest);

impl<'a> Arbitrary<'a> for ValidRequest {
    /// Mends any request, so that no input is wasted.
    fn arbitrary(u: &mut Unstructured<'a>) -> Result<Self> {
        let mut request: OwnedRequest = u.arbitrary()?;
        request.mend_opcode();
        let unit = request.mend_payload();
        request.mend_operands(unit);
        Ok(Self(request))
    }
}

impl OwnedRequest {
    /// The request, to encode or post.
    pub fn request(&self) -> Request<'_> {
        let payload = match &self.payload {
            OwnedPayload::Sges(sges) => Payload::Sges(sges),
            OwnedPayload::Inline(bytes) => Payload::Inline(bytes),
        };
        Request {
            op: self.op,
            target: self.target,
            payload,
            flags: self.flags,
            reduce: self.reduce,
        }
    }

    fn mend_opcode(&mut self) {
        if let Op::Swap { addr } | Op::Store { addr } | Op::Load { addr } = self.op {
            self.op = Op::Write { addr };
        }
        let opcode = self.op.opcode();
        self.reduce.take_if(|_| !opcode.can_reduce());
        if opcode.max_inline().is_none() && matches!(self.payload, OwnedPayload::Inline(_)) {
            self.payload = OwnedPayload::Sges(Vec::new());
        }
    }

    /// Returns the size of an element or an atomic, to which addresses must be aligned.
    fn mend_payload(&mut self) -> u32 {
        let opcode = self.op.opcode();
        let mut unit = self.reduce.map_or(1, |reduce| reduce.element.bytes() as u32);
        match &mut self.payload {
            OwnedPayload::Inline(bytes) => {
                let len = bytes.len().min(opcode.max_inline().unwrap_or(0));
                bytes.truncate(len - len % unit as usize);
            }
            OwnedPayload::Sges(sges) => {
                sges.truncate(opcode.max_sges());
                if opcode.max_sges() == 1 {
                    sges.resize(1, Sge::default());
                }
                for sge in sges {
                    match self.op {
                        Op::Cas { .. } => (unit, sge.len) = (4 << (sge.len % 3), 0),
                        Op::Faa { .. } => (unit, sge.len) = (4 << (sge.len % 2), 0),
                        _ => {}
                    }
                    let len = u64::from(sge.len).min(Limits::FORMAT.max_bytes(opcode)) as u32;
                    sge.len = (len - len % unit).max(unit);
                    sge.addr -= sge.addr % u64::from(unit);
                }
            }
        }
        unit
    }

    fn mend_operands(&mut self, unit: u32) {
        let excess = self.op.remote_addr().unwrap_or(0) % u64::from(unit);
        self.op = self.op.advanced(excess.wrapping_neg());
        let operand_bits = u128::MAX >> (u128::BITS - 8 * unit);
        match &mut self.op {
            Op::Cas { compare, swap, .. } => {
                *compare &= operand_bits;
                *swap &= operand_bits;
            }
            Op::Faa { add, .. } => *add &= operand_bits as u64,
            Op::WriteNotify { notify, .. } => notify.addr -= notify.addr % 8,
            Op::WriteAtomicAdd { add, .. } => {
                add.addr -= add.addr % 8;
                add.key.token.0 %= 1 << 24;
                let wide = self.target;
                let eid = Eid(wide.eid().0 % (1 << 32));
                self.target = Target::new(eid, wide.tpn(), wide.id(), wide.token())
                    .with_jetty_type(wide.jetty_type())
                    .with_hint(wide.hint());
            }
            Op::Nop => self.target = Target::default(),
            _ => {}
        }
    }
}
