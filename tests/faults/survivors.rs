//! A job of three ranks, of which one is killed or stopped at a random moment of its traffic.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, raise};
use udma::Device;
use udma::device::soft::Config;
use udma::job::{Job, Outcome, launch};
use udma::rma::{self, Amo, Compare, Rma, Sym};

use crate::child::{Child, in_child};
use crate::rig::{LONG, eventually};
use crate::setups::each_device;

const VICTIM: usize = 2;
const SIGNAL: &str = "UDMA_TEST_SIGNAL";
const DELAY: &str = "UDMA_TEST_DELAY";
const SURVIVED: u8 = 9;

#[derive(Clone, Copy)]
struct Words {
    /// At the victim: the survivors that have reached it, and whether its time has come.
    ready: Sym<u64>,
    doomed: Sym<u64>,
    /// At a survivor: the other's adds, and their total once it has finished.
    count: Sym<u64>,
    total: Sym<u64>,
    /// What the victim writes to.
    block: Sym<u64>,
}

fn be_the_victim(rma: &mut Rma, words: Words, signal: Signal) {
    rma.wait_until(words.ready, Compare::Eq, 2).unwrap();
    let mut context = rma.context().unwrap();
    thread::spawn(move || {
        for pe in (0..VICTIM).cycle() {
            context.put_nbi(words.block, words.block, pe).unwrap();
            context.fetch_add(words.block, 1, pe).unwrap();
        }
    });
    thread::sleep(Duration::from_micros(env::var(DELAY).unwrap().parse().unwrap()));
    rma.heap().view(words.doomed).unwrap().set(0, 1).unwrap();
    raise(signal).unwrap();
    thread::sleep(LONG);
}

fn survive(rma: &mut Rma, words: Words, signal: Signal) {
    let (other, mut adds) = (1 - rma.rank(), 0);
    let mut add = |rma: &mut Rma| {
        assert_eq!(rma.fetch_add(words.count, 1, other).unwrap(), adds);
        adds += 1;
    };
    let _may_be_gone = rma.fetch_add(words.ready, 1, VICTIM);
    eventually(|| {
        add(rma);
        match rma.fetch(words.doomed, Amo::Fetch, VICTIM) {
            Ok(doomed) => doomed == 1 && signal == Signal::SIGSTOP,
            Err(error) => {
                assert!(signal == Signal::SIGKILL && error.to_string().contains("PE 2"), "{error}");
                true
            }
        }
    });
    (0..50).for_each(|_| add(rma));

    let own = |rma: &Rma, word| rma.heap().view::<u64>(word).unwrap().get(0).unwrap();
    // Rank 1 reports only once it has checked, so that rank 0 can then end the job.
    if rma.rank() == 0 {
        rma.fetch(words.total, Amo::Set(adds), other).unwrap();
    }
    eventually(|| own(rma, words.total) != 0);
    assert_eq!(own(rma, words.count), own(rma, words.total));
    if rma.rank() == 0 {
        rma.job().abort(SURVIVED);
    }
    let _may_be_gone = rma.fetch(words.total, Amo::Set(adds), other);
    thread::sleep(LONG);
}

fn be_a_rank(config: &Config) {
    let (job, device) = (Job::from_env().unwrap(), Device::soft(config.clone()).unwrap());
    let settings = rma::Config { heap_len: 1 << 20, timeout: Some(LONG), ..Default::default() };
    let mut rma: Rma = Rma::new(job, &device, &settings).unwrap();
    let [ready, doomed, count, total, block] =
        [1, 1, 1, 1, 8192].map(|len| rma.alloc(len).unwrap());
    let play = if rma.rank() == VICTIM { be_the_victim } else { survive };
    let signal = env::var(SIGNAL).unwrap().parse().unwrap();
    play(&mut rma, Words { ready, doomed, count, total, block }, signal);
}

#[test]
fn survivors_still_reach_each_other() {
    in_child(be_a_rank);
    let mut rng = fastrand::Rng::with_seed(1);
    each_device(|config| {
        for signal in [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGKILL] {
            let (rank, delay) = (Child::command(config), rng.u32(..5000).to_string());
            let outcome = launch(3, |number| {
                // The victim's shell outlives it, or the launcher would end the job.
                let script = if number == VICTIM { r#""$@"; sleep 60"# } else { r#"exec "$@""# };
                let mut shell = Command::new("sh");
                shell.args(["-c", script, "-"]).arg(rank.get_program()).args(rank.get_args());
                shell.envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
                shell.env(SIGNAL, signal.as_str()).env(DELAY, &delay).stdout(Stdio::null());
                shell
            });
            let outcome = outcome.unwrap();
            assert!(matches!(outcome, Outcome::Aborted { rank: 0, status: SURVIVED }), "{outcome}");
        }
    });
}
