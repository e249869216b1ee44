//! `udma devices`, and hardware names on whatever host runs the tests.

use std::process::{Command, Output};

use serde_json::{Value, json};
use udma::Device;

fn devices(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_udma")).arg("devices").args(arguments).output().unwrap()
}

fn parsed(arguments: &[&str]) -> Value {
    serde_json::from_slice(&devices(arguments).stdout).unwrap()
}

#[test]
fn the_listing_ends_with_soft_and_explains_any_lack_of_hardware() {
    let report = parsed(&["--json"]);
    let listed = report["devices"].as_array().unwrap();
    let soft = listed.last().unwrap();
    assert_eq!((&soft["name"], &soft["limits"]["max_inline"]), (&json!("soft"), &json!(208)));
    assert_eq!(report["no_hardware"].is_string(), listed.len() == 1);

    let default = report["default"].as_str().unwrap();
    let text = String::from_utf8(devices(&[]).stdout).unwrap();
    assert!(text.contains(&format!("{default} (the default)\n")), "{text}");
    Device::open(default).unwrap();
}

#[test]
fn a_soc_name_gives_its_type_and_an_unknown_one_fails() {
    let answer = parsed(&["--soc", "Ascend950PR_9579", "--json"]);
    assert_eq!(answer, json!({"soc": "Ascend950PR_9579", "type": "950", "udma": "yes"}));
    assert_eq!(
        devices(&["--soc", "Ascend910B4"]).stdout,
        b"Ascend910B4: device type 910B, UDMA: no\n"
    );
    let unknown = devices(&["--soc", "Ascend1"]);
    assert!(!unknown.status.success() && unknown.stdout.is_empty());
    assert!(String::from_utf8_lossy(&unknown.stderr).contains("not a known SoC name"));
}

#[test]
fn an_error_that_cannot_be_printed_is_still_a_failure_and_no_panic() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_udma"));
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let status = command.args(["devices", "--soc", "Ascend1"]).stderr(full).status().unwrap();
    assert_eq!(status.code(), Some(1));
}

#[test]
fn absent_hardware_is_an_error_and_never_soft() {
    for (name, words) in [("udma-absent,eid=1", "no such device"), ("udma0,seed=1", "eid=INDEX")] {
        for error in [Device::open(name).unwrap_err(), Device::resolve(name).unwrap_err()] {
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
