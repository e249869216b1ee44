//! Finding out, during a long wait, whether other ranks are still there.
//!
//! A rank's heap has a word that says whether it has left. Reading that word tells a rank that
//! works from one that has left, and fails for one that has died.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::heap::RESERVED;
use super::sym::Span;
use super::{Error, Result};
use crate::memory::{QueueAddress, RemoteSegment};
use crate::qp_table::Directory;
use crate::queue::{QueueConfig, QueuePair};
use crate::{Device, Error as DriverError};

/// Not 0 once the rank has begun to leave the job.
pub(super) const LEFT: Span = Span { segment: 0, offset: RESERVED - 64, len: 8 };

/// The most ranks that one probe reads. The next goes on where it stopped.
const PER_PROBE: usize = 64;
/// A rank that takes longer to answer is stopped or starved, which is not gone.
const TIMEOUT: Duration = Duration::from_millis(250);

/// Whose write a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    /// Any rank's. Any death ends the wait, and so does the last of the others leaving.
    Anyone,
    /// One rank's. Its death or its leaving ends the wait.
    Only(usize),
    /// The barrier's, in which ranks that leave still take part. Any death ends the wait.
    Everyone,
    /// The last barrier's, from one rank. Others may rightly be gone by now.
    Farewell(usize),
}

pub(super) struct Prober {
    state: Mutex<State>,
    process: u32,
}

struct State {
    pair: QueuePair,
    /// The heaps that have been read so far, by rank.
    heaps: HashMap<usize, RemoteSegment>,
    /// The ranks that are known to have left.
    left: HashSet<usize>,
    next: usize,
}

impl Prober {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let config = QueueConfig {
            send_depth: 64,
            receive_depth: 0,
            timeout: TIMEOUT,
            ..QueueConfig::default()
        };
        let (heaps, left) = Default::default();
        let state = State { pair: device.polled_queue_pair(&config)?, heaps, left, next: 0 };
        Ok(Self { state: state.into(), process: std::process::id() })
    }

    /// The queue pair by which peers connect to this rank.
    pub(super) fn address(&self) -> QueueAddress {
        self.state.lock().pair.address()
    }

    /// Whether this is a forked child's copy, which must leave the job alone.
    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }

    /// `has_siblings` says that other threads of this rank could still write what is awaited.
    pub(super) fn probe(
        &self,
        directory: &Directory,
        awaited: Awaited,
        has_siblings: bool,
    ) -> Result<()> {
        let (me, size) = (directory.me(), directory.endpoints().len());
        let state = &mut *self.state.lock();
        match awaited {
            Awaited::Only(pe) | Awaited::Farewell(pe) if pe == me => {}
            Awaited::Only(pe) | Awaited::Farewell(pe) => drop(state.read(directory, pe)?),
            Awaited::Anyone | Awaited::Everyone => {
                for _ in 0..PER_PROBE.min(size) {
                    state.next = (state.next + 1) % size;
                    if state.next != me && !state.read(directory, state.next)? {
                        break;
                    }
                }
            }
        }
        match awaited {
            Awaited::Only(pe) if state.left.contains(&pe) => {
                Err(Error::Deserted { who: format!("PE {pe} has") })
            }
            Awaited::Anyone if state.left.len() == size - 1 && size > 1 && !has_siblings => {
                Err(Error::Deserted { who: "all other ranks have".into() })
            }
            _ => Ok(()),
        }
    }
}

impl State {
    /// Reads whether `pe` has left. Returns whether it answered in time.
    fn read(&mut self, directory: &Directory, pe: usize) -> Result<bool> {
        let mut left = 0_u64;
        let outcome = self
            .heap(directory, pe)
            .and_then(|heap| self.pair.get(left.as_mut_bytes(), heap.at(LEFT.offset)));
        if outcome.is_err() {
            self.pair.recover()?;
        }
        self.left.extend((left != 0).then_some(pe));
        match outcome {
            Ok(()) => Ok(true),
            Err(DriverError::TimedOut { .. }) => Ok(false),
            Err(DriverError::Failed { .. } | DriverError::Unreachable { .. }) => {
                Err(Error::PeerGone { pe })
            }
            Err(error) => Err(error.into()),
        }
    }

    fn heap(&mut self, directory: &Directory, pe: usize) -> crate::Result<RemoteSegment> {
        if let Some(&heap) = self.heaps.get(&pe) {
            return Ok(heap);
        }
        let endpoint = &directory.endpoints()[pe];
        let heap = directory.device().connect(&endpoint.address)?.import(&endpoint.heap)?;
        Ok(*self.heaps.entry(pe).or_insert(heap))
    }
}
