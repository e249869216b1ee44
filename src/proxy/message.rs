//! The 128-byte message: a head of one word, and a body of plain bytes.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use bitfield_struct::bitfield;

use super::ring::{BODY_WORDS, Body};
use super::{Error, Result};
use crate::rma::Plain;

const WORD: usize = size_of::<u64>();
/// The most bytes in a request or a reply. A larger type does not compile.
pub const MAX_BODY: usize = BODY_WORDS * WORD;

/// Whom a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// What to do. Its high byte is the service.
    pub function: u16,
    /// Which of the service's objects is to do it.
    pub instance: u8,
}

impl Address {
    /// The server's own service.
    pub(super) const CONTROL: u8 = 0xFD;
    pub(super) const QUIT: Self = Self::new(0xFD00, 0);
    /// Does nothing, in its turn.
    pub(super) const NOTHING: Self = Self::new(0xFD01, 0);

    /// A function of one instance.
    pub const fn new(function: u16, instance: u8) -> Self {
        Self { function, instance }
    }

    /// The function's high byte.
    pub const fn service(self) -> u8 {
        (self.function >> 8) as u8
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "function {:#06x} of instance {}", self.function, self.instance)
    }
}

/// The instance, the valid bit and the function lie where the vendor's do.
#[bitfield(u64)]
pub(super) struct Head {
    #[inline]
    pub(super) instance: u8,
    #[inline]
    pub(super) wants_reply: bool,
    /// The server is to take the next message from the same client.
    #[inline]
    pub(super) keeps_lock: bool,
    /// In a reply: the request failed, and the link holds the error.
    #[inline]
    pub(super) has_failed: bool,
    #[bits(4)]
    __: u8,
    /// The ring's valid bit.
    __: bool,
    #[inline]
    pub(super) function: u16,
    /// The bytes in the body.
    #[inline]
    pub(super) len: u32,
}

impl Head {
    #[inline(always)]
    pub(super) fn to(address: Address) -> Self {
        Self::new().with_function(address.function).with_instance(address.instance)
    }

    #[inline(always)]
    pub(super) fn address(self) -> Address {
        Address::new(self.function(), self.instance())
    }
}

/// Stores `value` in a slot's body, and returns its length. Words that it does not need are not
/// touched, so a body of up to 56 bytes moves only the head's cache line.
#[inline(always)]
pub(super) fn write<T: Plain>(body: &Body, value: &T) -> u32 {
    const { assert!(size_of::<T>() <= MAX_BODY, "a message holds at most 120 bytes") };
    for (word, bytes) in body.iter().zip(value.as_bytes().chunks(WORD)) {
        let mut padded = [0; WORD];
        padded[..bytes.len()].copy_from_slice(bytes);
        word.store(u64::from_ne_bytes(padded), Relaxed);
    }
    size_of::<T>() as u32
}

/// The value in a body of `len` bytes.
#[inline(always)]
pub(super) fn read<T: Plain>(body: &Body, len: u32) -> Result<T> {
    if len as usize != size_of::<T>() {
        let (expected, name) = (size_of::<T>(), std::any::type_name::<T>());
        return Err(Error::WrongBody { len: len as usize, expected, name });
    }
    let mut value = T::new_zeroed();
    for (word, bytes) in body.iter().zip(value.as_mut_bytes().chunks_mut(WORD)) {
        bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::super::ring::ring;
    use super::*;

    #[test]
    fn the_head_has_the_vendors_instance_valid_bit_and_function() {
        let (mut producer, consumer) = ring::<2>();
        producer.push(Head::to(Address::new(0x0381, 5)).into_bits());
        assert_eq!(consumer.peek().unwrap().0, 0x0381_8005);
    }
}
