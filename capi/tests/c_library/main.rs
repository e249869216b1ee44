//! The library as C programs see it.

mod header;
mod programs;
mod support;
