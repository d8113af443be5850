//! The commands whose work grows with the number of receipts.

use futures_util::future::try_join_all;

use super::Figures;
use super::team::{Team, USUAL_POLICY};
use crate::client::Session;
use crate::{Result, Site};

const SESSIONS: usize = 16;
/// Each with its number of runs. No search finds anything, and the second begins as ids and hashes do.
const COMMANDS: [(&str, usize); 11] = [
    ("admin receipts", 5),
    ("admin receipts --search nowhere", 5),
    ("admin receipts --search 0123456789abcdef", 5),
    ("admin receipts --principal nobody", 5),
    ("admin receipts export > export.jsonl", 3),
    ("admin receipts export --csv", 3),
    ("receipts verify export.jsonl --any-key", 3),
    ("policy replay policy.yaml export.jsonl", 3),
    ("policy suggest export.jsonl", 3),
    ("admin backup copy", 1),
    ("admin receipts prune --before 0s", 1),
];

pub(super) async fn measure(site: &Site, receipts: usize) -> Result<Figures> {
    let team = Team::new(site, USUAL_POLICY, false)?;
    let edge = team.start().await?;
    let mut sessions = Session::open_many(&edge, SESSIONS).await?;
    let fill = async |(index, session): (usize, &mut Session)| {
        for number in 0..receipts / SESSIONS {
            let path = format!("/workspace/part{index}/src/m{}/f{number}.rs", number % 50);
            session.arguments = format!(r#"{{"path":"{path}"}}"#);
            session.call("read_file").await?;
        }
        Result::Ok(())
    };
    try_join_all(sessions.iter_mut().enumerate().map(fill)).await?;
    let mut figures = Figures::new();
    for (line, runs) in COMMANDS {
        figures.extend(team.time(&edge, line, runs).await?);
    }
    edge.stop().await?;
    Ok(figures)
}
