//! The all-gather, over a launcher's key-value store or a caller's own collective.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pmi::Client;
use super::{ExchangeError, JobError};

/// A caller's all-gather, from its own record to those of all ranks.
pub(super) type Exchange = dyn FnMut(&[u8], &mut [u8]) -> Result<(), ExchangeError> + Send;

/// The first rank whose record is not as long as rank 0's, or else rank 0.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    rank: U64,
    len: U64,
    expected: U64,
}

/// Rank 0 collects the records and stores them as one table, after a [`Head`].
///
/// Requests cannot be pipelined, so round trips are the cost. A table packs many small records
/// into each value, where fetching them one by one would take `size` trips on every rank.
pub(super) fn through_launcher(
    client: &mut Client,
    rank: usize,
    size: usize,
    mine: &[u8],
) -> Result<Vec<u8>, JobError> {
    let round = client.barriers_passed();
    let record_key = |rank: usize| format!("udma-{round:x}-{rank:x}");
    let table_key = format!("udma-{round:x}-all");

    if rank != 0 {
        client.store(&record_key(rank), mine)?;
    }
    client.barrier()?;
    let table = if rank == 0 {
        let (mut records, mut odd) = (mine.to_vec(), None);
        for peer in 1..size {
            let record = client.load(&record_key(peer))?;
            odd = odd.or((record.len() != mine.len()).then_some((peer, record.len())));
            records.extend(record);
        }
        let (rank, len) = odd.unwrap_or((0, mine.len()));
        let [rank, len, expected] = [rank, len, mine.len()].map(|number| U64::new(number as u64));
        let table = [Head { rank, len, expected }.as_bytes(), &records].concat();
        client.store(&table_key, &table)?;
        client.barrier()?;
        table
    } else {
        client.barrier()?;
        client.load(&table_key)?
    };

    match Head::read_from_prefix(&table) {
        Ok((Head { rank, len, expected }, _)) if len != expected => Err(JobError::LengthMismatch {
            rank: rank.get() as usize,
            len: len.get(),
            expected: expected.get(),
        }),
        Ok((_, records)) if size.checked_mul(mine.len()) == Some(records.len()) => {
            Ok(records.to_vec())
        }
        _ => Err(client.corrupt(&table_key)),
    }
}

/// Lengths go first, because unequal ones make a collective like MPI's hang or overrun.
pub(super) fn through_caller(
    exchange: &mut Exchange,
    size: usize,
    mine: &[u8],
) -> Result<Vec<u8>, JobError> {
    let mut gather = |mine: &[u8]| {
        let (mut all, len) = (Vec::new(), mine.len());
        let total = size.saturating_mul(len);
        all.try_reserve_exact(total).map_err(|_| JobError::TooLarge { size, len })?;
        all.resize(total, 0);
        exchange(mine, &mut all).map_err(JobError::Exchange)?;
        Ok(all)
    };
    check_lengths(&gather(&(mine.len() as u64).to_le_bytes())?)?;
    if mine.is_empty() { Ok(Vec::new()) } else { gather(mine) }
}

fn check_lengths(lengths: &[u8]) -> Result<(), JobError> {
    let lengths = lengths.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let expected = lengths.clone().next().unwrap_or_default();
    match lengths.enumerate().find(|&(_, len)| len != expected) {
        Some((rank, len)) => Err(JobError::LengthMismatch { rank, len, expected }),
        None => Ok(()),
    }
}
