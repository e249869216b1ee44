//! `udma decode`: an entry in hex becomes JSON, or the same fields laid out for reading.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use udma::cq::{Cqe, CqeError, Entry, Side, Status};
use udma::sqe::{BLOCK_BYTES, Block, Decoded, MAX_BLOCKS};
use zerocopy::{FromBytes, IntoBytes};

use super::completion::CompletionJson;
use super::lines::Input;
use super::request::RequestJson;
use super::values::parse_bytes;

#[derive(clap::Args)]
pub struct Args {
    /// What each line holds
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

/// What an entry says.
struct Explanation {
    headline: String,
    fields: Value,
}

pub fn run(Args { kind, json, input }: Args) -> Result<ExitCode> {
    input.convert_lines(|number, text| {
        let bytes = parse_bytes(text)?;
        let explanation = match kind {
            Kind::Wqe => explain_wqe(&bytes)?,
            Kind::Cqe => explain_cqe(&bytes)?,
        };
        if json { Ok(explanation.fields.to_string()) } else { explanation.breakdown(number) }
    })
}

fn explain_wqe(bytes: &[u8]) -> Result<Explanation> {
    let given = bytes.len() / BLOCK_BYTES;
    ensure!(
        bytes.len().is_multiple_of(BLOCK_BYTES) && (1..=MAX_BLOCKS).contains(&given),
        "a WQE is 1 to {MAX_BLOCKS} blocks of {BLOCK_BYTES} bytes, but the line has {} bytes; \
         put one whole WQE on each line",
        bytes.len()
    );
    let mut blocks = vec![Block::default(); given];
    blocks.as_mut_bytes().copy_from_slice(bytes);

    let decoded = Decoded::new(&blocks)?;
    let (opcode, needed) = (blocks[0].opcode()?, blocks[0].wqe_blocks()?);
    // With no published layout there is no known length to hold the line to.
    ensure!(
        given == needed || !opcode.has_layout(),
        "the line has {given} blocks, but this {opcode} has {needed}; put one WQE on each line"
    );
    let size = match given {
        _ if !opcode.has_layout() => "header only (no published layout)".into(),
        1 => "1 block".into(),
        _ => format!("{given} blocks"),
    };
    let owner = u8::from(blocks[0].control().owner());
    Ok(Explanation {
        headline: format!("{opcode} ({:#04x}), {size}, owner {owner}", opcode as u8),
        fields: serde_json::to_value(RequestJson::from(decoded.request()))?,
    })
}

fn explain_cqe(bytes: &[u8]) -> Result<Explanation> {
    let cqe = Cqe::read_from_bytes(bytes).map_err(|_| {
        let (size, given) = (size_of::<Cqe>(), bytes.len());
        anyhow!("a CQE is {size} bytes, but the line has {given}; put one whole CQE on each line")
    })?;
    match Entry::decode(&cqe) {
        Ok(entry) => Ok(Explanation {
            headline: match entry.side {
                Side::FlushDone { .. } => "flush_done (the queue's flush has ended)".into(),
                _ => entry.status.to_string(),
            },
            fields: serde_json::to_value(CompletionJson::from(entry))?,
        }),
        // A poll reports this as the entry's outcome, so it is a result and not a bad line.
        Err(error @ CqeError::InvalidStatus { code, subcode }) => {
            let status = Status::from(error);
            Ok(Explanation {
                headline: status.to_string(),
                fields: json!({
                    "error": status.name(),
                    "status_code": code,
                    "substatus_code": subcode,
                }),
            })
        }
        Err(error) => Err(error.into()),
    }
}

impl Explanation {
    /// The headline, then a row for each key and for each element of a list.
    fn breakdown(&self, number: u64) -> Result<String> {
        let mut text = format!("line {number}: {}", self.headline);
        let mut row = |label: &str, value| write!(text, "\n  {label:<15} {}", plain(value));
        for (key, value) in self.fields.as_object().into_iter().flatten() {
            match value {
                Value::Array(items) if !items.is_empty() => {
                    for (index, item) in items.iter().enumerate() {
                        row(&format!("{key}[{index}]"), item)?;
                    }
                }
                _ => row(key, value)?,
            }
        }
        Ok(text)
    }
}

/// A value without JSON's punctuation.
fn plain(value: &Value) -> String {
    match value {
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(key, value)| format!("{key}={}", plain(value)));
            pairs.collect::<Vec<_>>().join(" ")
        }
        // No token, no bytes or no SGEs.
        Value::Null | Value::String(_) | Value::Array(_) => "none".into(),
    }
}
