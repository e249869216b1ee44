//! What `make install` leaves behind.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::in_crate;

/// Runs a shell command that sees only the installed files, and returns what it printed.
#[track_caller]
fn shell(folder: &TempDir, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env_remove("LD_LIBRARY_PATH");
    let output = command.env("PKG_CONFIG_PATH", "prefix/lib/pkgconfig").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "makes a release build, and needs make, pkg-config and a C++ compiler"]
fn programs_link_with_pkg_config() {
    let folder = TempDir::new().unwrap();
    let (prefix, stage) = (folder.path().join("prefix"), folder.path().join("stage"));
    let mut make = Command::new("make");
    make.current_dir(in_crate("..")).arg("install").env("PREFIX", &prefix).env("DESTDIR", &stage);
    assert!(make.status().unwrap().success());
    fs::rename(stage.join(prefix.strip_prefix("/").unwrap()), &prefix).unwrap();
    fs::copy(in_crate("examples/ring.c"), folder.path().join("ring.c")).unwrap();
    let run = |program| shell(&folder, &format!("prefix/bin/udma run -n 2 ./{program}"));

    let rpath = "-Wl,-rpath,$(pkg-config --variable=libdir udma)";
    shell(&folder, &format!("cc ring.c $(pkg-config --cflags --libs udma) {rpath} -o shared"));
    assert!(
        shell(&folder, "ldd shared").contains(&format!("{}/lib/libudma.so.", prefix.display()))
    );
    assert!(run("shared").contains("all 2 ranks"));

    for header in fs::read_dir(in_crate("include")).unwrap() {
        let name = header.unwrap().file_name();
        for compiler in ["cc -x c -std=c99", "c++ -x c++ -std=c++11", "c++ -x c++ -std=c++20"] {
            let options =
                "-pedantic -Wall -Wextra -Werror -fsyntax-only $(pkg-config --cflags udma)";
            shell(
                &folder,
                &format!("echo '#include <{}>' | {compiler} {options} -", name.display()),
            );
        }
    }
    let program = "#include <udma.h>\nint main() { return udma_quiet(nullptr) != UDMA_ERR_NULL; }";
    fs::write(folder.path().join("null.cc"), program).unwrap();
    shell(&folder, &format!("c++ null.cc $(pkg-config --cflags --libs udma) {rpath}; ./a.out"));

    shell(&folder, "cc -static ring.c $(pkg-config --static --cflags --libs udma) -o static");
    fs::remove_dir_all(prefix.join("lib")).unwrap();
    assert!(run("static").contains("all 2 ranks"));
}
