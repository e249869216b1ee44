//! The stable codes, and the message of each thread's last failure.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;

use udma::Status;
use udma::job::JobError;
use udma::qp_table::TableError;
use udma::sqe::RequestError;
use udma_result::{
    UDMA_ERR_DEVICE, UDMA_ERR_FAILED, UDMA_ERR_INTERNAL, UDMA_ERR_INVALID, UDMA_ERR_JOB,
    UDMA_ERR_MISMATCH, UDMA_ERR_NO_MEMORY, UDMA_ERR_NULL, UDMA_ERR_PEER, UDMA_ERR_QUEUE_FULL,
    UDMA_ERR_RANGE, UDMA_ERR_STOPPED, UDMA_ERR_SYSTEM, UDMA_ERR_TIMEOUT, UDMA_ERR_UNSUPPORTED,
};

/// How a call ended. The numbers never change, though later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum udma_result {
    /// It succeeded.
    UDMA_OK = 0,
    /// A pointer is null.
    UDMA_ERR_NULL = 1,
    /// A value, or a combination of them, is not allowed.
    UDMA_ERR_INVALID = 2,
    /// A range lies outside its memory, or a PE, relay or queue pair outside the job.
    UDMA_ERR_RANGE = 3,
    /// The device, or this build's kind of table, cannot do that.
    UDMA_ERR_UNSUPPORTED = 4,
    /// The ring has no room: poll, then post again. This is ordinary under load, and cheap.
    UDMA_ERR_QUEUE_FULL = 5,
    /// The queue has stopped, and takes requests again once it is recovered.
    UDMA_ERR_STOPPED = 6,
    /// The device could not carry out an operation.
    UDMA_ERR_FAILED = 7,
    /// The time-out passed.
    UDMA_ERR_TIMEOUT = 8,
    /// A peer is gone, is out of reach or has failed.
    UDMA_ERR_PEER = 9,
    /// The ranks disagree on a setting or a collective call.
    UDMA_ERR_MISMATCH = 10,
    /// The symmetric heap or the process has no room.
    UDMA_ERR_NO_MEMORY = 11,
    /// The device cannot be opened, or has broken its protocol.
    UDMA_ERR_DEVICE = 12,
    /// The launcher or the caller's all-gather failed.
    UDMA_ERR_JOB = 13,
    /// A system call failed.
    UDMA_ERR_SYSTEM = 14,
    /// A bug in this library. Use the call's handles only to end them.
    UDMA_ERR_INTERNAL = 15,
}

/// cbindgen:ignore
const MESSAGE_BYTES: usize = 1024;

thread_local! {
    /// A plain array has no destructor, so it still works in an `atexit` handler.
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
    /// The numbers of a full queue, if that is the last failure. It is put in words only on request.
    static FULL: Cell<Option<[u32; 3]>> = const { Cell::new(None) };
}

/// Why this thread's last failed call failed, or "" if none has. The text is the thread's own, and
/// lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn udma_last_error() -> *const c_char {
    if let Some([needed, free, depth]) = FULL.get() {
        Failed::new(UDMA_ERR_QUEUE_FULL, udma::Error::QueueFull { needed, free, depth });
    }
    MESSAGE.with(|message| message.as_ptr().cast())
}

/// The result of the body of a call.
pub type Result<T = (), E = Failed> = std::result::Result<T, E>;

/// A failure whose message has been recorded. It is only a code, so a call's usual path carries no
/// error value.
#[derive(Clone, Copy, Debug)]
pub struct Failed(udma_result);

impl Failed {
    /// Records `message` for [`udma_last_error`]. One that is too long ends in "...".
    #[cold]
    pub fn new(code: udma_result, message: impl Display) -> Self {
        let mut bytes = [0; MESSAGE_BYTES];
        let (mut room, end) = bytes.split_at_mut(MESSAGE_BYTES - b"...\0".len());
        if write!(room, "{message}").is_err() {
            end.copy_from_slice(b"...\0");
        }
        MESSAGE.set(bytes);
        FULL.set(None);
        Self(code)
    }

    /// The argument `name` is null.
    #[cold]
    pub fn null(name: &str) -> Self {
        Self::new(UDMA_ERR_NULL, format_args!("`{name}` is null; pass a valid pointer"))
    }

    /// An argument has a value that is not allowed.
    #[cold]
    pub fn invalid(message: impl Display) -> Self {
        Self::new(UDMA_ERR_INVALID, message)
    }

    #[cold]
    #[expect(clippy::needless_pass_by_value, reason = "it is dropped here, off the usual path")]
    pub(crate) fn panicked(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("a panic");
        Self::new(UDMA_ERR_INTERNAL, format_args!("a bug in libudma: {text}; please report it"))
    }

    /// The outcome of a call that has returned `code`, and so has recorded any message.
    #[inline(always)]
    pub(crate) fn unless_ok(code: udma_result) -> Result {
        if code == udma_result::UDMA_OK { Ok(()) } else { Err(Self(code)) }
    }

    /// What the call returns.
    #[inline(always)]
    pub fn code(self) -> udma_result {
        self.0
    }
}

impl From<udma::Error> for Failed {
    #[cold]
    fn from(error: udma::Error) -> Self {
        if let udma::Error::QueueFull { needed, free, depth } = error {
            FULL.set(Some([needed, free, depth]));
            return Self(UDMA_ERR_QUEUE_FULL);
        }
        Self::new(driver_code(&error), error)
    }
}

macro_rules! failures {
    ($($error:ty: $code:ident),*) => {$(
        impl From<$error> for Failed {
            #[cold]
            fn from(error: $error) -> Self {
                Self::new($code(&error), error)
            }
        }
    )*};
}
failures!(
    udma::rma::Error: rma_code,
    udma::hcomm::Error: hcomm_code,
    JobError: job_code,
    RequestError: request_code,
    TableError: table_code
);

fn driver_code(error: &udma::Error) -> udma_result {
    use udma::Error;
    match error {
        Error::QueueFull { .. } => UDMA_ERR_QUEUE_FULL,
        Error::Request(error) => request_code(error),
        Error::OutOfRange { .. } => UDMA_ERR_RANGE,
        Error::Attached { .. } | Error::NoRegisteredMemory { .. } => UDMA_ERR_UNSUPPORTED,
        Error::QueueStopped { .. } | Error::Suspended { .. } => UDMA_ERR_STOPPED,
        Error::Failed { status, .. } => status_code(*status),
        Error::TimedOut { .. } => UDMA_ERR_TIMEOUT,
        Error::Unreachable { .. } => UDMA_ERR_PEER,
        Error::BadDevice { .. } | Error::DeviceFailed { .. } | Error::StrayCompletion { .. } => {
            UDMA_ERR_DEVICE
        }
        Error::System { cause, .. } if cause.kind() == std::io::ErrorKind::OutOfMemory => {
            UDMA_ERR_NO_MEMORY
        }
        Error::System { .. } => UDMA_ERR_SYSTEM,
        _ => UDMA_ERR_INVALID,
    }
}

pub(crate) fn status_code(status: Status) -> udma_result {
    if status == Status::AckTimeout { UDMA_ERR_PEER } else { UDMA_ERR_FAILED }
}

fn request_code(error: &RequestError) -> udma_result {
    match error {
        RequestError::Unsupported { .. } => UDMA_ERR_UNSUPPORTED,
        _ => UDMA_ERR_INVALID,
    }
}

fn table_code(error: &TableError) -> udma_result {
    match error {
        TableError::OutOfRange { .. } => UDMA_ERR_RANGE,
        TableError::NoRelays { .. } => UDMA_ERR_UNSUPPORTED,
        TableError::InheritedFailure { status, .. } => status_code(*status),
        TableError::Driver(error) | TableError::Queue { cause: error, .. } => driver_code(error),
        _ => UDMA_ERR_INVALID,
    }
}

fn job_code(error: &JobError) -> udma_result {
    match error {
        JobError::BadRank { .. } => UDMA_ERR_RANGE,
        JobError::LengthMismatch { .. } => UDMA_ERR_MISMATCH,
        JobError::TooLarge { .. } => UDMA_ERR_NO_MEMORY,
        _ => UDMA_ERR_JOB,
    }
}

fn rma_code(error: &udma::rma::Error) -> udma_result {
    use udma::rma::Error;
    match error {
        Error::Failed(failure) => status_code(failure.status),
        Error::Stalled { .. } => UDMA_ERR_TIMEOUT,
        Error::OutOfRange { .. } => UDMA_ERR_RANGE,
        Error::HeapFull { .. } => UDMA_ERR_NO_MEMORY,
        Error::Mismatch { .. } | Error::Diverged | Error::OutOfStep => UDMA_ERR_MISMATCH,
        Error::OutOfReach { .. }
        | Error::SetupFailed { .. }
        | Error::FailedElsewhere
        | Error::PeerGone { .. }
        | Error::Deserted { .. } => UDMA_ERR_PEER,
        Error::Table(error) => table_code(error),
        Error::Job(error) => job_code(error),
        Error::Driver(error) => driver_code(error),
        _ => UDMA_ERR_INVALID,
    }
}

fn hcomm_code(error: &udma::hcomm::Error) -> udma_result {
    use udma::hcomm::Error;
    match error {
        Error::NotSymmetric { .. } => UDMA_ERR_RANGE,
        Error::CannotReduce { .. } => UDMA_ERR_UNSUPPORTED,
        Error::Cancelled => UDMA_ERR_STOPPED,
        // HCOMM takes a name that finds nothing for a null pointer.
        Error::NoSuchCommunicator { .. } => UDMA_ERR_NULL,
        Error::Rma(error) => rma_code(error),
        _ => UDMA_ERR_INVALID,
    }
}
