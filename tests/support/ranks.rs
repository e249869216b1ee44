//! Jobs whose ranks are threads, each with a device of its own.

use std::panic::resume_unwind;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use udma::Device;
use udma::job::Job;
use udma::qp_table::Routing;
use udma::rma::{Config, Rma};

/// The three schedules. Options may follow each, after a comma.
pub const SCHEDULES: [&str; 3] = ["soft", "soft:async", STRICT];
pub const STRICT: &str = "soft:strict,seed=1";

/// A small heap, and waits that fail a test instead of hanging it.
pub fn config() -> Config {
    Config { heap_len: 16 << 20, timeout: Some(Duration::from_secs(60)), ..Config::default() }
}

/// The ranks of one job. Once one is dropped, as by a panic, the others' all-gathers fail.
pub fn jobs(size: usize) -> Vec<Job> {
    let mut outboxes = vec![Vec::new(); size];
    let mut inbox = |from: usize| {
        let (sender, receiver) = mpsc::channel::<Vec<u8>>();
        outboxes[from].push(sender);
        receiver
    };
    let inboxes: Vec<Vec<_>> = (0..size).map(|_| (0..size).map(&mut inbox).collect()).collect();
    let job =
        |(rank, (outbox, inbox)): (_, (Vec<mpsc::Sender<_>>, Vec<mpsc::Receiver<Vec<_>>>))| {
            Job::with_all_gather(rank, size, move |mine, all| {
                outbox.iter().try_for_each(|peer| peer.send(mine.to_vec()))?;
                for (peer, record) in inbox.iter().zip(all.chunks_exact_mut(mine.len())) {
                    record.copy_from_slice(&peer.recv()?);
                }
                Ok(())
            })
        };
    outboxes.into_iter().zip(inboxes).enumerate().map(job).map(Result::unwrap).collect()
}

/// Runs `body` on `size` ranks of the named device, and returns their results in rank order.
pub fn run<T: Send>(device: &str, size: usize, body: impl Fn(Job, &Device) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |job: Job| {
            // A panic's message names its thread.
            let thread = thread::Builder::new().name(format!("rank {} on {device}", job.rank()));
            thread.spawn_scoped(scope, || body(job, &Device::open(device).unwrap())).unwrap()
        };
        let ranks: Vec<_> = jobs(size).into_iter().map(start).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap_or_else(|e| resume_unwind(e))).collect()
    })
}

/// [`run`] on each schedule in turn.
pub fn run_on_each_schedule(size: usize, body: impl Fn(Job, &Device) + Sync) {
    for device in SCHEDULES {
        run(device, size, &body);
    }
}

/// [`run`] for ranks that join before `body`, and must finish cleanly after it.
pub fn run_rma<R: Routing, T: Send>(
    device: &str,
    size: usize,
    config: &Config,
    body: impl Fn(&mut Rma<R>) -> T + Sync,
) -> Vec<T> {
    run(device, size, |job, device| {
        let mut rma = Rma::new(job, device, config).unwrap();
        let result = body(&mut rma);
        rma.finish().unwrap();
        result
    })
}

/// [`run_rma`] with [`config`], on each schedule in turn.
pub fn run_rma_on_each_schedule<R: Routing>(size: usize, body: impl Fn(&mut Rma<R>) + Sync) {
    for device in SCHEDULES {
        run_rma(device, size, &config(), &body);
    }
}
