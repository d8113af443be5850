//! Makes a constant of each requirement's id, and watches the folders that the binary embeds.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=snapshots");
    println!("cargo::rerun-if-changed=fixtures");

    // A run starts this program some 2,000 times, as the mock child. At a fixed address, it need not
    // be relocated for each.
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux"
        && target("ENV") == "gnu"
        && !target("FEATURE").contains("crt-static")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }

    let constants: String = fs::read_to_string("fixtures/requirements.yaml")?
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- id: "))
        .map(|id| {
            format!(
                "pub(crate) const {}: Id = Id({id:?});\n",
                id.replace('-', "_")
            )
        })
        .collect();
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(PathBuf::from(out).join("ids.rs"), constants)
}
