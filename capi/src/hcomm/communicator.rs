//! Holding named communicators.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_char;

use udma::hcomm::{Communicator, CommunicatorLock};

use super::primitive::primitive;
use super::timeouts;
use crate::boundary::string;
use crate::error::udma_result::UDMA_ERR_NULL;
use crate::error::{Failed, Result};

thread_local! {
    /// An OS thread that ends releases what it holds.
    static HELD: RefCell<BTreeMap<String, CommunicatorLock>> = const { RefCell::new(BTreeMap::new()) };
}

/// # Safety
///
/// As for [`string`].
pub(super) unsafe fn name<'a>(comm_id: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let name = unsafe { string("commId", comm_id) }?;
    name.to_str()
        .map_err(|_| Failed::invalid(format_args!("{name:?} is not UTF-8; choose another name")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn HcommAcquireComm(comm_id: *const c_char) -> i32 {
    primitive(|| {
        // SAFETY: the header's contract.
        let name = unsafe { name(comm_id) }?;
        let lock = Communicator::acquire(name, timeouts::for_room())?;
        HELD.with_borrow_mut(|held| held.insert(name.into(), lock));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn HcommReleaseComm(comm_id: *const c_char) -> i32 {
    primitive(|| {
        // SAFETY: the header's contract.
        let name = unsafe { name(comm_id) }?;
        HELD.with_borrow_mut(|held| held.remove(name)).map(drop).ok_or_else(|| {
            let message =
                format_args!("this thread holds no communicator named {name:?}; acquire it first");
            Failed::new(UDMA_ERR_NULL, message)
        })
    })
}
