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
    let mut after_old_name = false;
    std::iter::from_fn(move || {
        let line = lines.next()?;
        // A removed SQL comment also starts with `--- `, so only the pair makes a header.
        let is_new_name = after_old_name;
        after_old_name =
            line.starts_with("--- ") && lines.peek().is_some_and(|next| next.starts_with("+++ "));
        Some(if after_old_name || is_new_name {
            file(&line[4..], if is_new_name { "b/" } else { "a/" })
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
        })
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
