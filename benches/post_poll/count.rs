//! Counts instructions exactly, by single-stepping a forked copy of this process. It needs no
//! performance counters, which virtual machines often lack.

use nix::errno::Errno;
use nix::libc::{self, PTRACE_SINGLESTEP, PTRACE_TRACEME};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

/// The instructions that `work` takes. Its effects stay in the copy.
pub fn instructions(work: &mut dyn FnMut()) -> nix::Result<u64> {
    // On one core, which the copy inherits, a step need not wake another.
    let mut core = CpuSet::new();
    core.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::this(), &core)?;
    Ok(between_stops(work)?.saturating_sub(between_stops(&mut || {})?))
}

/// The wrapper in `nix` is behind a feature, which would make the driver be built again.
fn trace(request: libc::c_uint, process: Pid) -> nix::Result<()> {
    // SAFETY: neither request that is made touches memory.
    Errno::result(unsafe { libc::ptrace(request, process.as_raw(), 0_usize, 0_usize) }).map(drop)
}

fn between_stops(work: &mut dyn FnMut()) -> nix::Result<u64> {
    // SAFETY: the benchmark has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let stopped = trace(PTRACE_TRACEME, Pid::this()).and_then(|()| raise(Signal::SIGSTOP));
        work();
        std::process::exit(i32::from(stopped.and_then(|()| raise(Signal::SIGSTOP)).is_err()));
    };
    waitpid(child, None)?;
    let mut steps = 0;
    loop {
        trace(PTRACE_SINGLESTEP, child)?;
        if waitpid(child, None)? != WaitStatus::Stopped(child, Signal::SIGTRAP) {
            break;
        }
        steps += 1;
    }
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    Ok(steps)
}
