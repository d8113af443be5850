//! Finds the file that a policy extends.

use std::path::{Component, Path, PathBuf};

use chio_syntax::source::{PolicyError, Source};

const MAX_FILES: usize = 33;

fn parent_path(child: &Source, name: &str, library: Option<&Path>) -> Result<PathBuf, String> {
    if name.contains("://") || name.contains("#sha256:") {
        return Err(
            "only a file or `builtin:NAME` can be extended, with no URL and no digest".to_owned(),
        );
    }
    let in_library = |name: &str| {
        let stays_inside = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        library
            .filter(|_| stays_inside)
            .map(|library| library.join(format!("{name}.yaml")))
    };
    if let Some(name) = name.strip_prefix("builtin:") {
        return in_library(name).ok_or_else(|| format!("`builtin:{name}` is the file `{name}.yaml` inside the folder of --policy-library: give that flag a folder of HushSpec's rulesets"));
    }
    let beside = child.path().parent().unwrap_or(Path::new("")).join(name);
    // HushSpec lets a bare name stand for a built-in one.
    Ok(in_library(name)
        .filter(|path| path.exists() && !beside.exists())
        .unwrap_or(beside))
}

pub(super) fn read_parent(
    child: &Source,
    name: &str,
    earlier: &[Source],
    library: Option<&Path>,
) -> Result<Source, PolicyError> {
    let refuse = |problem: String| child.invalid("extends", problem);
    if earlier.len() + 1 >= MAX_FILES {
        return Err(refuse(format!(
            "a chain may hold at most {MAX_FILES} files"
        )));
    }
    let path = parent_path(child, name, library).map_err(refuse)?;
    let parent = Source::read(&path).map_err(|error| match error {
        PolicyError::Unreadable { .. } => refuse(error.to_string()),
        located => located,
    })?;
    let real = |source: &Source| source.path().canonicalize().ok();
    if earlier
        .iter()
        .chain([child])
        .any(|source| real(source) == real(&parent))
    {
        return Err(refuse(format!("`{name}` leads back to this file")));
    }
    if !parent.has_key("hushspec") {
        return Err(refuse(format!("`{name}` is not a HushSpec policy")));
    }
    Ok(parent)
}
