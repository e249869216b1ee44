//! Printing the driver's `tracing` events, for programs that install no subscriber of their own.

use std::io::{self, Write};
use std::sync::Once;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Prints events to standard error as `UDMA_LOG` says: a level such as `debug`, or a list such as
/// `warn,udma::queue=trace`. Unset or empty, nothing is printed.
///
/// Only the first call acts, and not even that if the program has a subscriber already. Call it
/// before making queues: each decides once whether to trace its WQEs and CQEs.
pub fn log_from_env() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let setting = std::env::var_os("UDMA_LOG").unwrap_or_default();
        let setting = setting.to_string_lossy().trim().to_ascii_lowercase();
        if setting.is_empty() {
            return;
        }
        // Any bare word would parse, as the name of a target; and `1`, meant as "on", as `error`.
        let is_ours = |targets: &Targets| {
            setting != "1" && targets.iter().all(|(target, _)| target.starts_with("udma"))
        };
        let targets = setting.parse().ok().filter(is_ours).unwrap_or_else(|| {
            let cure = "use off, error, warn, info, debug or trace";
            let _closed =
                writeln!(io::stderr(), "udma: UDMA_LOG={setting:?} is not a level; {cure}");
            Targets::new().with_default(LevelFilter::WARN)
        });
        let printer =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let _taken = tracing_subscriber::registry().with(printer.with_filter(targets)).try_init();
    });
}
