//! The arrows of `docs/architecture.md` run one way.

use std::path::{Path, PathBuf};

/// A module may use those in later rows, and none in its own row or before it.
const LAYERS: &[&[&str]] = &[
    &["cli", "fuzzing"],
    &["app"],
    &["http"],
    &["monitor"],
    &["gateway"],
    &["upstream", "approvals", "session", "audit"],
    &["servers_file", "trust", "metrics"],
    &["store", "policy", "auth"],
    &["api"],
    &["receipt"],
    &["jsonrpc", "log"],
    &["types"],
];

fn layer_of(module: &str) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module));
    layer.unwrap_or_else(|| panic!("`{module}` has no layer"))
}

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries
            .flat_map(|entry| files_in(entry.unwrap().path()))
            .collect(),
        Err(_) => {
            Vec::from_iter(Some(path).filter(|it| it.extension().is_some_and(|it| it == "rs")))
        }
    }
}

#[test]
fn each_module_uses_only_those_below_it_and_only_http_knows_axum() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut breaches, mut arrows) = (Vec::new(), 0);
    for file in files_in(root.clone()) {
        let (text, file) = (
            std::fs::read_to_string(&file).unwrap(),
            file.strip_prefix(&root).unwrap(),
        );
        let module = file
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if matches!(module, "lib" | "main") {
            continue;
        }
        for rest in text.split("crate::").skip(1) {
            let used = rest
                .split(|mark: char| !mark.is_alphanumeric() && mark != '_')
                .next()
                .unwrap();
            arrows += 1;
            if used != module && layer_of(used) <= layer_of(module) {
                breaches.push(format!("{} uses {used}", file.display()));
            }
        }
        let knows_http =
            module == "gateway" && ["hyper", "http::"].iter().any(|it| text.contains(it));
        if knows_http || (module != "http" && text.contains("axum")) {
            breaches.push(format!("{} knows HTTP", file.display()));
        }
    }
    assert!(arrows > 100 && breaches.is_empty(), "{breaches:#?}");
}
