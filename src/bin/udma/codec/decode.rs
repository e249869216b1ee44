//! `udma decode`: finding the entries in pasted hex, and printing each as JSON or for reading.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use udma::cq::Cqe;
use udma::sqe::{BLOCK_BYTES, Block, Depth, MAX_BLOCKS};
use zerocopy::{FromBytes, transmute};

use super::explain::{self, Explanation};
use super::lines::{Filter, Input, Report};
use super::paste::{Piece, Reader};

/// The deepest completion ring.
const MAX_DUMP_BYTES: usize = BLOCK_BYTES << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What the input holds: an entry on each line, or a ring from `xxd` or `hexdump -C`
    kind: Kind,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A work queue entry: 1 to 4 blocks of 64 bytes
    Wqe,
    /// A completion queue entry: 64 bytes
    Cqe,
}

pub fn run(Args { kind, json, input }: Args) -> Result<ExitCode> {
    input.run(Decoder { kind, json, reader: Reader::new(MAX_DUMP_BYTES) })
}

struct Decoder {
    kind: Kind,
    json: bool,
    reader: Reader,
}

impl Filter for Decoder {
    fn line(&mut self, number: u64, text: &str, report: &mut Report) -> io::Result<()> {
        let pieces = self.reader.line(number, text);
        self.print_pieces(pieces, report)
    }

    fn end(&mut self, report: &mut Report) -> io::Result<()> {
        let pieces = self.reader.end();
        self.print_pieces(pieces, report)
    }
}

impl Decoder {
    fn print_pieces(&self, pieces: Vec<(u64, Piece)>, report: &mut Report) -> io::Result<()> {
        pieces.into_iter().try_for_each(|(line, piece)| match (piece, self.kind) {
            (Piece::Entry(bytes), Kind::Wqe) => self.print(line, lone_wqe(&bytes), report),
            (Piece::Entry(bytes), Kind::Cqe) => self.print(line, lone_cqe(&bytes), report),
            (Piece::Dump { start, bytes }, _) => self.print_dump(line, start, &bytes, report),
            (Piece::Fault(error), _) => report.print(line, Err(error)),
        })
    }

    fn print(
        &self,
        line: impl Display,
        entry: Result<Explanation>,
        report: &mut Report,
    ) -> io::Result<()> {
        let text = entry.and_then(|entry| {
            if self.json { Ok(entry.fields.to_string()) } else { entry.breakdown(&line) }
        });
        report.print(line, text)
    }

    fn print_dump(
        &self,
        line: u64,
        start: u64,
        bytes: &[u8],
        report: &mut Report,
    ) -> io::Result<()> {
        let place = |block: usize| {
            format!("{line}, offset {:#x}", start.wrapping_add((block * BLOCK_BYTES) as u64))
        };
        let (mut blocks, rest) = (whole_blocks(bytes), bytes.len() % BLOCK_BYTES);
        let end = blocks.len();
        let mut at = 0;
        if matches!(self.kind, Kind::Wqe) && end.is_power_of_two() && end >= Depth::MIN as usize {
            // The first blocks of a ring may be the rest of its last WQE.
            blocks.extend_from_within(..MAX_BLOCKS - 1);
            while at < end {
                at += span(&blocks[at]);
            }
            at -= end;
        }
        while at < end {
            let zeros =
                blocks[at..end].iter().take_while(|&&block| block == Block::default()).count();
            if zeros != 0 {
                if !self.json {
                    let (place, noun) = (place(at), if zeros == 1 { "block" } else { "blocks" });
                    report.print(line, Ok(format!("line {place}: {zeros} {noun} of zeros")))?;
                }
                at += zeros;
                continue;
            }
            let (entry, len) = match self.kind {
                Kind::Wqe => (explain::wqe(&blocks[at..]), span(&blocks[at])),
                Kind::Cqe => (explain::cqe(&transmute!(blocks[at])), 1),
            };
            self.print(place(at), entry, report)?;
            at += len;
        }
        if rest != 0 {
            let error = anyhow!(
                "the dump ends {rest} bytes into a block of {BLOCK_BYTES}; dump whole entries"
            );
            report.print(place(end), Err(error))?;
        }
        Ok(())
    }
}

/// The blocks from `first` to the next WQE. With no length to go by, that may be the next block.
fn span(first: &Block) -> usize {
    first.wqe_blocks().unwrap_or(1)
}

fn whole_blocks(bytes: &[u8]) -> Vec<Block> {
    bytes.as_chunks::<BLOCK_BYTES>().0.iter().map(|&block| transmute!(block)).collect()
}

fn lone_wqe(bytes: &[u8]) -> Result<Explanation> {
    let (blocks, given) = (whole_blocks(bytes), bytes.len() / BLOCK_BYTES);
    ensure!(
        bytes.len().is_multiple_of(BLOCK_BYTES) && (1..=MAX_BLOCKS).contains(&given),
        "a WQE is 1 to {MAX_BLOCKS} blocks of {BLOCK_BYTES} bytes, but the line has {} bytes; \
         put one whole WQE on each line, or paste a dump with its offsets",
        bytes.len()
    );
    let explanation = explain::wqe(&blocks)?;
    let (opcode, needed) = (blocks[0].opcode()?, span(&blocks[0]));
    // With no published layout there is no known length to hold the line to.
    ensure!(
        given == needed || !opcode.has_layout(),
        "the line has {given} blocks, but this {opcode} has {needed}; put one WQE on each line"
    );
    Ok(explanation)
}

fn lone_cqe(bytes: &[u8]) -> Result<Explanation> {
    explain::cqe(&Cqe::read_from_bytes(bytes).map_err(|_| {
        let (size, given) = (size_of::<Cqe>(), bytes.len());
        anyhow!(
            "a CQE is {size} bytes, but the line has {given}; put one whole CQE on each line, or \
             paste a dump with its offsets"
        )
    })?)
}
