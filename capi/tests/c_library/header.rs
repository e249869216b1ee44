//! The committed header.

use std::io::Write;
use std::{env, fs};

use crate::support::{Program, in_crate};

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

/// The program is written from the header, so it also shows that the library has every function.
#[test]
fn every_call_refuses_null_pointers() {
    let header = fs::read_to_string(in_crate("include/udma.h")).unwrap();
    let mut source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let check = in_crate("tests/programs/check.h");
    writeln!(source, "#include \"{}\"\nint main(void) {{", check.display()).unwrap();
    let mut calls = 0;
    for declaration in header.replace("UDMA_CALL ", "").split("\nudma_result ").skip(1) {
        let (name, parameters) = declaration.split_once(')').unwrap().0.split_once('(').unwrap();
        if parameters.contains('*') {
            let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
            let types = parameters.split(',').map(|typed| typed.trim_end_matches(is_in_name));
            let zeroes = types.map(|of| format!("({of}){{0}}")).collect::<Vec<_>>().join(",");
            writeln!(source, "FAILS(UDMA_ERR_NULL, \"is null\", ({name}({zeroes})));").unwrap();
            calls += 1;
        }
    }
    writeln!(source, "}}").unwrap();
    assert!(calls > 90, "only {calls} calls were found");
    Program::build(source.path().to_str().unwrap()).run_on_each_schedule(1);
}
