//! Pasted hex: any text, and dumps that must give back their bytes.

use arbitrary::Arbitrary;

use crate::check_message;
use crate::paste::{Piece, Reader};

const MAX_BYTES: usize = 1 << 16;

#[derive(Arbitrary, Debug)]
pub struct Input<'a> {
    is_xxd: bool,
    start: u32,
    /// Each row, and how often it comes again.
    rows: Vec<([u8; 16], u8)>,
    /// Text to put in place of some lines.
    edits: Vec<(u8, &'a str)>,
}

pub fn read(text: &str) -> Vec<Piece> {
    let mut reader = Reader::new(MAX_BYTES);
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let mut pieces: Vec<_> = lines.flat_map(|(number, line)| reader.line(number, line)).collect();
    pieces.extend(reader.end());
    for (_, piece) in &pieces {
        match piece {
            Piece::Entry(bytes) => assert!(2 * bytes.len() <= text.len()),
            Piece::Dump { bytes, .. } => assert!((1..=MAX_BYTES).contains(&bytes.len())),
            Piece::Fault(error) => check_message(error),
        }
    }
    pieces.into_iter().map(|(_, piece)| piece).collect()
}

fn row(is_xxd: bool, offset: usize, bytes: &[u8]) -> String {
    let groups =
        |bytes: &[u8], len| bytes.chunks(len).map(hex::encode).collect::<Vec<_>>().join(" ");
    let shown = |&byte: &u8| if (32..127).contains(&byte) { char::from(byte) } else { '.' };
    let text: String = bytes.iter().map(shown).collect();
    if is_xxd {
        format!("{offset:08x}: {}  {text}", groups(bytes, 2))
    } else {
        format!("{offset:08x}  {}  {}  |{text}|", groups(&bytes[..8], 1), groups(&bytes[8..], 1))
    }
}

pub fn check(input: &Input) {
    let (mut lines, mut memory) = (Vec::new(), Vec::new());
    for (bytes, repeats) in input.rows.iter().take(MAX_BYTES / (16 * 256)) {
        lines.push(row(input.is_xxd, input.start as usize + memory.len(), bytes));
        lines.extend((*repeats != 0).then(|| "*".into()));
        memory.extend(bytes.repeat(1 + usize::from(*repeats)));
    }
    lines.push(format!("{:08x}", input.start as usize + memory.len()));
    for &(at, text) in &input.edits {
        let at = usize::from(at) % lines.len();
        lines[at] = text.into();
    }
    let pieces = read(&lines.join("\r\n"));
    if input.edits.is_empty() && !memory.is_empty() {
        let [Piece::Dump { start, bytes }] = &pieces[..] else { panic!("{pieces:?}") };
        assert_eq!((*start, bytes), (input.start.into(), &memory));
    }
}
