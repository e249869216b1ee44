//! The library as C programs see it.

mod header;
mod installed;
mod programs;
mod support;
