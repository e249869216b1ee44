//! Generates the headers and the entry points from `interface.txt`.

mod entries;
mod header;
mod interface;
mod types;

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let interface = interface::parse(include_str!("../interface.txt"));
    fs::write(out.join("constants.rs"), entries::constants(&interface))?;
    fs::write(out.join("entries.rs"), entries::functions(&interface))?;

    let headers = [
        ("shmem.h", header::shmem(&interface)),
        ("pshmem.h", header::pshmem(&interface)),
        ("shmemx.h", "/* The extensions are in shmem.h. */\n#include <shmem.h>\n".into()),
    ];
    fs::create_dir_all(out.join("include/mpp"))?;
    for (name, text) in headers {
        fs::write(out.join("include").join(name), text)?;
        // The deprecated folder.
        fs::write(out.join("include/mpp").join(name), format!("#include \"../{name}\"\n"))?;
    }
    Ok(())
}
