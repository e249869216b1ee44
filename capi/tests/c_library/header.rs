//! The committed header.

use std::{env, fs};

use crate::support::in_crate;

/// With `UPDATE_HEADER` set, it makes the header current first.
#[test]
fn is_current() {
    let config = cbindgen::Config::from_file(in_crate("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(in_crate("src/lib.rs"));
    let (path, mut generated) = (in_crate("include/udma.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "udma.h is out of date; run `make header`");
}
