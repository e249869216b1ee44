//! The `udma` command.

fn main() {}
