//! The two programs that the suite's tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub(crate) fn suite() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_chio-conformance"))
}

/// The reference server. Cargo does not build another package's binary for a test, so without
/// this a test could pass against a stale one.
pub(crate) fn server() -> &'static Path {
    static SERVER: LazyLock<PathBuf> = LazyLock::new(|| {
        // With examples among the targets, features resolve as for tests: nothing is built twice.
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--quiet", "--bins", "--example", "saboteur"]);
        build.args(["--example", "skeleton_edge"]);
        build.current_dir(env!("CARGO_MANIFEST_DIR"));
        // Build scripts watch these, and cargo set them for this process alone.
        for (name, _) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with("CARGO_PKG_")
                || name.starts_with("CARGO_MANIFEST_")
                || name == "OUT_DIR"
            {
                build.env_remove(&*name);
            }
        }
        if !cfg!(debug_assertions) {
            build.arg("--release");
        }
        let status = build.status().expect("cargo runs");
        assert!(status.success(), "the reference server does not build");
        suite().with_file_name("chio")
    });
    &SERVER
}
