//! The parser of one line, for requests and replies alike.

use std::str::FromStr;

use crate::job::ProtocolError;

/// A line of text that starts with `cmd=NAME`. Its other fields come in any order.
#[derive(Debug)]
pub(in crate::job) struct Message(String);

impl Message {
    pub fn parse(line: &[u8]) -> Result<Self, ProtocolError> {
        let line = line.trim_ascii();
        let message = str::from_utf8(line).map(|text| Self(text.to_owned()));
        message
            .ok()
            .filter(|message| !message.command().is_empty())
            .ok_or_else(|| ProtocolError::Malformed { line: String::from_utf8_lossy(line).into() })
    }

    pub fn command(&self) -> &str {
        self.0.split(' ').next().and_then(|word| word.strip_prefix("cmd=")).unwrap_or_default()
    }

    /// The whole line, for an error to quote.
    pub fn line(&self) -> String {
        self.0.clone()
    }

    /// The value of `key`. It may hold spaces, and ends before the next word that has a `=`.
    pub fn text(&self, key: &str) -> Option<&str> {
        let (_, rest) = self.0.split_once(&format!(" {key}="))?;
        let mut words = rest.split_inclusive(' ');
        let first = words.next().map_or(0, str::len);
        let more: usize = words.take_while(|word| !word.contains('=')).map(str::len).sum();
        Some(rest[..first + more].trim_end())
    }

    /// The value of a field that must be present.
    pub fn field<T: FromStr>(&self, field: &'static str) -> Result<T, ProtocolError> {
        let value = self.text(field).and_then(|text| text.parse().ok());
        value.ok_or_else(|| ProtocolError::BadField { line: self.line(), field })
    }

    /// Checks that this is the reply `expected`, and that it reports no failure.
    pub fn into_reply(self, expected: &'static str) -> Result<Self, ProtocolError> {
        if self.command() != expected {
            return Err(ProtocolError::Unexpected { line: self.0, expected });
        }
        if self.text("rc").is_some_and(|code| code != "0") {
            return Err(ProtocolError::Refused { line: self.0 });
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(line: &str) -> Message {
        Message::parse(line.as_bytes()).unwrap()
    }

    #[test]
    fn fields_are_found_by_whole_key_in_any_order() {
        let message = parse("cmd=put  my_key=no value=a=b key=k empty=\r\n");
        assert_eq!(message.command(), "put");
        assert_eq!(message.text("key"), Some("k"));
        assert_eq!(message.text("value"), Some("a=b"));
        assert_eq!(message.text("empty"), Some(""));
        assert_eq!(message.text("kvsname"), None);
    }

    #[test]
    fn a_value_keeps_its_spaces() {
        let message = parse("cmd=abort message=out of  memory exitcode=3\n");
        assert_eq!(message.text("message"), Some("out of  memory"));
        assert_eq!(message.field::<i32>("exitcode").unwrap(), 3);
    }

    #[test]
    fn a_line_without_a_command_is_malformed() {
        for line in [&b"\n"[..], b"cmd=\n", b"cmd= rc=0\n", b"rc=0 cmd=x\n", b"cmd=x v=\xff\n"] {
            assert!(
                matches!(Message::parse(line), Err(ProtocolError::Malformed { .. })),
                "{line:?}"
            );
        }
    }

    #[test]
    fn a_missing_or_unreadable_field_is_named() {
        for line in ["cmd=set", "cmd=set size=", "cmd=set size=-1", "cmd=set size=1 2"] {
            let error = parse(line).field::<usize>("size").unwrap_err();
            assert_eq!(error.to_string(), format!("{line:?} has no valid `size`"));
        }
    }

    #[test]
    fn a_reply_succeeds_with_code_zero_or_none() {
        let reply = |line| parse(line).into_reply("barrier_out");
        assert!(reply("cmd=barrier_out").is_ok());
        assert!(reply("cmd=barrier_out rc=0").is_ok());
        assert!(matches!(reply("cmd=barrier_out rc=-1"), Err(ProtocolError::Refused { .. })));
        assert!(matches!(reply("cmd=barrier rc=0"), Err(ProtocolError::Unexpected { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn written_fields_read_back(
            fields in prop::collection::btree_map("[a-z_]{1,4}", "[!-~é]{0,12}", 0..6),
        ) {
            let words: Vec<_> = fields.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let message = parse(&format!("cmd=x {}\n", words.join(" ")));
            for (key, value) in &fields {
                prop_assert_eq!(message.text(key), Some(value.as_str()));
            }
        }
    }
}
