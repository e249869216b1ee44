//! Named communicators, each of which one thread at a time can hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Error, Result};

static REGISTERED: Mutex<BTreeMap<String, Arc<Lock>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Default)]
struct Lock {
    holder: Mutex<Option<ThreadId>>,
    released: Condvar,
}

/// A name that this process's threads can lock, until this is dropped.
#[derive(Debug)]
pub struct Communicator {
    name: String,
}

/// A thread's hold on a communicator, until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it releases the communicator"]
pub struct CommunicatorLock {
    lock: Arc<Lock>,
    /// The holder is known by its thread, so this must stay there.
    thread: PhantomData<*const ()>,
}

impl Communicator {
    /// Makes `name` known.
    pub fn register(name: &str) -> Result<Self> {
        match REGISTERED.lock().entry(name.into()) {
            Entry::Vacant(entry) => entry.insert(Arc::default()),
            Entry::Occupied(_) => return Err(Error::NameTaken { name: name.into() }),
        };
        Ok(Self { name: name.into() })
    }

    /// Waits until no other thread holds the communicator `name`, and takes it.
    pub fn acquire(name: &str, timeout: Duration) -> Result<CommunicatorLock> {
        let lock = REGISTERED.lock().get(name).cloned();
        let lock = lock.ok_or_else(|| Error::NoSuchCommunicator { name: name.into() })?;
        let (me, mut holder) = (thread::current().id(), lock.holder.lock());
        if *holder == Some(me) {
            return Err(Error::AlreadyHeld { name: name.into() });
        }
        lock.released.wait_while_for(&mut holder, |holder| holder.is_some(), timeout);
        if holder.is_some() {
            return Err(crate::Error::timed_out("a communicator", timeout).into());
        }
        *holder = Some(me);
        drop(holder);
        Ok(CommunicatorLock { lock, thread: PhantomData })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        REGISTERED.lock().remove(&self.name);
    }
}

impl Drop for CommunicatorLock {
    fn drop(&mut self) {
        *self.lock.holder.lock() = None;
        self.lock.released.notify_one();
    }
}
