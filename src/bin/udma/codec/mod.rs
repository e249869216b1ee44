//! `udma encode` and `udma decode`: the library's formats as lines of JSON and hex.

mod completion;
pub mod decode;
pub mod encode;
mod explain;
mod lines;
mod paste;
mod request;
mod row;
mod unused;
mod values;

pub use lines::Input;
