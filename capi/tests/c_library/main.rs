//! The library as C programs see it.

mod hcomm;
mod header;
mod installed;
mod programs;
mod support;
