//! `policy HASH`: the text behind a receipt's `policy_hash`.

use std::io::{IsTerminal, Write, stdout};

use super::client::get;
use super::context::Admin;
use super::error::Failure;
use crate::cli::terminal::print_lines;
use chio_types::api::policies::{HashPrefix, PolicyText};

pub(crate) async fn show(admin: &Admin, prefix: &HashPrefix) -> Result<(), Failure> {
    let request = get(&["ext", "policies", prefix.as_str()]);
    let body = admin.client.send(request).await?;
    let PolicyText { files } = body.parse()?;
    if admin.json {
        return Ok(print_lines(body.lines())?);
    }
    for file in &files {
        if files.len() > 1 {
            print_lines([format!("# ==> {} <==", file.name)])?;
        }
        // A pipe gets the very bytes, so that their hash can be checked.
        if stdout().is_terminal() {
            print_lines(file.text.lines())?;
        } else {
            stdout().write_all(&file.bytes())?;
            if files.len() > 1 && !file.text.ends_with('\n') {
                print_lines([""])?;
            }
        }
    }
    Ok(stdout().flush()?)
}
