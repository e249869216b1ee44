//! Splitting a transfer that is too long for one WQE.

use crate::sqe::{Limits, Op, Opcode, Payload, Request, RequestError, Sge};

/// Pieces are cut at multiples of this, so that no element of a reduce is split.
const GRAIN: u64 = 16;

/// The requests of a transfer, each with its offset and length; at least one, even for no bytes.
///
/// The last has the transfer's own operation, with any signal. Those before it are plain writes or
/// reads. Their payloads are left for the caller to fill in.
pub(crate) struct Pieces<'a> {
    request: Request<'a>,
    /// `None` after the last piece.
    offset: Option<usize>,
    len: usize,
    piece: usize,
    last_piece: usize,
}

impl<'a> Pieces<'a> {
    /// Cuts `len` bytes into pieces within `limits` and of at most `most` bytes. Whatever could
    /// refuse a later piece refuses the whole here, before a byte has moved.
    pub(crate) fn new(
        request: Request<'a>,
        len: usize,
        most: usize,
        limits: &Limits,
    ) -> Result<Self, RequestError> {
        let opcode = request.op.opcode();
        let max = |opcode| limits.max_bytes(opcode).min(most as u64);
        let cut = |opcode| (max(opcode) / GRAIN * GRAIN).max(GRAIN) as usize;
        let mut last_piece = cut(opcode);
        if request.op.remote_addr().is_none() {
            // A message is one piece.
            if len as u64 > max(opcode) {
                return Err(RequestError::TooLong { opcode, len: len as u64, max: max(opcode) });
            }
            last_piece = len;
        }
        if let Some(reduce) = request.reduce {
            reduce.check_len(len as u64)?;
        }
        if len > last_piece {
            Request { payload: Payload::Sges(&[Sge::new(0, GRAIN as u32)]), ..request }
                .check(limits)?;
        }
        Ok(Self { request, offset: Some(0), len, piece: cut(Opcode::Write), last_piece })
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = (usize, usize, Request<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset.take()?;
        let rest = self.len - offset;
        let mut request = self.request;
        request.op = request.op.advanced(offset as u64);
        if rest <= self.last_piece {
            return Some((offset, rest, request));
        }
        if let (Some(addr), false) =
            (request.op.remote_addr(), matches!(request.op, Op::Read { .. }))
        {
            request.op = Op::Write { addr };
        }
        let len = self.piece.min(rest);
        self.offset = Some(offset + len);
        Some((offset, len, request))
    }
}
