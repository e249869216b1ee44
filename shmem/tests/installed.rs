//! What `make install` leaves behind.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const PROGRAM: &str = r#"
#include <pshmem.h>
#include <stdio.h>
static int mine, sum;
int main(int argc, char **argv)
{
    shmem_init();
    mine = shmem_my_pe() + 1;
    shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &sum, &mine, 1);
    if (mine == 1)
        printf("%d %s\n", sum, argv[argc - 1]);
    shmem_finalize();
}
"#;

#[test]
#[ignore = "makes a release build, and needs make, pkg-config and a C++ compiler"]
fn programs_build_and_run_with_no_setting() {
    let folder = TempDir::new().unwrap();
    let prefix = folder.path().join("my prefix");
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).arg("install");
    assert!(make.env("PREFIX", &prefix).status().unwrap().success());
    fs::write(folder.path().join("sum.c"), PROGRAM).unwrap();

    let builds = [
        "oshcc sum.c",
        "oshcc -c sum.c && oshcc sum.o -no-pie -Wl,-z,norelro",
        "oshc++ -pedantic -Wall -Wextra -Werror sum.c",
        r#"eval "cc sum.c $(pkg-config --cflags --libs udma-shmem)""#,
    ];
    for build in builds {
        let script = format!("{build}; oshrun -n 4 ./a.out -n; oshrun -np 2 ./a.out -np; rm a.out");
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).current_dir(&folder).env_clear();
        shell.env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()));
        let output = shell.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(String::from_utf8_lossy(&output.stdout), "10 -n\n3 -np\n", "{build}: {errors}");
    }
}
