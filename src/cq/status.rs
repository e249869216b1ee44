//! How a request ended.

use std::fmt;

use strum::{EnumString, IntoStaticStr};

/// The status pair of a CQE. It parses from its snake-case [name](Self::name), and prints as that
/// name with its likely cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// The request was carried out.
    Success,
    /// The device does not know the operation.
    UnsupportedOpcode,
    /// A length is beyond the device's limit, or a message is longer than its receive.
    LocalLength,
    /// Local memory is not registered.
    LocalAccess,
    /// The peer answered with the wrong number of bytes.
    RemoteResponseLength,
    /// Local memory is corrupt.
    LocalDataPoison,
    /// The peer refused the operation, as it does a message that is longer than its receive.
    RemoteUnsupportedRequest,
    /// A wrong token, a missing right, a range outside the segment, or a released segment.
    RemoteAccessAbort,
    /// Remote memory is corrupt.
    RemoteDataPoison,
    /// The peer posted no receive in time.
    RnrRetryExceeded,
    /// The peer is gone or out of reach. The request may have taken effect.
    AckTimeout,
    /// The queue stopped before the request was known to be done. It may have taken effect.
    Flushed,
    /// A pair that the hardware does not define.
    #[strum(serialize = "invalid_status")]
    Invalid {
        /// Byte 3 of the CQE.
        code: u8,
        /// Byte 2 of the CQE.
        subcode: u8,
    },
}

impl Status {
    /// Every status that the hardware defines.
    pub const DEFINED: [Self; 12] = [
        Self::Success,
        Self::UnsupportedOpcode,
        Self::LocalLength,
        Self::LocalAccess,
        Self::RemoteResponseLength,
        Self::LocalDataPoison,
        Self::RemoteUnsupportedRequest,
        Self::RemoteAccessAbort,
        Self::RemoteDataPoison,
        Self::RnrRetryExceeded,
        Self::AckTimeout,
        Self::Flushed,
    ];

    /// The status with this status and substatus byte.
    #[inline(always)]
    pub fn from_codes(code: u8, subcode: u8) -> Self {
        if (code, subcode) == (0, 0) {
            Self::Success
        } else {
            Self::from_error_codes(code, subcode)
        }
    }

    #[cold]
    fn from_error_codes(code: u8, subcode: u8) -> Self {
        let defined = Self::DEFINED.into_iter().find(|status| status.codes() == (code, subcode));
        defined.unwrap_or(Self::Invalid { code, subcode })
    }

    /// The status and substatus bytes.
    #[inline(always)]
    pub const fn codes(self) -> (u8, u8) {
        match self {
            Self::Success => (0, 0),
            Self::UnsupportedOpcode => (1, 0),
            Self::LocalLength => (2, 1),
            Self::LocalAccess => (2, 2),
            Self::RemoteResponseLength => (2, 3),
            Self::LocalDataPoison => (2, 4),
            Self::RemoteUnsupportedRequest => (3, 1),
            Self::RemoteAccessAbort => (3, 2),
            Self::RemoteDataPoison => (3, 4),
            Self::RnrRetryExceeded => (4, 0),
            Self::AckTimeout => (5, 0),
            Self::Flushed => (6, 0),
            Self::Invalid { code, subcode } => (code, subcode),
        }
    }

    /// Whether this is [`Self::Success`].
    #[inline(always)]
    pub const fn is_success(self) -> bool {
        matches!(self, Self::Success)
    }

    /// The snake-case name, such as `remote_access_abort`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let cause = match self {
            Self::Success => return f.write_str(name),
            Self::Invalid { code, subcode } => {
                return write!(f, "{name} (the device wrote the undefined pair {code}, {subcode})");
            }
            Self::UnsupportedOpcode => "the device does not know the operation",
            Self::LocalLength => "the data is longer than the device or the receive allows",
            Self::LocalAccess => "the local memory is not registered",
            Self::RemoteResponseLength => "the peer answered with the wrong length",
            Self::LocalDataPoison => "the local memory is corrupt",
            Self::RemoteUnsupportedRequest => {
                "the peer refused it; check the length of its receive"
            }
            Self::RemoteAccessAbort => {
                "check the token, the rights, the range and that the target still exists"
            }
            Self::RemoteDataPoison => "the remote memory is corrupt",
            Self::RnrRetryExceeded => "the peer posted no receive in time",
            Self::AckTimeout => "the peer is gone or out of reach",
            Self::Flushed => "the queue stopped first",
        };
        write!(f, "{name} ({cause})")
    }
}
