//! Devices: opening one by name, and making everything else from it.

pub mod soc;
pub mod soft;
pub mod uburma;

use std::fmt;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use self::uburma::Uburma;
use crate::error::{Rejected, Result};
use crate::memory::{Access, Buffer, Peer, QueueAddress, Segment};
use crate::provider::{DeviceInfo, Provider};
use crate::queue::{GroupConfig, QueueConfig, QueueGroup, QueuePair};
use crate::sqe::Eid;

/// The environment variable that names the default device.
pub const DEVICE_VARIABLE: &str = "UDMA_DEVICE";

/// An opened device. Clones share it, and so does everything made from it, so any drop order works.
#[derive(Clone)]
pub struct Device {
    provider: Arc<dyn Provider>,
    controls: Option<soft::Controls>,
}

impl Device {
    /// Opens the device that `UDMA_DEVICE` names. If that is unset or empty, it opens the first
    /// hardware device that can be used, or else `soft`.
    pub fn open_default() -> Result<Self> {
        match std::env::var_os(DEVICE_VARIABLE).filter(|name| !name.is_empty()) {
            Some(name) => Self::open(&name.to_string_lossy()),
            None => {
                Uburma::open_any().map(Self::with_provider).map_or_else(|| Self::open("soft"), Ok)
            }
        }
    }

    /// Opens a device by name, with any options after commas: `soft`, `soft:async`, `soft:strict`,
    /// or [hardware](uburma) such as `udma0`.
    pub fn open(name: &str) -> Result<Self> {
        match is_soft(name) {
            true => Self::soft(name.parse()?),
            false => Uburma::open(name).map(Self::with_provider),
        }
    }

    /// Checks a name, and returns one that opens the same device in each of several processes: a
    /// `soft:strict` with no seed is given one, which is printed.
    pub fn resolve(name: &str) -> Result<String> {
        if !is_soft(name) {
            return Uburma::check_name(name).map(|()| name.into());
        }
        let mut config: soft::Config = name.parse()?;
        Ok(config.draw_seed()?.map_or_else(|| name.into(), |seed| format!("{name},seed={seed}")))
    }

    /// Opens a software device with any settings.
    pub fn soft(config: soft::Config) -> Result<Self> {
        let soft = soft::Soft::open(config)?;
        Ok(Self { controls: Some(soft.controls()), provider: Arc::new(soft) })
    }

    /// Runs the driver on a device of the caller's.
    pub fn with_provider(provider: impl Provider + 'static) -> Self {
        Self { provider: Arc::new(provider), controls: None }
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        self.provider.info()
    }

    /// The same device through its port `eid`: queues made from the result send from that port.
    /// Segments and buffers serve on every port. A software device makes ports on demand.
    pub fn port(&self, eid: Eid) -> Result<Self> {
        let provider = if eid == self.info().eid {
            self.provider.clone()
        } else {
            self.provider.open_port(eid)?
        };
        Ok(Self { provider, controls: self.controls.clone() })
    }

    /// The test controls, if this is a software device.
    pub fn controls(&self) -> Option<&soft::Controls> {
        self.controls.as_ref()
    }

    pub(crate) fn provider(&self) -> &Arc<dyn Provider> {
        &self.provider
    }

    /// A queue pair with no event descriptor, for tables that hold many.
    pub(crate) fn polled_queue_pair(&self, config: &QueueConfig) -> Result<QueuePair> {
        QueueGroup::single(&self.provider, config, false)
    }

    /// Creates a queue pair with completion rings of its own.
    pub fn queue_pair(&self, config: &QueueConfig) -> Result<QueuePair> {
        QueueGroup::single(&self.provider, config, true)
    }

    /// Creates completion rings for several queue pairs to share.
    pub fn queue_group(&self, config: &GroupConfig) -> Result<QueueGroup> {
        QueueGroup::new(&self.provider, config)
    }

    /// Makes a path to the queue pair at `address`. Its owner need not call the library.
    pub fn connect(&self, address: &QueueAddress) -> Result<Peer> {
        Peer::connect(&self.provider, address)
    }

    /// Allocates a zeroed, page-aligned segment for peers to reach. Pages cost memory only once
    /// they are touched.
    pub fn allocate(&self, len: usize, access: impl Into<Access>) -> Result<Segment> {
        Segment::allocate(&self.provider, len, access.into())
    }

    /// Registers a vector's elements where they are; [`Segment::release`] gives it back.
    ///
    /// On a software device this is much slower for peers than [`Self::allocate`].
    ///
    /// Peers may write any bytes, so the elements must accept them all:
    ///
    /// ```compile_fail,E0277
    /// fn expose(device: &udma::Device) {
    ///     device.register(vec![true], udma::Rights::All).unwrap();
    /// }
    /// ```
    pub fn register<T: FromBytes + IntoBytes>(
        &self,
        values: Vec<T>,
        access: impl Into<Access>,
    ) -> Result<Segment<Vec<T>>, Rejected<Vec<T>>> {
        Segment::from_vec(&self.provider, values, access.into())
    }

    /// Registers any memory where it is.
    ///
    /// # Safety
    ///
    /// `bytes` must stay readable and writable until the segment is released, and for ever if
    /// that fails. While peers have the right to write them, or the segment is written, no plain
    /// reference may cover them; while they may be read, no `&mut`.
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn register_raw(
        &self,
        bytes: std::ptr::NonNull<[u8]>,
        access: impl Into<Access>,
    ) -> Result<Segment> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Segment::in_place(&self.provider, bytes, access.into(), ()) }?)
    }

    /// Registers whole pages where they are, such as those of static variables, and lets peers on a
    /// software device reach them as fast as an allocated segment. A forked child gets a private
    /// copy of them.
    ///
    /// # Safety
    ///
    /// As for [`Self::register_raw`]. The pages must be private to the process and not executable,
    /// and nothing may write them during this call or their release.
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn adopt(
        &self,
        pages: std::ptr::NonNull<[u8]>,
        access: impl Into<Access>,
    ) -> Result<Segment> {
        // SAFETY: the caller's promise.
        unsafe { Segment::adopt(&self.provider, pages, access.into()) }
    }

    /// Allocates a buffer for the local side of requests.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        Ok(self.buffers(1, len)?.swap_remove(0))
    }

    /// Allocates `count` buffers with one registration.
    pub fn buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        Buffer::allocate(&self.provider, count, len)
    }
}

fn is_soft(name: &str) -> bool {
    name.split([',', ':']).next().is_some_and(|first| first.trim().eq_ignore_ascii_case("soft"))
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({} at {})", self.info().name, self.info().eid)
    }
}
