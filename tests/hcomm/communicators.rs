//! Named locks.

use std::thread;
use std::time::Duration;

use udma::hcomm::Communicator;

use crate::rank::{LONG, fails};

#[test]
fn one_thread_at_a_time_holds_a_communicator() {
    fails(Communicator::acquire("world", LONG), "no communicator is named \"world\"");
    let [world, _other] = ["world", "other"].map(|name| Communicator::register(name).unwrap());
    fails(Communicator::register("world"), "already named");

    let lock = Communicator::acquire("world", LONG).unwrap();
    fails(Communicator::acquire("world", LONG), "already holds");
    let elsewhere =
        |name, timeout| thread::spawn(move || Communicator::acquire(name, timeout).map(drop));
    fails(elsewhere("world", Duration::from_millis(1)).join().unwrap(), "gave up");
    elsewhere("other", Duration::ZERO).join().unwrap().unwrap();
    let waiter = elsewhere("world", Duration::MAX);
    drop(lock);
    waiter.join().unwrap().unwrap();

    drop(world);
    fails(Communicator::acquire("world", LONG), "register it first");
}
