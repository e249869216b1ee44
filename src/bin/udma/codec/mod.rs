//! `udma encode` and `udma decode`: the library's formats as lines of JSON and hex.

mod completion;
pub mod decode;
pub mod encode;
mod explain;
mod lines;
mod paste;
mod request;
mod unused;
mod values;
