//! The layout of `pSync`, and of a team's longer form of it, in words.

use crate::constants::SHMEM_SYNC_SIZE;

/// Where `pSync` counts each round's offers and releases, and its one word for data.
pub const OFFERS: usize = 0;
pub const RELEASES: usize = 32;
pub const TALLY: usize = 63;
/// Where a team counts the sets of mailboxes that it has used.
pub const TURN: usize = 31;
/// The mailboxes come last. Each is a cache line: data, then a flag.
pub const MAIL: usize = 64;
pub const MAILBOX_WORDS: usize = 8;
pub const MAIL_ROUNDS: usize = 12;
pub const MAIL_WORDS: usize = MAIL_ROUNDS * MAILBOX_WORDS;
const _: () = assert!(SHMEM_SYNC_SIZE == MAIL + MAIL_WORDS);

/// A program must synchronize before it uses a `pSync` again, but not a team. So a team has several
/// sets of mailboxes, and synchronizes when it has used them all.
pub const TEAM_TURNS: usize = 8;
pub const TEAM_WORDS: usize = MAIL + TEAM_TURNS * MAIL_WORDS;
