//! Markdown for a CI job's summary. Whatever a server or a user wrote stands inside a code fence.

use std::fmt::Write;

use anyhow::Result;

use super::{Gate, Outcome, Report, Standing, tally, terminal, worst};
use crate::text::{printable, shorten};

/// With every requirement failing, the page still fits GitHub's limit of 1 MiB.
const LONGEST_FINDING: usize = 4500;
const LONGEST_STEP: usize = 50_000;

pub(crate) fn render(report: &Report) -> Result<String> {
    let mut page = match &report.gate {
        Some(gate) => format!(
            "## {}\n\n{}\n### Conformance of the new server\n\n",
            report.title(),
            steps_and_changes(gate)?
        ),
        None => format!("## Chio conformance: {}\n\n", report.headline()),
    };
    writeln!(page, "{}.\n", tally(&report.requirements))?;
    let problems = report
        .errors
        .iter()
        .map(|error| format!("error: {error}\n"));
    let problems: String = problems
        .chain(
            report
                .baseline_problems
                .iter()
                .map(|each| format!("baseline: {each}\n")),
        )
        .chain(
            terminal::notes(report)
                .into_iter()
                .map(|it| format!("note: {it}\n")),
        )
        .collect();
    page += &fenced(&format!("{problems}{}", report.provenance()));

    writeln!(
        page,
        "\n| Section | Verdict | Requirements |\n| --- | --- | --- |"
    )?;
    for (section, members) in report.sections() {
        let outcome = worst(&members);
        let emphasis = if outcome.falls_short() { "**" } else { "" };
        writeln!(
            page,
            "| {} | {emphasis}{outcome}{emphasis} | {} |",
            section.name,
            tally(members)
        )?;
    }

    for finding in report.findings() {
        let judged = finding.judged;
        let open = if judged.outcome == Outcome::Failed {
            " open"
        } else {
            ""
        };
        let reason = judged
            .reason
            .as_ref()
            .map_or(String::new(), |reason| format!("baseline: {reason}\n\n"));
        let mut explanation = format!("{reason}{}", terminal::explain(&finding));
        if explanation.len() > LONGEST_FINDING {
            explanation = format!(
                "{}\n\nrerun: {}",
                shorten(&explanation, LONGEST_FINDING),
                finding.rerun
            );
        }
        writeln!(
            page,
            "\n<details{open}><summary>{} ({}): {}</summary>\n",
            judged.id, judged.level, judged.outcome
        )?;
        writeln!(page, "{}\n</details>", fenced(&explanation))?;
    }
    Ok(page)
}

fn steps_and_changes(gate: &Gate) -> Result<String> {
    let mut page = "| Step | Verdict |\n| --- | --- |\n".to_owned();
    for step in &gate.steps {
        let emphasis = if step.verdict == Standing::Passed {
            ""
        } else {
            "**"
        };
        writeln!(
            page,
            "| {} | {emphasis}{}{emphasis} |",
            step.name, step.verdict
        )?;
    }
    for step in &gate.steps {
        let text = match step.name.as_str() {
            "changes" => console::strip_ansi_codes(&gate.changes.for_the_terminal()?).into_owned(),
            _ => step.problems.clone(),
        };
        if !text.is_empty() {
            let text = shorten(text.trim_end(), LONGEST_STEP);
            write!(page, "\n### Step: {}\n\n{}", step.name, fenced(&text))?;
        }
    }
    Ok(page)
}

fn fenced(text: &str) -> String {
    let longest_run = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{}\n{fence}\n", printable(text))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_text_can_close_its_fence() {
        assert_eq!(super::fenced("```\n<b>"), "````text\n```\n<b>\n````\n");
    }
}
