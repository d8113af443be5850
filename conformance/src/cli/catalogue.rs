//! `chio-conformance list` and `explain`: what the suite checks, without running anything.

use std::fmt::Write;

use anyhow::Result;

use super::print;
use crate::requirements::{self, Level};
use crate::{scenarios, snapshot};

const PREAMBLE: &str = include_str!("../../../fixtures/requirements-preamble.md");

#[derive(clap::Args)]
pub struct ListOptions {
    /// Print the requirements as a Markdown page
    #[arg(long)]
    markdown: bool,
}

pub fn list(options: &ListOptions) -> Result<()> {
    print(&if options.markdown {
        markdown()?
    } else {
        plain()?
    })
}

fn plain() -> Result<String> {
    let mut text = String::new();
    for section in requirements::sections() {
        writeln!(
            text,
            "{}: {} (profile {})",
            section.name, section.title, section.profile
        )?;
        for requirement in &section.requirements {
            writeln!(
                text,
                "  {:<13} {:<7} {}",
                requirement.id,
                requirement.level.to_string(),
                requirement.text
            )?;
        }
        writeln!(text)?;
    }
    writeln!(text, "Scenarios")?;
    for scenario in scenarios::all() {
        writeln!(
            text,
            "  {}: {}",
            scenario.name,
            scenario.requirements.join(", ")
        )?;
    }
    Ok(text)
}

fn markdown() -> Result<String> {
    let mut page = PREAMBLE.to_owned();
    for section in requirements::sections() {
        writeln!(page, "\n## {}\n", section.name)?;
        let scope = section
            .scope
            .as_ref()
            .map_or(String::new(), |scope| format!(" {scope}"));
        writeln!(
            page,
            "{}, in the `{}` profile.{scope}\n",
            section.title, section.profile
        )?;
        writeln!(page, "| Id | Level | Requirement |\n| --- | --- | --- |")?;
        for requirement in &section.requirements {
            writeln!(
                page,
                "| {} | {} | {} |",
                requirement.id, requirement.level, requirement.text
            )?;
        }
    }
    Ok(page)
}

pub fn explain(id: &str) -> Result<()> {
    let (section, requirement) = requirements::find(id)?;
    let mut text = format!(
        "{} ({}, profile {})\n{}\n",
        requirement.id, requirement.level, section.profile, requirement.text
    );
    if let Some(scope) = &section.scope {
        writeln!(text, "In this section: {scope}")?;
    }
    if requirement.level == Level::Inner {
        writeln!(
            text,
            "\nIt cannot be seen from outside, so an implementation's own tests must hold it."
        )?;
        return print(&text);
    }
    for scenario in scenarios::checking(&requirement.id) {
        writeln!(text, "\nScenario {}", scenario.name)?;
        for (_, name) in snapshot::names().filter(|(owner, _)| *owner == scenario.name) {
            if let Some(stored) = snapshot::stored(scenario.name, name) {
                writeln!(text, "  snapshot {name}: {stored}")?;
            }
        }
    }
    writeln!(
        text,
        "\nRun it: chio-conformance run --requirement {}",
        requirement.id
    )?;
    print(&text)
}
