//! A rank joins a job and gathers, while its launcher says anything and then hangs up.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use arbitrary::Arbitrary;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use udma::job::{Job, JobError};

use crate::check_message;

const HANDSHAKE: &str =
    "cmd=response_to_init rc=0\ncmd=maxes keylen_max=64 vallen_max=64\ncmd=my_kvsname kvsname=k\n";
const OPENINGS: [&str; 8] = [
    "cmd=put_result",
    "cmd=barrier_out",
    "cmd=get_result value=",
    "cmd=finalize_ack",
    "cmd=response_to_init",
    "cmd=maxes keylen_max=64 vallen_max=",
    "cmd=my_kvsname kvsname=",
    "",
];
/// Nobody reads the requests, so there must be too few to fill the socket.
const MAX_REPLIES: usize = 48;
const MAX_BYTES: usize = 16 * 1024;

#[derive(Arbitrary, Debug)]
pub struct Input<'a> {
    is_greeted: bool,
    is_root: bool,
    record_len: u8,
    replies: Vec<Reply<'a>>,
}

#[derive(Arbitrary, Debug)]
enum Reply<'a> {
    Bare(u8),
    Extended(u8, &'a [u8]),
    /// A well-formed value, which holds anything.
    Value(&'a [u8]),
}

impl Reply<'_> {
    fn line(&self) -> Vec<u8> {
        let line = |opening: u8, rest| {
            [OPENINGS[usize::from(opening) % OPENINGS.len()].as_bytes(), rest, b"\n"].concat()
        };
        match *self {
            Self::Bare(opening) => line(opening, &[]),
            Self::Extended(opening, rest) => line(opening, rest),
            Self::Value(bytes) => {
                let text = BASE64.encode(bytes);
                format!("cmd=get_result value={}:{text}\n", text.len()).into()
            }
        }
    }
}

pub fn check(input: &Input) {
    let mut said = Vec::from(if input.is_greeted { HANDSHAKE } else { "" });
    said.extend(input.replies.iter().flat_map(Reply::line).take(MAX_BYTES));
    let lines: Vec<_> = said.split_inclusive(|&byte| byte == b'\n').take(MAX_REPLIES).collect();
    let (rank, mut launcher) = UnixStream::pair().unwrap();
    launcher.write_all(&lines.concat()).unwrap();
    launcher.shutdown(Shutdown::Write).unwrap();

    let mut job = match Job::with_pmi_socket(rank.into(), usize::from(!input.is_root), 2) {
        Ok(job) => job,
        Err(error) => return check_message(error),
    };
    let record = vec![7; input.record_len.into()];
    match job.all_gather(&record) {
        Ok(all) => assert_eq!(all.len(), 2 * record.len()),
        Err(error @ JobError::LengthMismatch { .. }) => check_message(error),
        Err(error) => {
            check_message(error);
            assert!(matches!(job.all_gather(&record), Err(JobError::Broken)));
        }
    }
}
