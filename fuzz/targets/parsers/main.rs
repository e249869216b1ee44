//! Any bytes as a WQE, a CQE, a descriptor, a table image, a launcher's replies and a hex dump.
#![no_main]

mod dump;
mod entries;
mod image;
#[path = "../../../src/bin/udma/codec/paste.rs"]
mod paste;
mod pmi;
#[path = "../../../src/bin/udma/codec/row.rs"]
mod row;

use arbitrary::Arbitrary;
use udma::cq::{Cqe, Entry};
use udma::sqe::Block;

#[derive(Arbitrary, Debug)]
enum Input<'a> {
    Wqe(Vec<Block>),
    Cqe(Cqe),
    ValidCqe(Entry),
    Descriptor(&'a [u8]),
    Image(image::Input<'a>),
    Pmi(pmi::Input<'a>),
    Text(&'a str),
    Dump(dump::Input<'a>),
}

/// An error must print, and must not pass its input's control characters on to a terminal.
fn check_message(error: impl std::fmt::Display) {
    let message = format!("{error:#}");
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    match input {
        Input::Wqe(blocks) => entries::wqe(&blocks),
        Input::Cqe(cqe) => entries::cqe(&cqe),
        Input::ValidCqe(entry) => assert_eq!(Entry::decode(&entry.encode()), Ok(entry)),
        Input::Descriptor(bytes) => entries::descriptor(bytes),
        Input::Image(input) => image::check(&input),
        Input::Pmi(input) => pmi::check(&input),
        Input::Text(text) => _ = dump::read(text),
        Input::Dump(input) => dump::check(&input),
    }
});
