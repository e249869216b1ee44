//! The handshake by which two ranks pass chunks through one buffer.

use super::flags::read;
use super::{Epoch, Flags};
use crate::qp_table::Routing;
use crate::rma::{Awaited, Context, Result};

/// One flag that a sender and a receiver set in turn: to 0 when the receiver's buffer is free, and
/// to a length when a chunk lies in it. Either of them may be its host.
///
/// The receiver starts each epoch with [`Self::set_free`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub(super) flag: Flags,
    pub(super) host: usize,
    pub(super) peer: usize,
}

impl Chunk {
    /// The receiver says that the buffer is free, once the context's operations are complete.
    #[inline]
    pub fn set_free<R: Routing>(self, context: &mut Context<R>, epoch: Epoch) -> Result<()> {
        self.flag.set(context, epoch.stamp(0), self.host)
    }

    /// The sender waits until the buffer is free.
    #[inline]
    pub fn wait_free<R: Routing>(self, context: &mut Context<R>, epoch: Epoch) -> Result<()> {
        self.wait(context, epoch, |len| len == 0).map(drop)
    }

    /// The sender announces a chunk, once the context's operations are complete. Its length, in
    /// any unit, is from 1 to `u32::MAX`.
    #[inline]
    pub fn set_len<R: Routing>(
        self,
        context: &mut Context<R>,
        epoch: Epoch,
        len: usize,
    ) -> Result<()> {
        crate::Error::check_setting("a chunk's length", len as u64, 1, u32::MAX.into())?;
        self.flag.set(context, epoch.stamp(len as u32), self.host)
    }

    /// The receiver waits for a chunk, and returns its length.
    #[inline]
    pub fn wait_len<R: Routing>(self, context: &mut Context<R>, epoch: Epoch) -> Result<usize> {
        self.wait(context, epoch, |len| len != 0).map(|len| len as usize)
    }

    #[inline(always)]
    fn wait<R: Routing>(
        self,
        context: &mut Context<R>,
        epoch: Epoch,
        is_awaited: impl Fn(u32) -> bool,
    ) -> Result<u32> {
        let (word, me) = (self.flag.words(epoch)?, context.rank());
        let partner = match (me == self.host, me == self.peer) {
            (true, false) => Awaited::Only(self.peer),
            (false, true) => Awaited::Only(self.host),
            _ => Awaited::Anyone,
        };
        context.wait_with(partner, |context| {
            Ok(epoch.value_of(read(context, word, self.host)?)?.filter(|&len| is_awaited(len)))
        })
    }
}
