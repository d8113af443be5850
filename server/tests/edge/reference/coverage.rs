//! Every route and every command has a snapshot in which it succeeds.
//!
//! axum cannot list a router, so paths come from the `.route(…)` calls in the source, and their
//! methods from the `Allow` header of a running server.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;
use reqwest::{Method, RequestBuilder};

use super::transcript::FOLDER;
use super::{help, servers_edge};
use crate::support::{Edge, Plane};

/// What a nested router may stand under.
const PREFIXES: [&str; 2] = ["", "/admin/ext"];
/// Stands in a path for each of its parameters.
const PARAMETER: &str = "any";

/// The paths that are neither a literal nor a constant in the source.
#[rustfmt::skip]
const COMPUTED: [(&str, &str); 7] = [
    ("&plane::accept_path(Kind::Tool)", "/v1/receipts/tools"),
    ("&plane::accept_path(Kind::Child)", "/v1/receipts/children"),
    ("&plane::page_path(Kind::Tool)", "/v1/ext/receipts/tools"),
    ("&plane::page_path(Kind::Child)", "/v1/ext/receipts/children"),
    ("&plane::page_path(Kind::Read)", "/v1/ext/receipts/reads"),
    (r#"&format!("/admin/ext/console{name}")"#, "/admin/ext/console"),
    (r#"&format!("{METADATA_PATH}/{{*rest}}")"#, "/.well-known/oauth-protected-resource/{rest}"),
];

/// The text of every file under `folder` with this extension.
fn read_all(folder: &Path, extension: &str) -> String {
    let paths = folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => read_all(&path, extension),
        Some(found) if found == extension => std::fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    paths.map(read).collect()
}

/// Without the prefix of a nested router.
fn paths_in_the_source() -> BTreeSet<String> {
    let read = |folder| read_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), "rs");
    let (source, constants) = (read("src"), read("src") + &read("crates"));
    let constant = |name: &str| {
        let name = regex::escape(name.rsplit("::").next()?);
        let definition = Regex::new(&format!(r#"const {name}: &str =\s+"(/[^"]*)""#)).unwrap();
        Some(definition.captures(&constants)?[1].to_owned())
    };
    let calls = Regex::new(r"\.route(?:_service)?\(\s*([^,]+),").unwrap();
    let parameter = Regex::new(r"\{[^}]*\}").unwrap();
    let arguments = calls
        .captures_iter(&source)
        .map(|it| it.extract::<1>().1[0]);
    // The transport of `/mcp` has a method of the same name.
    let paths = arguments.filter(|it| *it != "peer").map(|argument| {
        let literal = argument
            .strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'));
        let computed = COMPUTED.iter().find(|(code, _)| *code == argument);
        let path = (literal
            .or(computed.map(|(_, path)| *path))
            .map(str::to_owned))
        .or_else(|| constant(argument))
        .unwrap_or_else(|| panic!("add the path of `.route({argument}, …)` to COMPUTED"));
        parameter.replace_all(&path, PARAMETER).into_owned()
    });
    paths.collect()
}

/// The routes that a server has at `path`, under any prefix. No route takes PATCH.
async fn routes_at(
    path: &str,
    request: impl Fn(Method, &str) -> RequestBuilder,
) -> Vec<(Method, String)> {
    let mut routes = Vec::new();
    for path in PREFIXES.map(|prefix| format!("{prefix}{path}")) {
        let response = request(Method::PATCH, &path).send().await.unwrap();
        let allowed = response
            .headers()
            .get("allow")
            .map(|it| it.to_str().unwrap());
        let methods = allowed.into_iter().flat_map(|it| it.split(','));
        let methods = methods.filter(|method| *method != "HEAD");
        routes.extend(methods.map(|method| (method.parse().unwrap(), path.clone())));
    }
    routes
}

/// Those under `/admin/ext/`, but for the console's files.
pub(super) async fn extension_routes(edge: &Edge) -> Vec<(Method, String)> {
    let mut routes = Vec::new();
    for path in paths_in_the_source() {
        routes.extend(routes_at(&path, |method, path| edge.admin(method, path)).await);
    }
    routes.retain(|(_, path)| path.starts_with("/admin/ext/") && !path.contains("/console"));
    routes
}

#[tokio::test]
async fn every_route_has_a_snapshot() {
    let (edge, plane) = (servers_edge().start().await, Plane::new().await);
    // The standard's snapshots count too: they have the fourteen standard operations.
    let snapshots = read_all(&Path::new(FOLDER).join(".."), "snap");
    let mut missing = Vec::new();
    for path in paths_in_the_source() {
        let mut routes = routes_at(&path, |method, path| edge.admin(method, path)).await;
        routes.extend(routes_at(&path, |method, path| plane.request(method, path)).await);
        assert!(
            !routes.is_empty(),
            "no server answers at {path}; is its prefix in PREFIXES?"
        );
        for (method, path) in routes {
            let segments = path.trim_end_matches('/').split('/').map(|it| match it {
                PARAMETER => "[^/ \n]+".to_owned(),
                _ => regex::escape(it),
            });
            let request = format!("{method} {}", Vec::from_iter(segments).join("/"));
            let in_a_transcript = format!(r"^> {request}(\?.*)?\n(> .*\n)*< 2");
            let in_the_standard = format!(r#""request": "{request}([? ].*)?",\n *"status": 2"#);
            let success = Regex::new(&format!("(?m){in_a_transcript}|{in_the_standard}")).unwrap();
            if !success.is_match(&snapshots) {
                missing.push(format!("{method} {path}"));
            }
        }
    }
    assert_eq!(missing, [""; 0], "these succeed in no snapshot");
}

#[tokio::test]
async fn every_command_has_a_snapshot() {
    let snapshots = read_all(Path::new(FOLDER), "snap");
    let runs = snapshots.split("\n$ chio ").skip(1).filter_map(|run| {
        let (line, output) = run.split_once('\n')?;
        let code = output.split_once("[exit ")?.1;
        (!line.ends_with("--help") && code.starts_with("0]")).then(|| format!("{line} "))
    });
    let (runs, commands) = (Vec::from_iter(runs), help::of_every_command().await);
    // `admin receipts export` is no run of `admin receipts`.
    let command_of = |line: &String| {
        let names = commands.iter().map(|it| &it.command);
        let fitting = names.filter(|name| line.starts_with(&format!("{name} ")));
        fitting.max_by_key(|name| name.len())
    };
    let covered = BTreeSet::from_iter(runs.iter().filter_map(command_of));
    let runnable = commands.iter().filter(|it| it.runs).map(|it| &it.command);
    let missing = Vec::from_iter(runnable.filter(|it| !covered.contains(it)));
    assert_eq!(missing, [""; 0], "these succeed in no snapshot");
}
