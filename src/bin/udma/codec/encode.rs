//! `udma encode`: a request and its place in a ring become the bytes of a WQE.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::error::Category;
use serde_json::json;
use udma::sqe::Position;

use super::lines::{Filter, Input, Report};
use super::request::RequestJson;

/// Other keys are ignored, so that a line can carry a name or the expected result.
#[derive(Deserialize)]
#[serde(expecting = "an object with the keys `ring` and `request`")]
struct Line {
    ring: Ring,
    request: RequestJson,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Ring {
    depth: u32,
    pi: u32,
}

struct Encoder;

impl Filter for Encoder {
    fn line(&mut self, number: u64, text: &str, report: &mut Report) -> io::Result<()> {
        report.print(number, encode(text))
    }
}

pub fn run(input: Input) -> Result<ExitCode> {
    input.run(Encoder)
}

fn encode(text: &str) -> Result<String> {
    let Line { ring, request } = parse(text)?;
    let wqe = request.encode(Position::new(ring.depth, ring.pi)?)?;
    let result = json!({
        "bytes": hex::encode(wqe.as_bytes()),
        "blocks": wqe.blocks().len(),
        "doorbell": wqe.doorbell().0,
    });
    Ok(result.to_string())
}

fn parse(text: &str) -> Result<Line> {
    let mut json = serde_json::Deserializer::from_str(text);
    let line = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| explain(&error, error.inner().classify()))?;
    json.end().map_err(|error| explain(&error, error.classify()))?;
    Ok(line)
}

fn explain(error: &impl ToString, category: Category) -> anyhow::Error {
    // The parser sees one line at a time, so its own line number would mislead.
    let cause = error.to_string().replace(" at line 1 column", " at column");
    match category {
        Category::Data => anyhow!(cause),
        _ => anyhow!("not JSON: {cause}; put one whole JSON object on each line"),
    }
}
