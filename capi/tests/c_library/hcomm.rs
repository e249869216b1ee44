//! `hcomm_primitives.h` and its functions.

use std::fs;
use std::io::Write;

use serde_json::Value;

use crate::support::{Program, in_crate};

#[test]
fn every_primitive_works() {
    let header = fs::read_to_string(in_crate("include/hcomm_primitives.h")).unwrap();
    let source = fs::read_to_string(in_crate("tests/programs/hcomm.c")).unwrap();
    let names: Vec<_> =
        header.split("\nint32_t ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
    assert_eq!(names.len(), 35);
    for name in names {
        assert!(source.contains(&format!("DONE({name}(")), "{name} is not tested");
    }
    Program::build("tests/programs/hcomm.c").run_on_each_schedule(2);
}

#[test]
fn the_ring_all_reduce_sums_over_four_ranks() {
    for printed in Program::build("examples/all_reduce.c").run_on_each_schedule(4) {
        assert_eq!(printed.matches("over 4 ranks, 0 wrong").count(), 4, "{printed}");
    }
}

#[test]
fn the_descriptor_has_the_recorded_layout() {
    let vectors = fs::read(in_crate("../tests/vectors/layout.json")).unwrap();
    let vectors: Value = serde_json::from_slice(&vectors).unwrap();
    let layout = &vectors["structs"]["HcommBatchTransferDesc"];
    let mut facts = vec![
        format!("sizeof(Desc) == {}", layout["size"]),
        format!("__alignof__(Desc) == {}", layout["align"]),
    ];
    for field in layout["fields"].as_array().unwrap() {
        let name = field["name"].as_str().unwrap();
        facts.push(format!("offsetof(Desc, {name}) == {}", field["byte_offset"]));
        facts.push(format!("8 * sizeof(((Desc *)0)->{name}) == {}", field["bit_width"]));
    }
    assert!(facts.len() > 50);

    let mut source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    writeln!(source, "#include <hcomm_primitives.h>\ntypedef HcommBatchTransferDesc Desc;")
        .unwrap();
    for fact in facts {
        writeln!(source, "extern char holds[{fact} ? 1 : -1];").unwrap();
    }
    writeln!(source, "int main(void) {{ return 0; }}").unwrap();
    Program::build(source.path().to_str().unwrap());
}
