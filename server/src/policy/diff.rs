//! The little that guards need to know of a diff, in the unified or the `*** Begin Patch` form.

pub enum Line<'a> {
    /// A header, with the path that it names.
    File(&'a str),
    Added(&'a str),
    Removed,
    Other,
}

const FILE_HEADERS: &[&str] = &[
    "*** Add File: ",
    "*** Update File: ",
    "*** Delete File: ",
    "*** Move to: ",
    "rename from ",
    "rename to ",
    "copy from ",
    "copy to ",
];

pub fn lines(diff: &str) -> impl Iterator<Item = Line<'_>> {
    let mut lines = diff.lines().peekable();
    std::iter::from_fn(move || {
        let line = lines.next()?;
        // A removed SQL comment also starts with `--- `, so only the pair makes that a header.
        let before_new_name = lines.peek().is_some_and(|next| next.starts_with("+++ "));
        let git_names = line
            .strip_prefix("diff --git ")
            .and_then(|names| names.rsplit_once(" b/"));
        Some(
            if let Some(name) = line.strip_prefix("--- ").filter(|_| before_new_name) {
                file(name, "a/")
            } else if let Some(name) = line.strip_prefix("+++ ") {
                file(name, "b/")
            } else if let Some((_, name)) = git_names {
                Line::File(name)
            } else if let Some(path) = FILE_HEADERS
                .iter()
                .find_map(|header| line.strip_prefix(header))
            {
                Line::File(path.trim())
            } else if let Some(text) = line.strip_prefix('+') {
                Line::Added(text)
            } else if line.starts_with('-') {
                Line::Removed
            } else {
                Line::Other
            },
        )
    })
}

fn file<'a>(header: &'a str, side: &str) -> Line<'a> {
    let name = header
        .split('\t')
        .next()
        .unwrap_or_default()
        .trim()
        .trim_matches('"');
    match name {
        "/dev/null" => Line::Other,
        _ => Line::File(name.strip_prefix(side).unwrap_or(name)),
    }
}
