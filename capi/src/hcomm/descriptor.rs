//! Batch transfer: an array of descriptors, with one doorbell.

use std::ffi::c_void;

use udma::hcomm::{Channel, Transfer};

use super::handles::CHANNELS;
use super::primitive::{Arguments, Way, on_thread};
use crate::boundary::input;
use crate::error::udma_result::UDMA_ERR_UNSUPPORTED;
use crate::error::{Failed, Result};

const WRITE: i32 = 0;
const WRITE_REDUCE: i32 = 1;
const WRITE_WITH_NOTIFY: i32 = 2;
const WRITE_REDUCE_WITH_NOTIFY: i32 = 3;
const READ: i32 = 4;
const READ_REDUCE: i32 = 5;
const NOTIFY_RECORD: i32 = 6;

/// `HcommBatchTransferDesc`, with the members of its union laid over each other.
#[repr(C)]
struct Descriptor {
    kind: i32,
    reserved: u32,
    /// A length or a count; or in its low half, the index of a notify record.
    len: u64,
    dst: *mut c_void,
    src: *const c_void,
    /// The operator and the type of a reduce, if any; then the index of a notify, if any.
    words: [u32; 8],
}

const _: () =
    assert!(size_of::<Descriptor>() == 64 && std::mem::offset_of!(Descriptor, words) == 32);

impl Descriptor {
    #[inline(always)]
    fn arguments(&self, way: Way) -> Arguments {
        // SAFETY: descriptors come only from C, under the header's contract.
        unsafe { Arguments::new(way, self.dst, self.src, self.len) }
    }

    #[inline(never)]
    fn parse(&self, channel: &Channel) -> Result<Transfer> {
        let reduce = |way| self.arguments(way).reduce(self.words[1], self.words[0]);
        let arguments = match self.kind {
            WRITE => self.arguments(Way::Write),
            WRITE_REDUCE => reduce(Way::Write),
            WRITE_WITH_NOTIFY => self.arguments(Way::Write).notify(self.words[0]),
            WRITE_REDUCE_WITH_NOTIFY => reduce(Way::Write).notify(self.words[2]),
            READ => self.arguments(Way::Read),
            READ_REDUCE => reduce(Way::Read),
            NOTIFY_RECORD => return Ok(channel.notification(self.len as u32 as usize)?),
            kind => {
                let message = format_args!(
                    "{kind} is not a usable HcommTransferType; use one of its constants"
                );
                return Err(Failed::new(UDMA_ERR_UNSUPPORTED, message));
            }
        };
        arguments.parse(channel)
    }

    /// Gives the transfer to `f`, which is compiled once more for plain writes.
    #[inline(always)]
    fn with(
        &self,
        channel: &Channel,
        mut f: impl FnMut(Transfer) -> udma::hcomm::Result<()>,
    ) -> Result {
        match self.kind {
            WRITE => Ok(f(self.arguments(Way::Write).parse(channel)?)?),
            _ => Ok(f(self.parse(channel)?)?),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn HcommBatchTransferOnThread(
    thread: u64,
    channel: u64,
    descriptors: *const Descriptor,
    count: u32,
) -> i32 {
    on_thread(thread, |stream| {
        let channel = CHANNELS.get(channel)?;
        // SAFETY: the header's contract.
        let descriptors = unsafe { input("transferDescs", descriptors, count as usize) }?;
        if descriptors.is_empty() {
            return Err(Failed::invalid("the batch has no descriptors; give at least one"));
        }
        for descriptor in descriptors {
            descriptor.with(
                channel,
                #[inline(always)]
                |transfer| channel.check(transfer),
            )?;
        }
        stream.batch(|stream| {
            for descriptor in descriptors {
                descriptor.with(
                    channel,
                    #[inline(always)]
                    |transfer| stream.transfer(channel, transfer),
                )?;
            }
            Ok(())
        })
    })
}
