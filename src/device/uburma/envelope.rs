//! The one encoder of commands: a header, and a numbered attribute that points at each value.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::libc;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::Revision;
use super::host::Descriptor;
use crate::error::{Error, Result};

/// The request on a device's descriptor.
pub(super) const DEVICE: u32 = 0xC010_5501;
/// The request on an event descriptor.
pub(super) const EVENT: u32 = 0xC010_4500;

const FIRST_OUTPUT: u8 = 128;
/// The errno that stands for any failure of the device's own driver.
const DRIVER_FAILED: i32 = 2048;

/// Marks the place of the driver's blobs among a command's attributes.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Blobs;

/// One value of a command or a reply.
pub(super) struct Field<'a> {
    name: &'static str,
    bytes: &'a mut [u8],
    /// For an array: the number of its elements, and the bytes that the kernel uses of each.
    elements: Option<(usize, usize)>,
}

impl<'a> Field<'a> {
    pub(super) fn new(
        name: &'static str,
        value: &'a mut (impl FromBytes + IntoBytes),
        elements: Option<(usize, usize)>,
    ) -> Self {
        Self { name, bytes: value.as_mut_bytes(), elements }
    }
}

/// Values in the order of their attributes' numbers. Those not set are zero.
pub(super) trait Fields: FromZeros {
    fn fields(&mut self) -> Vec<Field<'_>>;
}

pub(super) trait Command: Fields {
    const REQUEST: u32;
    const NUMBER: u32;
    /// For errors.
    const ACTION: &str;
    type Reply: Fields;
}

/// Declares commands: `Name = REQUEST number, "action" { inputs } -> Reply { outputs }`.
macro_rules! commands {
    ($($name:ident = $request:ident $number:literal, $action:literal $inputs:tt
        -> $reply:ident $outputs:tt)*) => {$(
        commands!(@fields $name $inputs);
        commands!(@fields $reply $outputs);

        impl Command for $name {
            const REQUEST: u32 = $request;
            const NUMBER: u32 = $number;
            const ACTION: &str = $action;
            type Reply = $reply;
        }
    )*};
    (@fields $name:ident { $($field:ident: $type:ty $(= $elements:expr)?),* $(,)? }) => {
        #[derive(FromZeros)]
        pub(super) struct $name {
            $(pub(super) $field: $type,)*
        }

        impl Fields for $name {
            fn fields(&mut self) -> Vec<Field<'_>> {
                vec![$(Field::new(stringify!($field), &mut self.$field, None$(.or(Some($elements)))?)),*]
            }
        }
    };
}
pub(super) use commands;

#[repr(C)]
struct Header {
    command: u32,
    len: u32,
    attributes: *const Attribute,
}

#[repr(C)]
struct Attribute {
    number: u8,
    flags: u8,
    size: u16,
    /// The count of elements in 12 bits, then their stride.
    shape: u32,
    value: *mut u8,
}

/// Where a blob is, or zeroes.
#[derive(IntoBytes, FromBytes)]
#[repr(C)]
struct Span {
    addr: u64,
    len: u64,
}

impl Span {
    fn of(bytes: *const [u8]) -> Self {
        let addr = if bytes.is_empty() { 0 } else { bytes.expose_provenance() as u64 };
        Self { addr, len: bytes.len() as u64 }
    }
}

/// A descriptor that takes commands.
pub(super) struct Channel {
    pub(super) fd: Descriptor,
    pub(super) revision: Revision,
}

impl Channel {
    pub(super) fn call<C: Command>(&self, command: C) -> Result<C::Reply> {
        self.call_with(command, &[], &mut [])
    }

    /// Also passes `blob` to the device's driver, and takes its `answer`.
    #[expect(unsafe_code, reason = "the kernel follows the attributes' addresses")]
    pub(super) fn call_with<C: Command>(
        &self,
        mut command: C,
        blob: &[u8],
        answer: &mut [u8],
    ) -> Result<C::Reply> {
        let mut reply = C::Reply::new_zeroed();
        let mut blobs = [Span::of(blob), Span::of(&raw mut *answer)];
        let blobs = &raw mut *blobs.as_mut_bytes();
        let lacks = self.revision.dialect().lacks;
        let mut attributes = Vec::new();
        for (first, fields) in [(0, command.fields()), (FIRST_OUTPUT, reply.fields())] {
            let present = fields.into_iter().filter(|field| !lacks.contains(&field.name));
            attributes.extend(present.zip(first..).map(
                |(Field { bytes, elements, .. }, number)| {
                    let value = if bytes.is_empty() { blobs } else { &raw mut *bytes };
                    let (count, size) = elements.unwrap_or((1, value.len()));
                    let stride = elements.map_or(0, |_| value.len() / count);
                    let shape = (count | stride << 12) as u32;
                    Attribute { number, flags: 0, size: size as u16, shape, value: value.cast() }
                },
            ));
        }
        let len = size_of_val(&*attributes) as u32;
        let mut header = Header { command: C::NUMBER, len, attributes: attributes.as_ptr() };
        // SAFETY: each attribute points at as many bytes as it says, and any bytes are a valid value.
        // Memory that a command names by number is lent for the call, or pinned while it is used.
        unsafe { self.fd.ioctl(C::ACTION, C::REQUEST, (&raw mut header).cast()) }?;
        Ok(reply)
    }

    /// Takes over the event descriptor in a reply.
    #[expect(unsafe_code, reason = "the kernel returns a descriptor as a number")]
    pub(super) fn adopt(&self, fd: i32) -> Result<Self> {
        if fd < 0 {
            return Err(refusal("take an event descriptor", io::ErrorKind::InvalidData.into()));
        }
        // SAFETY: the kernel has just made the descriptor, and told nobody else.
        let fd = self.fd.host.own(unsafe { OwnedFd::from_raw_fd(fd) });
        Ok(Self { fd, revision: self.revision })
    }
}

/// The error of a request that the kernel refused. It keeps the cause's kind.
pub(super) fn refusal(action: &'static str, cause: io::Error) -> Error {
    let cure = match cause.raw_os_error() {
        None | Some(libc::EAGAIN | libc::EMFILE) => return Error::System { action, cause },
        Some(libc::EIO) => "the device is gone; open it again once it is back",
        Some(libc::ENOMEM) => "ask for less, or raise the limit on locked memory (`ulimit -l`)",
        Some(DRIVER_FAILED) => "the device's driver failed; see the kernel's log",
        Some(_) => "see the kernel's log",
    };
    Error::System { action, cause: io::Error::new(cause.kind(), format!("{cause}; {cure}")) }
}

/// Turns a refusal of this `kind`, which the caller expects, into `None`.
pub(super) fn unless<T>(kind: io::ErrorKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::System { cause, .. }) if cause.kind() == kind => Ok(None),
        other => other.map(Some),
    }
}
