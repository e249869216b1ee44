//! The rows that `benches/peers/run` collects. They are printed only with `--json`.

use serde_json::json;

/// What a contender is to the comparison.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "not every benchmark has each")]
pub enum Role {
    Ours,
    Peer,
    Limit,
}

/// Contenders are compared where these are equal.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub op: &'a str,
    /// Its bytes, or 0 if that says nothing.
    pub size: usize,
    /// Whether operations overlap.
    pub is_stream: bool,
}

impl Row<'_> {
    pub fn record(self, role: Role, who: &str, ns: f64) {
        if std::env::args().any(|argument| argument == "--json") {
            let role = ["ours", "peer", "limit"][role as usize];
            let figure = if self.is_stream { "stream_ns" } else { "latency_ns" };
            let Self { op, size, .. } = self;
            println!("{}", json!({ "role": role, "who": who, "op": op, "size": size, figure: ns }));
        }
    }
}
