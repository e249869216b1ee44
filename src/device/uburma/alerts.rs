//! A context's asynchronous events, each brought to the owner of the object that it is about.
//!
//! All the objects of a context share one descriptor, and no thread of ours reads it. Whoever is
//! about to sleep, or has long polled in vain, empties it, sets the alarm of each object named, and
//! wakes that object's owner.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use strum::{Display, FromRepr};

use super::commands::{AsyncEvent, GetAsyncEvent};
use super::envelope::{Channel, unless};
use super::host::Descriptor;
use crate::error::{Doing, Error, Result};
use crate::sqe::{Eid, Id};

/// The events that are kept for the state dump.
const RECENT: usize = 16;

/// An event counter that ends the sleep of a group's owner.
pub(super) type Waker = Option<Arc<Descriptor>>;

#[derive(Clone, Copy, Debug, Display, FromRepr)]
#[strum(serialize_all = "snake_case")]
#[repr(u32)]
enum Event {
    CqError,
    SendQueueError,
    ReceiveQueueError,
    ReceiveQueueLimit,
    JettyError,
    JettyLimit,
    JettyGroupError,
    PortUp,
    PortDown,
    DeviceFatal,
    EidChange,
    EntityReset,
    EntityResetDone,
}

struct Alarm {
    is_set: AtomicBool,
    waker: Waker,
    /// The queue pair that the object is a part of.
    queue: OnceLock<Id>,
}

impl Alarm {
    fn wake(&self) {
        if let Some(waker) = &self.waker {
            let _saturated = nix::unistd::write(waker.as_fd(), &1_u64.to_ne_bytes());
        }
    }
}

#[derive(Default)]
struct State {
    /// By cookie. None is used twice, so a late event about a deleted object finds nothing.
    alarms: HashMap<u64, Arc<Alarm>>,
    last_cookie: u64,
    /// What has ended the whole context.
    failure: Option<&'static str>,
    /// Oldest first, each with the time at which it was taken.
    recent: VecDeque<(Instant, String)>,
}

pub(super) struct Alerts {
    events: Channel,
    eid_index: u32,
    state: Mutex<State>,
}

impl Alerts {
    pub(super) fn new(events: Channel, eid_index: u32) -> Result<Arc<Self>> {
        let nonblocking = events.fd.host.kernel.set_nonblocking(events.fd.as_fd());
        nonblocking.doing("set up the device's event descriptor")?;
        Ok(Arc::new(Self { events, eid_index, state: Mutex::default() }))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.events.fd.as_fd()
    }

    /// A cookie for a new object, and its alarm.
    pub(super) fn watch(self: &Arc<Self>, waker: &Waker) -> Watch {
        let alarm = Arc::new(Alarm {
            is_set: AtomicBool::new(false),
            waker: waker.clone(),
            queue: OnceLock::new(),
        });
        let state = &mut *self.state.lock();
        state.last_cookie += 1;
        state.alarms.insert(state.last_cookie, alarm.clone());
        Watch { cookie: state.last_cookie, alarm, alerts: self.clone() }
    }

    /// Hands out the events that wait. Once the context has failed, it says so each time.
    pub(super) fn deliver(&self) -> Result<()> {
        self.take()?.map_or(Ok(()), |problem| Err(Error::DeviceFailed { problem }))
    }

    /// Acts on the events that wait, and returns what has ended the context, if anything.
    fn take(&self) -> Result<Option<&'static str>> {
        self.events.fd.host.check()?;
        let state = &mut *self.state.lock();
        while let Some(event) = self.next()? {
            self.act(state, &event);
        }
        Ok(state.failure)
    }

    /// A line for each of the latest events of this context, which is at `port`.
    pub(super) fn recent(&self, port: Eid) -> String {
        let mut text = self.take().map_or_else(|error| format!("{error}\n"), |_| String::new());
        for (time, event) in &self.state.lock().recent {
            let _infallible = writeln!(text, "event {:.1?} ago at {port}: {event}", time.elapsed());
        }
        text
    }

    pub(super) fn next(&self) -> Result<Option<AsyncEvent>> {
        unless(io::ErrorKind::WouldBlock, self.events.call(GetAsyncEvent {}))
    }

    fn act(&self, state: &mut State, &AsyncEvent { event_type, event_data }: &AsyncEvent) {
        use Event::{CqError, JettyError, ReceiveQueueError, SendQueueError};
        let event = Event::from_repr(event_type);
        let name = event.map_or_else(|| format!("type {event_type},"), |event| event.to_string());
        let queue = state.alarms.get(&event_data).and_then(|alarm| alarm.queue.get());
        let text = match queue.filter(|_| event_type < Event::PortUp as u32) {
            Some(queue) => format!("{name} of queue {queue}"),
            None => format!("{name} {event_data}"),
        };
        tracing::warn!(event = text, "the device reports an event");
        if state.recent.len() == RECENT {
            state.recent.pop_front();
        }
        state.recent.push_back((Instant::now(), text));
        let failure = match event {
            Some(CqError | SendQueueError | ReceiveQueueError | JettyError) => {
                if let Some(alarm) = state.alarms.get(&event_data) {
                    alarm.is_set.store(true, SeqCst);
                    alarm.wake();
                }
                return;
            }
            Some(Event::DeviceFatal) => "it has had a fatal error",
            Some(Event::EntityReset) => "it has been reset",
            Some(Event::EidChange) if event_data == u64::from(self.eid_index) => {
                "its EID has changed"
            }
            // A request that needs a port which is down ends by itself, in `ack_timeout`.
            _ => return,
        };
        state.failure.get_or_insert(failure);
        state.alarms.values().for_each(|alarm| alarm.wake());
    }
}

/// An object's claim on the events that carry its cookie.
pub(super) struct Watch {
    pub(super) cookie: u64,
    alarm: Arc<Alarm>,
    alerts: Arc<Alerts>,
}

impl Watch {
    pub(super) fn belongs_to(&self, queue: Id) {
        self.alarm.queue.get_or_init(|| queue);
    }

    /// Whether an error of the object has been delivered.
    pub(super) fn has_failed(&self) -> bool {
        self.alarm.is_set.load(SeqCst)
    }

    pub(super) fn clear(&self) {
        self.alarm.is_set.store(false, SeqCst);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.alerts.events.fd.host.is_forked() {
            self.alerts.state.lock().alarms.remove(&self.cookie);
        }
    }
}
