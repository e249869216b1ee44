//! The errors of the driver.

use std::hint::black_box;
use std::time::Duration;
use std::{fmt, io};

use thiserror::Error;

use crate::cq::Status;
use crate::hint::rare;
use crate::sqe::{Counter, Eid, Id, Opcode, RequestError, Summary};

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a driver call failed. Unless its message says otherwise, the queue is as it was.
#[derive(Debug, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant and fields")]
pub enum Error {
    /// An ordinary result under load, and a cheap one.
    #[error(
        "the queue is full: {needed} of its {depth} entries needed, {free} free; poll, then post again"
    )]
    QueueFull { needed: u32, free: u32, depth: u32 },

    #[error(transparent)]
    Request(#[from] RequestError),

    #[error(
        "{len} bytes at offset {offset} lie outside a {what} of {size} bytes; shorten or move the range"
    )]
    OutOfRange { what: &'static str, offset: u64, len: u64, size: u64 },

    #[error("one request names two peers, {first} and {second}; post one request to each")]
    TwoPeers { first: Eid, second: Eid },

    #[error("{what} is {value}, outside {min} to {max}; choose a value in that range")]
    BadSetting { what: &'static str, value: u64, min: u64, max: u64 },

    #[error("queue {queue} has stopped after an error or a flush; call `recover` to use it again")]
    QueueStopped { queue: Id },

    #[error("the device has suspended queue {queue}; poll for its flushed requests, and `recover`")]
    Suspended { queue: Id },

    #[error("the device has failed: {problem}; see the kernel's log, and open the device again")]
    DeviceFailed { problem: &'static str },

    #[error(
        "the {ring} has {free} of {depth} entries left but this queue needs {needed}; make the group deeper or the queue shallower"
    )]
    GroupFull { ring: &'static str, needed: u32, free: u32, depth: u32 },

    #[error("queue {queue} is not in this group; use an id that `add` returned")]
    NoSuchQueue { queue: Id },

    #[error("queue {queue} has a receive depth of 0; create it with at least 64 to receive")]
    NoReceiveRing { queue: Id },

    #[error(
        "queue {queue} is attached from an image, so it cannot be flushed or restarted here; leave that to its maker"
    )]
    Attached { queue: Id },

    #[error(
        "queue {queue} was attached without a device, so it has no registered memory for this call; name the device, or use `post`"
    )]
    NoRegisteredMemory { queue: Id },

    #[error("{opcode} failed with {status}{}", aside("it was", incident.as_deref()))]
    Failed { opcode: Opcode, status: Status, incident: Option<Box<Incident>> },

    #[error("gave up waiting for {what} after {after:?}; check the peer, or allow more time{}", aside("the oldest unfinished request is", oldest.as_deref()))]
    TimedOut { what: &'static str, after: Duration, oldest: Option<Box<Incident>> },

    /// The CQE has been consumed, and polling can go on.
    #[error(
        "the device completed entry {entry_idx} of queue {queue}, which is not outstanding; suspect the device"
    )]
    StrayCompletion { queue: Id, entry_idx: u16 },

    #[error("not a usable {what}: {problem}")]
    BadDescriptor { what: &'static str, problem: String },

    #[error(
        "cannot reach {eid}: {cause}; check that the peer is running, on a device of the same kind"
    )]
    Unreachable { eid: Eid, cause: io::Error },

    #[error("cannot open the device {name:?}: {problem}")]
    BadDevice { name: String, problem: String },

    #[error(
        "this was made before a `fork`, and belongs to the parent process; open a device of the child's own"
    )]
    Forked,

    #[error("cannot {action}: {cause}{}", cure(cause))]
    System { action: &'static str, cause: io::Error },
}

/// A request that has failed or not ended, as read back from its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incident {
    /// The local queue.
    pub queue: Id,
    /// The index of its first block, which is as far as the queue had come.
    pub index: Counter,
    /// The queue's producer index at the time.
    pub pi: Counter,
    /// What it asked, and of which peer.
    pub request: Summary,
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, index, pi, request } = self;
        write!(f, "a {request}, at block {index} of queue {queue} (pi {pi})")
    }
}

/// The end of a message that names a request, if one is known.
pub(crate) fn aside(lead: &str, incident: Option<&Incident>) -> String {
    incident.map_or_else(String::new, |incident| format!("; {lead} {incident}"))
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(nix::libc::EMFILE) => "; raise the limit on open files (`ulimit -n`)",
        Some(nix::libc::ENOMEM) => "; ask for less memory, or raise the limit on it (`ulimit -v`)",
        Some(nix::libc::EFBIG) => "; raise the limit on the size of files (`ulimit -f`)",
        _ => "",
    }
}

impl Error {
    /// A time-out with no request to blame.
    pub(crate) fn timed_out(what: &'static str, after: Duration) -> Self {
        Self::TimedOut { what, after, oldest: None }
    }

    /// Checks a setting against its bounds.
    pub(crate) fn check_setting(what: &'static str, value: u64, min: u64, max: u64) -> Result<()> {
        match (min..=max).contains(&value) {
            true => Ok(()),
            false => Err(Self::BadSetting { what, value, min, max }),
        }
    }

    /// Checks that `len` bytes at `offset` lie within the `size` bytes of a `what`.
    #[inline(always)]
    pub(crate) fn check_range(what: &'static str, offset: u64, len: u64, size: u64) -> Result<()> {
        // Two exits that the compiler cannot merge stay two branches, which beats combining flags.
        let Some(last) = size.checked_sub(len) else {
            rare();
            return Err(Self::OutOfRange { what: black_box(what), offset, len, size });
        };
        if offset > last {
            rare();
            return Err(Self::OutOfRange { what, offset, len, size });
        }
        Ok(())
    }
}

/// Names the action that a failed system call was part of.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::System { action, cause: cause.into() })
    }
}

/// An error that hands back what the failed call had taken. `?` turns it into a plain [`Error`].
///
/// [`Error`]: enum@Error
#[derive(Error)]
#[error("{error}")]
pub struct Rejected<T, E = Error> {
    /// Why the call failed.
    pub error: E,
    /// What it had taken, untouched.
    pub returned: T,
}

impl<T, E: fmt::Debug> fmt::Debug for Rejected<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rejected").field(&self.error).finish()
    }
}

impl<T> From<Rejected<T>> for Error {
    #[inline]
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}
