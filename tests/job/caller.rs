//! Jobs without a launcher.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use udma::job::{Job, JobError};

use crate::support::{LENGTHS, exchange};

#[test]
fn a_solo_job_gathers_its_own_record() {
    let job = Job::solo();
    assert_eq!((job.rank(), job.size()), (0, 1));
    exchange(job, &LENGTHS);
}

#[test]
fn threads_gather_through_a_collective_that_demands_equal_lengths() {
    const SIZE: usize = 3;
    let shared = Arc::new((Barrier::new(SIZE), Mutex::new(vec![Vec::new(); SIZE])));
    thread::scope(|scope| {
        for rank in 0..SIZE {
            let shared = shared.clone();
            let job = Job::with_all_gather(rank, SIZE, move |mine, all| {
                let (barrier, records) = &*shared;
                records.lock().unwrap()[rank] = mine.to_vec();
                barrier.wait();
                let joined = records.lock().unwrap().concat();
                barrier.wait();
                all.copy_from_slice(&joined);
                Ok(())
            });
            scope.spawn(|| exchange(job.unwrap(), &LENGTHS));
        }
    });
}

#[test]
fn bad_shapes_and_failed_collectives_are_errors() {
    let job = |rank, size| Job::with_all_gather(rank, size, |_, _| Err("the link is down".into()));
    assert!(matches!(job(2, 2), Err(JobError::BadRank { rank: 2, size: 2 })));
    assert!(matches!(job(0, 0), Err(JobError::BadRank { .. })));
    let gather = |size| job(0, size).unwrap().all_gather(b"x").unwrap_err();
    assert!(matches!(gather(usize::MAX), JobError::TooLarge { .. }));
    assert_eq!(gather(2).to_string(), "the caller's all-gather failed: the link is down");
}
