//! A logger that panics, which lets safe code unwind from within the driver.

use std::panic::resume_unwind;
use std::thread;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

pub struct Panicky;

impl Subscriber for Panicky {
    fn event(&self, _: &Event<'_>) {
        if !thread::panicking() {
            resume_unwind(Box::new(()));
        }
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
