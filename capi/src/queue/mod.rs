//! Raw queue pairs: making, stopping and recovering them.

pub mod poll;
pub mod post;
pub mod request;

use std::mem::MaybeUninit;
use std::time::Duration;

use udma::queue::State;
use udma::{QueueConfig, QueuePair};

use crate::boundary::{answer, call, end, nanoseconds};
use crate::device::{protection, udma_device, udma_protection};
use crate::error::{Result, udma_result};
use crate::remote::udma_address;

/// A send queue and a receive queue, with their completion rings. It can reach any number of peers.
pub struct udma_queue(pub(crate) QueuePair);

/// The settings of a queue.
#[repr(C)]
pub struct udma_queue_config {
    /// The 64-byte blocks in the send ring: a power of two from 64. A request takes 1 to 4.
    /// Default 256.
    pub send_depth: u32,
    /// The most receives posted at once: a power of two from 64, or 0. Default 64.
    pub receive_depth: u32,
    /// The udma_protection against messages. Default UDMA_TOKEN_RANDOM.
    pub protection: u32,
    /// For UDMA_TOKEN_CHOSEN.
    pub token: u32,
    /// How long a drain or a flush may wait for any one request. Default 30 s.
    pub timeout_ns: u64,
    /// Whether any failed request stops the queue. By default only UDMA_STATUS_ACK_TIMEOUT does.
    pub stop_on_error: bool,
}

impl udma_queue_config {
    fn parse(&self) -> Result<QueueConfig> {
        Ok(QueueConfig {
            send_depth: self.send_depth,
            receive_depth: self.receive_depth,
            protection: protection(self.protection, self.token)?,
            stop_on_error: self.stop_on_error,
            timeout: Duration::from_nanos(self.timeout_ns),
        })
    }
}

/// Whether a queue takes requests.
#[repr(C)]
pub enum udma_queue_state {
    /// It does.
    UDMA_QUEUE_READY,
    /// It has stopped, and the device is still giving back its requests.
    UDMA_QUEUE_FLUSHING,
    /// It has stopped, and all of its requests have ended.
    UDMA_QUEUE_STOPPED,
}

/// A queue, as far as polling has shown.
#[repr(C)]
pub struct udma_queue_info {
    /// Whether it takes requests.
    pub state: udma_queue_state,
    /// The blocks of its send ring that are free.
    pub free_blocks: u32,
    /// Its number, as its messages name their sender.
    pub id: u32,
}

/// The default settings of a queue.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_config_default() -> udma_queue_config {
    let config = QueueConfig::default();
    udma_queue_config {
        send_depth: config.send_depth,
        receive_depth: config.receive_depth,
        protection: udma_protection::UDMA_TOKEN_RANDOM as u32,
        token: 0,
        timeout_ns: nanoseconds(Some(config.timeout)),
        stop_on_error: config.stop_on_error,
    }
}

/// Creates a queue.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_create(
    device: Option<&udma_device>,
    config: Option<&udma_queue_config>,
    out: Option<&mut MaybeUninit<Box<udma_queue>>>,
) -> udma_result {
    answer(out, || {
        given!(device, config);
        Ok(Box::new(udma_queue(device.inner.queue_pair(&config.parse()?)?)))
    })
}

/// What a peer needs to connect to a queue.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_address(
    queue: Option<&udma_queue>,
    out: Option<&mut MaybeUninit<udma_address>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        Ok(udma_address { bytes: queue.0.address().to_bytes() })
    })
}

/// Describes a queue.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_query(
    queue: Option<&udma_queue>,
    out: Option<&mut MaybeUninit<udma_queue_info>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        let state = match queue.0.state() {
            State::Ready => udma_queue_state::UDMA_QUEUE_READY,
            State::Flushing => udma_queue_state::UDMA_QUEUE_FLUSHING,
            State::Stopped => udma_queue_state::UDMA_QUEUE_STOPPED,
        };
        let id = queue.0.address().id.get();
        Ok(udma_queue_info { state, free_blocks: queue.0.free_blocks(), id })
    })
}

/// Waits until every request posted so far has ended, the unsignalled ones too. Polling then yields
/// their completions.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_drain(queue: Option<&mut udma_queue>) -> udma_result {
    call(|| {
        given!(queue);
        Ok(queue.0.drain()?)
    })
}

/// Stops a queue, and waits until each of its requests and receives has ended. Polling then yields
/// them; those that were not known to be done are UDMA_STATUS_FLUSHED.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_flush(queue: Option<&mut udma_queue>) -> udma_result {
    call(|| {
        given!(queue);
        Ok(queue.0.flush()?)
    })
}

/// Flushes a queue, and makes it ready again at the same address.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_recover(queue: Option<&mut udma_queue>) -> udma_result {
    call(|| {
        given!(queue);
        Ok(queue.0.recover()?)
    })
}

/// Ends a queue. The device then lets go of its requests' memory, unless it fails to destroy the
/// queue, which only the log shows. To be sure, drain or flush it first.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_destroy(queue: Option<Box<udma_queue>>) -> udma_result {
    end(queue)
}
