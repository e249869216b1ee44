//! The environment variables.

use std::env;
use std::io::{self, Write};

use udma::rma::Config;

use crate::constants::{SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION};

pub const VENDOR: &str = concat!("udma ", env!("CARGO_PKG_VERSION"));

/// `SHMEM_name`, or else its deprecated form.
pub fn variable(name: &str) -> Option<String> {
    let value = ["SHMEM", "SMA"].iter().find_map(|prefix| env::var_os(format!("{prefix}_{name}")));
    value.map(|value| value.to_string_lossy().into_owned())
}

/// The bytes that the program may allocate.
pub fn heap_len() -> Result<usize, String> {
    let Some(text) = variable("SYMMETRIC_SIZE") else { return Ok(Config::default().heap_len) };
    parse_size(text.trim()).ok_or_else(|| {
        format!("SHMEM_SYMMETRIC_SIZE is {text:?}; give a size of up to 64T, such as 512M or 1.5G")
    })
}

/// The specification ignores whatever follows the multiplier.
#[expect(clippy::cast_sign_loss, reason = "the range is checked")]
fn parse_size(text: &str) -> Option<usize> {
    let (number, shift) = text
        .char_indices()
        .find_map(|(at, letter)| Some((&text[..at], "kmgt".find(letter.to_ascii_lowercase())? + 1)))
        .unwrap_or((text, 0));
    let bytes = number.trim_end().parse::<f64>().ok()? * (1_u64 << (10 * shift)) as f64;
    (0.0..=(64_u64 << 40) as f64).contains(&bytes).then_some(bytes.ceil() as usize)
}

/// Prints what `SHMEM_VERSION` and `SHMEM_INFO` ask for.
pub fn announce(heap_len: usize, device: &str) {
    let version = format!("OpenSHMEM {SHMEM_MAJOR_VERSION}.{SHMEM_MINOR_VERSION}, {VENDOR}\n");
    let info = format!(
        "SHMEM_VERSION         If set, print the version at start-up\n\
         SHMEM_INFO            If set, print this text at start-up\n\
         SHMEM_SYMMETRIC_SIZE  Bytes in each PE's heap, with K, M, G or T (now {heap_len})\n\
         SHMEM_DEBUG           If set, say why a call returned an error or null\n\
         UDMA_DEVICE           The device to open (now {device})\n"
    );
    for (name, text) in [("VERSION", version), ("INFO", info)] {
        if variable(name).is_some() {
            // A closed stdout is no reason to stop the program.
            let _ = io::stdout().write_all(text.as_bytes());
        }
    }
}
