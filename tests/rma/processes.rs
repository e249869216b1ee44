//! Ranks as real processes: under launchers, dying, forking, and many at once.
#![allow(unsafe_code)]

use std::process::Command;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs};

use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use udma::qp_table::{Direct, Relay, Routing};
use udma::rma::{Amo, Compare, Rma};

use crate::fixtures::{assert_says, mine, neighbours};
use crate::program::{Ended, Program, udma_run};
use crate::support::ranks::{SCHEDULES, config};

fn launch(size: usize, device: &str, program: &Program) -> Ended {
    Ended::of(udma_run(size).args(["--device", device]).args(&program.0))
}

#[track_caller]
fn assert_all_say(ended: &Ended, size: usize, words: &str) {
    ended.assert(0, "");
    assert_eq!(ended.stdout.matches(words).count(), size, "{ended:#?}");
}

const MATCHES: &str = "of 4 experts match the serial result";

#[test]
fn the_example_matches_its_serial_result() {
    let program = Program::new(|| crate::moe::main().unwrap());
    for device in SCHEDULES.into_iter().chain(["soft:strict,seed=2,no-faa,max-transfer=4096"]) {
        assert_all_say(&launch(4, device, &program), 4, MATCHES);
    }
    assert_all_say(&Ended::of(&mut program.command()), 1, "of 1 experts match");

    let drawn = launch(4, "soft:strict", &program);
    assert_all_say(&drawn, 4, MATCHES);
    assert_eq!(drawn.stderr.matches("use soft:strict,seed=").count(), 1, "{drawn:#?}");
}

#[test]
#[ignore = "needs MPICH's mpiexec"]
fn the_example_runs_under_mpiexec() {
    let program = Program::new(|| crate::moe::main().unwrap());
    for device in SCHEDULES {
        let mut command = Command::new("mpiexec.hydra");
        command.args(["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1"]);
        command.args(["-n", "4", "-genv", "UDMA_DEVICE", device]).args(&program.0);
        assert_all_say(&Ended::of(&mut command), 4, MATCHES);
    }
}

fn all_to_all<R: Routing>() {
    let mut rma = Rma::<R>::from_env(&config()).unwrap();
    let (me, size) = (rma.rank(), rma.size());
    let inbox = rma.alloc::<usize>(size).unwrap();
    (0..size).for_each(|pe| rma.put(inbox.at(me).unwrap(), &[1000 * me + pe], pe).unwrap());
    rma.barrier().unwrap();
    assert!(mine(&rma, inbox).into_iter().eq((0..size).map(|pe| 1000 * pe + me)));
    rma.finish().unwrap();
    println!("heard from all");
}

#[test]
fn sixty_four_ranks_reach_each_other() {
    let program = Program::new(|| match env::var_os("RELAY") {
        Some(_) => all_to_all::<Relay>(),
        None => all_to_all::<Direct>(),
    });
    assert_all_say(&launch(64, "soft", &program), 64, "heard from all");
    let relayed =
        Ended::of(udma_run(16).args(["--device", SCHEDULES[2]]).args(&program.0).env("RELAY", ""));
    assert_all_say(&relayed, 16, "heard from all");
}

#[test]
fn a_dead_peer_ends_waits_and_fails_operations_by_name() {
    let program = Program::new(|| {
        let mut rma: Rma = Rma::from_env(&config()).unwrap();
        let word = rma.alloc::<u64>(1).unwrap();
        if rma.rank() == 1 {
            // The peer's put shows that it has left the barrier.
            rma.wait_until(word, Compare::Eq, 1).unwrap();
            raise(Signal::SIGKILL).unwrap();
        }
        let mut unconnected = rma.context().unwrap();
        rma.put(word, &[1], 1).and(rma.quiet()).unwrap();
        assert_says(rma.wait_until(word, Compare::Eq, 1), "PE 1 is gone");
        assert_says(rma.fetch_add(word, 1, 1), "faa to PE 1");
        assert_says(rma.put(word, &[1], 1).and(rma.quiet()), "write to PE 1");
        assert_says(unconnected.put(word, &[1], 1).and(unconnected.quiet()), "PE 1");
        assert_says(rma.barrier(), "PE 1");
        assert_says(rma.sync(), "out of step");
        println!("survived");
        rma.job().abort(0);
    });
    // The shell outlives its rank, so the launcher misses the death.
    for device in SCHEDULES {
        let shell =
            ["--device", device, "bash", "-c", r#""$@"; [ $PMI_RANK = 0 ] || sleep inf"#, "-"];
        assert_all_say(&Ended::of(udma_run(2).args(shell).args(&program.0)), 1, "survived");
    }
}

#[repr(align(65536))]
struct Pages([AtomicU64; 8192]);

static PAGES: Pages = Pages([const { AtomicU64::new(0) }; 8192]);

#[test]
fn adopted_statics_are_symmetric_and_private_to_a_forked_child() {
    let program = Program::new(|| {
        let mut rma: Rma = Rma::from_env(&config()).unwrap();
        let ((next, previous), me) = (neighbours(&rma), rma.rank() as u64);
        let [kept, counted, forked] = [0, 4000, 8191].map(|at| &PAGES.0[at]);
        kept.store(100 + me, SeqCst);
        let pages = NonNull::slice_from_raw_parts(NonNull::from(&PAGES).cast(), size_of::<Pages>());
        // SAFETY: the pages are whole and static, hold only atomics, and no other thread uses them.
        let words = unsafe { rma.adopt(pages) }.unwrap().cast::<u64>().unwrap();
        assert_eq!(rma.fetch(words, Amo::Fetch, next).unwrap(), 100 + next as u64);
        rma.update(words.at(4000).unwrap(), Amo::Add(1 + me), next).unwrap();
        rma.barrier().unwrap();
        let count = 1 + previous as u64;
        assert_eq!(counted.load(SeqCst), count);

        // SAFETY: the child only uses atomics, drops what knows of forks, and exits.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                forked.store(1, SeqCst);
                drop(rma);
                // SAFETY: this ends the child without running its parent's exit handlers.
                unsafe { nix::libc::_exit((counted.load(SeqCst) != count).into()) }
            }
            ForkResult::Parent { child } => {
                counted.fetch_add(10, SeqCst);
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            }
        }
        rma.barrier().unwrap();
        assert_eq!(rma.fetch(words.at(4000).unwrap(), Amo::Fetch, next).unwrap(), 11 + me);
        rma.finish().unwrap();
        assert_eq!(
            [kept, counted, forked].map(|word| word.load(SeqCst)),
            [100 + me, count + 10, 0]
        );
        println!("kept");
    });
    for device in SCHEDULES {
        assert_all_say(&launch(2, device, &program), 2, "kept");
    }
}

/// What this process holds that could outlive it: named files, System V memory, and socket files.
fn lasting_things() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains(" rw-s "));
    let links = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let links = links.filter(|fd| !matches!(fd.file_name().to_str(), Some("0" | "1" | "2")));
    let open: Vec<_> =
        links.flat_map(|fd| fs::read_link(fd.path())).map(|to| to.display().to_string()).collect();
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let is_open = |inode| open.contains(&format!("socket:[{inode}]"));
    let bound = sockets.lines().filter(|line| line.split_whitespace().nth(6).is_some_and(is_open));
    let all = shared.chain(bound).chain(open.iter().map(String::as_str));
    let is_named = |thing: &&str| {
        thing.contains('/')
            && !["/memfd:", "/proc/", "/dev/null"].iter().any(|kind| thing.contains(kind))
    };
    all.filter(is_named).map(String::from).collect()
}

#[test]
fn a_killed_job_leaves_nothing_on_the_host() {
    let program = Program::new(|| {
        let mut rma: Rma = Rma::from_env(&config()).unwrap();
        let (data, (next, _)) = (rma.add_segment(100_000).unwrap(), neighbours(&rma));
        rma.put_nbi(data, data, next).and(rma.barrier()).unwrap();
        let socket = format!("@udma-soft-1-{}", rma.device().info().id);
        assert!(is_listening(&socket));
        assert_eq!(lasting_things(), [""; 0]);
        println!("\n{socket}");
        // Each rank is killed in the midst of traffic, with no chance to tidy up.
        for _ in 0..3 + rma.rank() {
            let _may_be_gone = rma.put_nbi(data, data, next).and(rma.barrier());
        }
        raise(Signal::SIGKILL).unwrap();
    });
    for device in SCHEDULES {
        let ended = launch(3, device, &program);
        ended.assert(137, "was killed");
        let sockets: Vec<_> = ended.stdout.lines().filter(|line| line.starts_with('@')).collect();
        assert!(sockets.len() == 3 && !sockets.into_iter().any(is_listening), "{ended:#?}");
    }
}

fn is_listening(socket: &str) -> bool {
    fs::read_to_string("/proc/net/unix").unwrap().contains(socket)
}
