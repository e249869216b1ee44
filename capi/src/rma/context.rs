//! Starting and ending contexts, and what they know of their job.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use udma::rma::{Config, Rma};

use super::{Role, udma_rma};
use crate::boundary::{answer, call, nanoseconds, timeout};
use crate::device::{protection, udma_device, udma_protection};
use crate::error::{Result, udma_result};
use crate::job::{abort, all_gather, udma_job};
use crate::topology::udma_topology;

/// The settings of a rank. All ranks must agree on `heap_len`, `qp_num` and `topology`.
#[repr(C)]
pub struct udma_rma_config<'a> {
    /// The bytes in each rank's symmetric heap. Default 256 MiB.
    pub heap_len: usize,
    /// The queue pairs on each route: 1 to 64. Default 1.
    pub qp_num: usize,
    /// The ports of the ranks' links, which are copied. Default null: a full mesh.
    pub topology: Option<&'a udma_topology>,
    /// The blocks in each send ring. Default 256.
    pub send_depth: u32,
    /// The udma_protection of the symmetric segments. Default UDMA_TOKEN_RANDOM.
    pub protection: u32,
    /// For UDMA_TOKEN_CHOSEN.
    pub token: u32,
    /// How long a wait for other ranks may last. Default UDMA_FOREVER: while they are there.
    pub timeout_ns: u64,
    /// How long the device may take over any one request. Default 30 s.
    pub device_timeout_ns: u64,
}

impl udma_rma_config<'_> {
    pub(crate) fn parse(&self) -> Result<Config> {
        Ok(Config {
            heap_len: self.heap_len,
            qp_num: self.qp_num,
            send_depth: self.send_depth,
            protection: protection(self.protection, self.token)?,
            timeout: timeout(self.timeout_ns),
            device_timeout: Duration::from_nanos(self.device_timeout_ns),
            topology: self.topology.map(|topology| topology.0.clone()).unwrap_or_default(),
        })
    }
}

/// The default settings of a rank.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_config_default() -> udma_rma_config<'static> {
    let config = Config::default();
    udma_rma_config {
        heap_len: config.heap_len,
        qp_num: config.qp_num,
        topology: None,
        send_depth: config.send_depth,
        protection: udma_protection::UDMA_TOKEN_RANDOM as u32,
        token: 0,
        timeout_ns: nanoseconds(config.timeout),
        device_timeout_ns: nanoseconds(Some(config.device_timeout)),
    }
}

/// Sets up the symmetric heap, and makes this rank's first context. This is collective. It ends
/// the handle `job`, whose part the context takes over.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_init(
    job: Option<Box<udma_job>>,
    device: Option<&udma_device>,
    config: Option<&udma_rma_config>,
    out: Option<&mut MaybeUninit<Box<udma_rma>>>,
) -> udma_result {
    answer(out, || {
        given!(job, device, config);
        udma_rma::of_rank(Rma::new(job.0, &device.inner, &config.parse()?)?)
    })
}

/// udma_rma_init() with the job and the device that the environment names.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_from_env(
    config: Option<&udma_rma_config>,
    out: Option<&mut MaybeUninit<Box<udma_rma>>>,
) -> udma_result {
    answer(out, || {
        given!(config);
        udma::log_from_env();
        udma_rma::of_rank(Rma::from_env(&config.parse()?)?)
    })
}

/// Makes a further context of the same rank, with queues of its own, as for another thread.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_context(
    rma: Option<&udma_rma>,
    out: Option<&mut MaybeUninit<Box<udma_rma>>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        udma_rma::new(Role::Further(rma.context()?))
    })
}

/// Completes a context's operations, and ends it. For a rank's first context this is collective,
/// and leaves the job. Symmetric memory lasts until the rank's last context has ended.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_finish(rma: Option<Box<udma_rma>>) -> udma_result {
    call(|| {
        given!(rma);
        Ok(match rma.role {
            Role::First(rma) => rma.finish(),
            Role::Further(mut context) => context.quiet(),
        }?)
    })
}

/// This rank's number, which is its PE, and how many ranks the job has.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_rank(
    rma: Option<&udma_rma>,
    rank: Option<&mut MaybeUninit<usize>>,
    size: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    call(|| {
        given!(rma, rank, size);
        rank.write(rma.rank());
        size.write(rma.size());
        Ok(())
    })
}

/// Makes a new handle to the context's device.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_device(
    rma: Option<&udma_rma>,
    out: Option<&mut MaybeUninit<Box<udma_device>>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        udma_device::new(rma.device().clone())
    })
}

/// Sets how long this context's waits for other ranks may last.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_set_timeout(rma: Option<&mut udma_rma>, timeout_ns: u64) -> udma_result {
    call(|| {
        given!(rma);
        rma.set_timeout(timeout(timeout_ns));
        Ok(())
    })
}

/// udma_job_all_gather() on the job of a rank's first context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_rma_all_gather(
    rma: Option<&mut udma_rma>,
    mine: *const c_void,
    len: usize,
    all: *mut c_void,
) -> udma_result {
    call(|| {
        given!(rma);
        // SAFETY: the header's contract.
        unsafe { all_gather(rma.first()?.job(), mine, len, all) }
    })
}

/// udma_job_abort() on the job of a rank's first context.
#[unsafe(no_mangle)]
pub extern "C" fn udma_rma_abort(rma: Option<&mut udma_rma>, status: c_int) -> udma_result {
    call(|| {
        given!(rma);
        abort(rma.first()?.job(), status)
    })
}
