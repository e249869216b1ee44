//! Counts instructions exactly, by single-stepping a forked copy of this process. It needs no
//! performance counters, which virtual machines often lack.

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// The instructions that `work` takes. Its effects stay in the copy.
pub fn instructions(work: &mut dyn FnMut()) -> nix::Result<u64> {
    Ok(between_stops(work)?.saturating_sub(between_stops(&mut || {})?))
}

fn between_stops(work: &mut dyn FnMut()) -> nix::Result<u64> {
    // SAFETY: the benchmark has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let stopped = ptrace::traceme().and_then(|()| raise(Signal::SIGSTOP));
        work();
        std::process::exit(i32::from(stopped.and_then(|()| raise(Signal::SIGSTOP)).is_err()));
    };
    waitpid(child, None)?;
    let mut steps = 0;
    loop {
        ptrace::step(child, None)?;
        if waitpid(child, None)? != WaitStatus::Stopped(child, Signal::SIGTRAP) {
            break;
        }
        steps += 1;
    }
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    Ok(steps)
}
