//! The snapshots of one scenario whose body is free, as one table with a row for each.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{ANY, Snapshot};

/// The request comes last, since it may hold the separator.
const COLUMNS: [&str; 5] = ["name", "requirements", "status", "headers", "request"];
const SEPARATOR: &str = " | ";
const ILLUSTRATES: &str = "illustrates: ";
const LAUNCH: &str = "launch: ";
const BETWEEN_HEADERS: &str = " & ";

/// The rows of each launch stand under its flags.
pub(super) fn write(snapshots: &[(&String, &Snapshot)]) -> String {
    let mut text = String::new();
    if let Some((_, first)) = snapshots.first() {
        text = format!("{ILLUSTRATES}{}\n", first.illustrates);
    }
    for group in snapshots.chunk_by(|(_, a), (_, b)| a.launch == b.launch) {
        text += &format!("\n{LAUNCH}{}\n\n", group[0].1.launch);
        let mut rows = vec![COLUMNS.map(str::to_owned)];
        rows.extend(group.iter().map(|(name, snapshot)| cells(name, snapshot)));
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max();
        for row in &rows {
            let padded = (row.iter().enumerate())
                .map(|(column, cell)| format!("{cell:0$}", width(column).unwrap_or(0)));
            text += Vec::from_iter(padded).join(SEPARATOR).trim_end();
            text.push('\n');
        }
    }
    text
}

fn cells(name: &str, snapshot: &Snapshot) -> [String; 5] {
    let headers = (snapshot.headers.iter()).map(|(name, value)| format!("{name}: {value}"));
    [
        name.to_owned(),
        snapshot.requirements.clone(),
        snapshot.status.to_string().replace('"', ""),
        Vec::from_iter(headers).join(BETWEEN_HEADERS),
        snapshot.request.clone(),
    ]
}

pub(super) fn read(text: &str) -> Option<BTreeMap<String, Snapshot>> {
    let mut lines = text.lines().filter(|line| !line.is_empty());
    let illustrates = lines.next()?.strip_prefix(ILLUSTRATES)?;
    let (mut launch, mut snapshots) = ("", BTreeMap::new());
    while let Some(line) = lines.next() {
        if let Some(flags) = line.strip_prefix(LAUNCH) {
            launch = flags;
            let _column_names = lines.next()?;
            continue;
        }
        let cells = Vec::from_iter(line.splitn(COLUMNS.len(), SEPARATOR).map(str::trim));
        let [name, requirements, status, headers, request] = cells.try_into().ok()?;
        let headers = headers.split(BETWEEN_HEADERS).filter_map(|header| {
            let (name, value) = header.split_once(": ")?;
            Some((name.to_owned(), value.to_owned()))
        });
        let snapshot = Snapshot {
            requirements: requirements.to_owned(),
            illustrates: illustrates.to_owned(),
            launch: launch.to_owned(),
            request: request.to_owned(),
            status: status.parse::<u16>().map_or(status.into(), Value::from),
            headers: headers.collect(),
            body: ANY.into(),
        };
        snapshots.insert(name.to_owned(), snapshot);
    }
    Some(snapshots)
}
