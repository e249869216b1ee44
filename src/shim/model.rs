//! Runs a model under loom: as the code is written, and with one kind of ordering weakened.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread::{self, JoinHandle};

/// The most atomic words, and plain ones, that a model may touch.
const ATOMICS: usize = 160;
const CELLS: usize = 768;
/// Loom's own stacks are too small for a debug build's frames.
const STACK_WORDS: usize = 1 << 16;

/// Every use of this ordering in the file whose path ends so becomes `Relaxed`.
pub(crate) type Weakening = (&'static str, Ordering);

/// Asserts that `model` holds on every schedule, and fails on some with each of the `weakenings`.
pub(crate) fn check(model: fn(), weakenings: &[Weakening]) {
    explore(model, None);
    for &weakening in weakenings {
        let outcome = catch_unwind(AssertUnwindSafe(|| explore(model, Some(weakening))));
        assert!(outcome.is_err(), "the model does not need {weakening:?}");
    }
}

fn explore(model: fn(), weakening: Option<Weakening>) {
    loom::model(move || {
        RUN.set(Some(Rc::new(Run::new(weakening))));
        spawn(model).join().unwrap();
        RUN.set(None);
    });
}

/// Starts a thread of the model.
pub(crate) fn spawn<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(STACK_WORDS).spawn(f).unwrap()
}

/// Spins until something is found. Loom must be told, or it would follow the loop for ever.
pub(crate) fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => thread::yield_now(),
        }
    }
}

thread_local! {
    /// All the threads of a model take turns on one real thread.
    static RUN: RefCell<Option<Rc<Run>>> = const { RefCell::new(None) };
}

/// One schedule of a model. Loom takes the making of an object for a write to it, so all are made
/// at the start, and each is given an address when that is first touched.
pub(super) struct Run {
    weakening: Option<Weakening>,
    atomics: Pool<Shadow>,
    cells: Pool<UnsafeCell<()>>,
}

impl Run {
    fn new(weakening: Option<Weakening>) -> Self {
        Self { weakening, atomics: Pool::new(ATOMICS), cells: Pool::new(CELLS) }
    }

    /// None outside a model, and while a failed one unwinds, as loom would then panic again.
    pub(super) fn current() -> Option<Rc<Self>> {
        RUN.with_borrow(Clone::clone).filter(|_| !std::thread::panicking())
    }

    #[track_caller]
    pub(super) fn weaken(&self, order: Ordering) -> Ordering {
        let here = Location::caller().file();
        let is_hit = self.weakening.is_some_and(|(file, hit)| hit == order && here.ends_with(file));
        if is_hit { Relaxed } else { order }
    }

    /// The stand-in for the word at `addr`, which holds `value` in real memory.
    pub(super) fn shadow(&self, addr: usize, value: u64) -> &Shadow {
        let shadow = self.atomics.at(addr);
        match shadow.last.get() {
            None => (shadow.first.set(value), shadow.last.set(Some(value))).0,
            // A doorbell's volatile store, which its hook reads back on the same thread.
            Some(last) if last != value => shadow.store(value, Relaxed),
            Some(_) => {}
        }
        shadow
    }

    /// The stand-ins for each 8 bytes of a place.
    pub(super) fn cells<T>(&self, place: *const T) -> impl Iterator<Item = &UnsafeCell<()>> {
        (place.addr()..place.addr() + size_of::<T>()).step_by(8).map(|addr| self.cells.at(addr))
    }
}

struct Pool<T> {
    objects: Vec<T>,
    by_address: RefCell<HashMap<usize, usize>>,
}

impl<T: Default> Pool<T> {
    fn new(len: usize) -> Self {
        Self { objects: (0..len).map(|_| T::default()).collect(), by_address: RefCell::default() }
    }

    fn at(&self, addr: usize) -> &T {
        let mut known = self.by_address.borrow_mut();
        let next = known.len();
        &self.objects[*known.entry(addr).or_insert(next)]
    }
}

/// A word as loom sees it: its difference from the value that it was first found with.
#[derive(Default)]
pub(super) struct Shadow {
    change: AtomicU64,
    first: Cell<u64>,
    last: Cell<Option<u64>>,
}

impl Shadow {
    pub(super) fn load(&self, order: Ordering) -> u64 {
        self.change.load(order) ^ self.first.get()
    }

    pub(super) fn store(&self, value: u64, order: Ordering) {
        self.change.store(value ^ self.first.get(), order);
        self.last.set(Some(value));
    }

    pub(super) fn swap(&self, value: u64, order: Ordering) -> u64 {
        let old = self.change.swap(value ^ self.first.get(), order) ^ self.first.get();
        self.last.set(Some(value));
        old
    }

    pub(super) fn compare_exchange(&self, old: u64, new: u64, order: Ordering) -> Result<u64, u64> {
        let first = self.first.get();
        let found = self.change.compare_exchange(old ^ first, new ^ first, order, Relaxed);
        found.inspect(|_| self.last.set(Some(new))).map(|_| old).map_err(|found| found ^ first)
    }
}
