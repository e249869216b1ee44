//! What one entry says, and what is wrong with it.

use std::fmt::{Display, Write};

use anyhow::Result;
use serde_json::{Value, json};
use udma::cq::{Cqe, CqeError, Entry, Side, Status};
use udma::device::soft::Config;
use udma::sqe::{Block, Decoded, Depth, Position, Request};

use super::completion::CompletionJson;
use super::request::RequestJson;
use super::unused;

pub struct Explanation {
    headline: String,
    pub fields: Value,
    /// What is wrong with an entry that still decodes.
    warnings: Vec<String>,
}

/// Explains the WQE at the start of `blocks`.
pub fn wqe(blocks: &[Block]) -> Result<Explanation> {
    let decoded = Decoded::new(blocks)?;
    let (request, len) = (decoded.request(), blocks[0].wqe_blocks()?);
    let opcode = request.op.opcode();
    let size = match len {
        _ if !opcode.has_layout() => "header only (no published layout)".into(),
        1 => "1 block".into(),
        _ => format!("{len} blocks"),
    };
    let mut warnings = Vec::new();
    if opcode.has_layout() {
        warnings.extend(broken_rule(request)?);
        warnings.extend(unused::in_wqe(&blocks[..len], request));
    }
    let owner = u8::from(blocks[0].control().owner());
    Ok(Explanation {
        headline: format!("{opcode} ({:#04x}), {size}, owner {owner}", opcode as u8),
        fields: serde_json::to_value(RequestJson::from(request))?,
        warnings,
    })
}

/// Why the driver would not have posted this request, if it would not.
fn broken_rule(request: Request) -> Result<Option<String>> {
    let (opcode, len) = (request.op.opcode(), request.payload.len());
    let max = Config::LIMITS.max_bytes(opcode);
    Ok(match request.encode(Position::new(Depth::MIN, 0)?) {
        Err(error) => Some(error.to_string()),
        Ok(_) => (len > max).then(|| {
            format!("{opcode} moves {len} bytes, but no known device takes more than {max}")
        }),
    })
}

pub fn cqe(cqe: &Cqe) -> Result<Explanation> {
    match Entry::decode(cqe) {
        Ok(entry) => Ok(Explanation {
            headline: match entry.side {
                Side::FlushDone { .. } => "flush_done (the queue's flush has ended)".into(),
                _ => entry.status.to_string(),
            },
            fields: serde_json::to_value(CompletionJson::from(entry))?,
            warnings: Vec::from_iter(unused::in_cqe(cqe, &entry)),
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
                warnings: Vec::new(),
            })
        }
        Err(error) => Err(error.into()),
    }
}

impl Explanation {
    /// The headline, then a row for each key, each element of a list and each warning.
    pub fn breakdown(&self, line: impl Display) -> Result<String> {
        let mut text = format!("line {line}: {}", self.headline);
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
        for warning in &self.warnings {
            write!(text, "\n  {:<15} {warning}", "warning")?;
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
