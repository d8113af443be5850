//! Makes a constant of each requirement's id, and lists the snapshots that the binary embeds.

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
    let out = PathBuf::from(out);
    fs::write(out.join("ids.rs"), constants)?;
    fs::write(out.join("snapshots.rs"), snapshots()?)
}

/// A slice of each path with its text. `reference/` describes one server, and is no standard.
fn snapshots() -> io::Result<String> {
    let (root, mut entries) = (fs::canonicalize("snapshots")?, Vec::new());
    for section in fs::read_dir(&root)? {
        let section = section?.path();
        if !section.is_dir() || section.ends_with("reference") {
            continue;
        }
        for file in fs::read_dir(section)? {
            let file = file?.path();
            let path = file.strip_prefix(&root).ok().and_then(|it| it.to_str());
            if let Some(path) = path.and_then(|it| it.strip_suffix(".snap")) {
                entries.push(format!("({path:?}, {:?}),\n", fs::read_to_string(&file)?));
            }
        }
    }
    entries.sort();
    Ok(format!("&[{}]", entries.concat()))
}
