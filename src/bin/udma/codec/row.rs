//! One line of hex: bare bytes, or a row of a dump with its offset.

use anyhow::{Result, anyhow, bail, ensure};
use udma::sqe::BLOCK_BYTES;

pub const WORDS: &str = "the dump shows words, whose bytes are swapped; dump bytes, with `xxd`, \
                         `hexdump -C` or gdb's `x/64xb`";

/// What the rows of a dump show of the order of their bytes. A later variant overrules an earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// There is no reason to doubt that it is that of memory.
    None,
    /// The groups are as wide as the words of `xxd -e`.
    Doubt,
    Bytes,
    Words,
}

/// The number at the start of a row, and what follows it.
pub fn split_offset(text: &str) -> Option<(u64, &str)> {
    let text = strip_0x(text).unwrap_or(text);
    let rest = text.trim_start_matches(|c: char| c.is_ascii_hexdigit());
    let digits = Some(&text[..text.len() - rest.len()]).filter(|digits| digits.len() <= 16)?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

pub type Row = (Vec<u8>, Evidence);

/// The offset and bytes of a row of `xxd`, gdb, `hexdump -C` or `od`, if the line is one.
pub fn parse_row(text: &str) -> Result<Option<(u64, Row)>> {
    let Some((offset, rest)) = split_offset(text) else { return Ok(None) };
    let after_symbol = || Some(rest.strip_prefix(" <")?.split_once(">:")?.1);
    if let Some(columns) = rest.strip_prefix(':').or_else(after_symbol) {
        return Ok(Some((offset, parse_columns(columns.trim_start())?)));
    }
    // With no colon, only its width tells an offset from a byte, and a row from a whole entry.
    let hex = rest.split(['|', '>']).next().unwrap_or(rest);
    let is_plain_hexdump = text.len() - rest.len() == 7
        && hex.split_whitespace().next().is_some_and(|group| group.len() == 4);
    ensure!(!is_plain_hexdump, WORDS);
    let is_row = text.len() - rest.len() >= 6
        && (1..=BLOCK_BYTES / 2).contains(&hex.split_whitespace().count())
        && hex.split_whitespace().all(|group| group.len() == 2);
    is_row.then(|| Ok((offset, (parse_bytes(hex)?, Evidence::None)))).transpose()
}

/// What follows an offset's colon: gdb's `0x` bytes, or `xxd`'s groups and their text.
fn parse_columns(columns: &str) -> Result<Row> {
    if strip_0x(columns).is_some() {
        ensure!(columns.split_whitespace().all(|group| group.len() <= "0x00".len()), WORDS);
        return Ok((parse_bytes(columns)?, Evidence::None));
    }
    let (hex, text) = columns.split_once("  ").unwrap_or((columns, ""));
    let bytes = parse_bytes(hex)?;
    // `xxd -e` shows only in its text, which keeps the order of memory.
    let word = hex.split(' ').next().map_or(1, |group| group.len().div_ceil(2).max(1));
    let swapped: Vec<_> = bytes.chunks(word).flat_map(|word| word.iter().rev().copied()).collect();
    // Pairs are what plain `xxd` prints, and one long group with no such text is nobody's word.
    let may_be_words = word > 2 && word.is_power_of_two() && swapped != bytes;
    let order = match (spells(&bytes, text), spells(&swapped, text)) {
        (true, false) => Evidence::Bytes,
        (false, true) => Evidence::Words,
        (spelt, _) if may_be_words && (spelt || word <= 8 || word < bytes.len()) => Evidence::Doubt,
        _ => Evidence::None,
    };
    Ok((bytes, order))
}

/// Whether `text` is how `xxd` prints `bytes`.
fn spells(bytes: &[u8], text: &str) -> bool {
    let shown =
        bytes.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte.into() } else { '.' });
    shown.collect::<String>().trim().eq_ignore_ascii_case(text.trim())
}

/// Bytes in memory order. Spaces or commas may split them into groups, each with or without `0x`.
pub fn parse_bytes(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for group in text.split(|c: char| c.is_whitespace() || c == ',') {
        let digits = strip_0x(group).unwrap_or(group);
        // `hex` tests the length first, and names only one byte of a wider character.
        if let Some(stray) = digits.chars().find(|c| !c.is_ascii_hexdigit()) {
            bail!("{stray:?} is not a hex digit; give only the bytes, in hex");
        }
        bytes.extend(hex::decode(digits).map_err(|_| {
            anyhow!("an odd number of hex digits ({}); write two for each byte", digits.len())
        })?);
    }
    Ok(bytes)
}

pub fn strip_0x(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}
