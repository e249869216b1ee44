//! Hex as people paste it: an entry on each line, or the rows of a dump.

use anyhow::{Error, Result, anyhow, bail, ensure};
use udma::sqe::BLOCK_BYTES;

use super::row::{Evidence, WORDS, parse_bytes, parse_row, split_offset};

/// The bytes on each line of `xxd -p` but its last.
const PLAIN_ROW_BYTES: usize = 30;

const DOUBT: &str = "no row's text shows whether these groups are bytes or the swapped words of \
                     `xxd -e`; dump bytes, with `xxd -g1` or `hexdump -C`";

/// What one or more lines hold.
#[derive(Debug)]
pub enum Piece {
    Entry(Vec<u8>),
    /// Consecutive entries, the first of them at the offset `start`.
    Dump {
        start: u64,
        bytes: Vec<u8>,
    },
    Fault(Error),
}

/// Joins lines into pieces, each with the number of its first line.
pub struct Reader {
    /// The longest dump, since two short lines round a `*` can stand for any length.
    max_bytes: usize,
    dump: Option<Dump>,
    pieces: Vec<(u64, Piece)>,
}

struct Dump {
    line: u64,
    start: u64,
    bytes: Vec<u8>,
    /// The bytes at its start that belong to an entry whose beginning is lost.
    orphans: usize,
    /// Whether its rows have no offsets.
    is_plain: bool,
    row_len: usize,
    /// The line of a `*` whose end is not yet known.
    star: Option<u64>,
    order: Evidence,
}

impl Dump {
    fn end(&self) -> u64 {
        self.start.wrapping_add(self.bytes.len() as u64)
    }

    fn reserve(&self, more: u64, max: usize) -> Result<()> {
        ensure!(
            more <= (max - self.bytes.len()) as u64,
            "the dump is longer than {max} bytes, which no ring is; dump one ring"
        );
        Ok(())
    }

    /// Repeats the last row up to `offset`, if a `*` asked for that.
    fn fill_to(&mut self, offset: u64, max: usize) -> Result<()> {
        let gap = offset.checked_sub(self.end()).filter(|_| self.star.take().is_some());
        if let Some(gap) = gap.filter(|gap| gap.is_multiple_of(self.row_len as u64)) {
            self.reserve(gap, max)?;
            let row = &self.bytes[self.bytes.len() - self.row_len..];
            self.bytes.extend(row.repeat(gap as usize / self.row_len));
        }
        Ok(())
    }
}

impl Reader {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, dump: None, pieces: Vec::new() }
    }

    /// Takes a line that is trimmed and not blank, and returns the pieces that it completes.
    pub fn line(&mut self, number: u64, text: &str) -> Vec<(u64, Piece)> {
        if let Err(error) = self.read(number, text) {
            self.pieces.push((number, Piece::Fault(error)));
        }
        std::mem::take(&mut self.pieces)
    }

    /// The pieces that the end of the input completes.
    pub fn end(&mut self) -> Vec<(u64, Piece)> {
        self.close();
        std::mem::take(&mut self.pieces)
    }

    fn read(&mut self, number: u64, text: &str) -> Result<()> {
        let with_offsets = self.dump.as_mut().filter(|dump| !dump.is_plain);
        if text == "*" {
            let dump = with_offsets.filter(|dump| dump.row_len != 0);
            let stray =
                || anyhow!("`*` repeats a row, but none is before it; paste the whole dump");
            dump.ok_or_else(stray)?.star = Some(number);
            return Ok(());
        }
        // `hexdump` ends with an offset alone.
        if let (Some(_), Some((offset, ""))) = (with_offsets, split_offset(text)) {
            let sought = self.seek(number, offset);
            self.close();
            return sought;
        }
        if let Some((offset, (bytes, order))) = parse_row(text)? {
            let sought = self.seek(number, offset);
            self.dump.iter_mut().for_each(|dump| dump.order = dump.order.max(order));
            return self.append(&bytes).and(sought);
        }

        let bytes = parse_bytes(text)?;
        let is_unbroken = text.len() == 2 * bytes.len();
        let follows = self.dump.as_ref().is_some_and(|dump| dump.is_plain);
        if is_unbroken
            && (bytes.len() == PLAIN_ROW_BYTES || follows && bytes.len() < PLAIN_ROW_BYTES)
        {
            if !follows {
                self.open(number, 0).is_plain = true;
            }
            self.append(&bytes)?;
            if bytes.len() < PLAIN_ROW_BYTES {
                self.close();
            }
        } else {
            self.close();
            self.pieces.push((number, Piece::Entry(bytes)));
        }
        Ok(())
    }

    /// Leaves a dump open that ends at `offset`, even if it reports a fault.
    fn seek(&mut self, number: u64, offset: u64) -> Result<()> {
        let Some(dump) = self.dump.as_mut().filter(|dump| !dump.is_plain) else {
            self.open(number, offset);
            return Ok(());
        };
        let filled = dump.fill_to(offset, self.max_bytes);
        let (first, end) = (dump.start.wrapping_add(dump.orphans as u64), dump.end());
        if offset == end {
            return Ok(());
        }
        let is_whole = end.wrapping_sub(first).is_multiple_of(BLOCK_BYTES as u64);
        let next = self.open(number, offset);
        if offset < end && is_whole {
            return Ok(());
        }
        next.orphans = first.wrapping_sub(offset) as usize % BLOCK_BYTES;
        filled?;
        bail!(
            "the offset is {offset:#x}, but the rows before end at {end:#x}; paste every row once, \
             with offsets in hex (`od -Ax`)"
        )
    }

    fn append(&mut self, row: &[u8]) -> Result<()> {
        let Some(dump) = &mut self.dump else { return Ok(()) };
        dump.reserve(row.len() as u64, self.max_bytes)?;
        dump.bytes.extend(row);
        dump.row_len = row.len();
        Ok(())
    }

    fn open(&mut self, line: u64, start: u64) -> &mut Dump {
        self.close();
        let bytes = Vec::new();
        self.dump.insert(Dump {
            line,
            start,
            bytes,
            orphans: 0,
            is_plain: false,
            row_len: 0,
            star: None,
            order: Evidence::None,
        })
    }

    fn close(&mut self) {
        let Some(Dump { line, start, mut bytes, orphans, star, order, .. }) = self.dump.take()
        else {
            return;
        };
        if let Evidence::Doubt | Evidence::Words = order {
            let cause = if order == Evidence::Words { WORDS } else { DOUBT };
            self.pieces.push((line, Piece::Fault(anyhow!(cause))));
        } else if orphans < bytes.len() {
            bytes.drain(..orphans);
            self.pieces
                .push((line, Piece::Dump { start: start.wrapping_add(orphans as u64), bytes }));
        }
        if let Some(line) = star {
            let error = anyhow!("no offset says where this `*` ends; paste the line after it too");
            self.pieces.push((line, Piece::Fault(error)));
        }
    }
}
