//! `chio-conformance list` and `explain`: what the suite checks, without running anything.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;

use super::print;
use crate::mode::Modes;
use crate::requirements::{self, Level};
use crate::scenarios::Scenario;
use crate::scenarios::survey;
use crate::selection::Selection;
use crate::{scenarios, snapshot};

const PREAMBLE: &str = include_str!("../../../fixtures/requirements-preamble.md");

#[derive(clap::Args)]
pub(crate) struct ListOptions {
    /// Print the requirements as a Markdown page
    #[arg(long)]
    markdown: bool,
    /// Print the requirements, the scenarios and the modes as JSON
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
}

pub(crate) fn list(options: &ListOptions) -> Result<()> {
    print(&if options.markdown {
        markdown()?
    } else if options.json {
        json()?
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
    writeln!(text, "\nThe survey, which `gate` adds")?;
    for part in survey::all() {
        writeln!(text, "  {}", part.name)?;
    }
    writeln!(text, "\nModes, for --mode")?;
    for mode in Modes::ALL.iter() {
        writeln!(text, "  {mode}")?;
    }
    Ok(text)
}

fn json() -> Result<String> {
    let requirements = requirements::all().map(|(section, it)| {
        json!({
            "id": it.id, "level": it.level, "text": it.text, "section": section.name, "profile": section.profile,
            "scenarios": Vec::from_iter(scenarios::checking(&it.id).map(|scenario| scenario.name)),
        })
    });
    let by_default = Selection::default().resolved()?;
    let scenarios = scenarios::all().map(|it| {
        json!({
            "name": it.name, "steps": it.steps, "requirements": it.requirements,
            "modes": Vec::from_iter(it.modes.iter()), "default_modes": by_default.modes_of(it),
        })
    });
    let catalogue = json!({
        "version": 1,
        "requirements": Vec::from_iter(requirements),
        "scenarios": Vec::from_iter(scenarios),
        "modes": Vec::from_iter(Modes::ALL.iter()),
    });
    Ok(format!("{catalogue:#}\n"))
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

/// `id` is that of a requirement, or the name of a scenario.
pub(crate) fn explain(id: &str) -> Result<()> {
    if let Some(scenario) = scenarios::all().find(|it| it.name == id) {
        let (told, checked) = (tell(scenario)?, scenario.requirements.join(", "));
        return print(&format!(
            "{told}\nIt checks {checked}.\nRun it: chio-conformance run --server PATH --scenario {id}\n"
        ));
    }
    if let Some(part) = survey::all().find(|it| it.name == id) {
        let told = tell(part)?;
        return print(&format!(
            "{told}\nIt judges nothing: `gate` compares two builds' replies to it.\n"
        ));
    }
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
        write!(text, "\n{}", tell(scenario)?)?;
    }
    writeln!(
        text,
        "\nRun it: chio-conformance run --server PATH --requirement {}",
        requirement.id
    )?;
    print(&text)
}

/// Its steps and its snapshots.
fn tell(scenario: &Scenario) -> Result<String> {
    let mut text = format!("Scenario {}\n", scenario.name);
    for (number, step) in (1..).zip(scenario.steps) {
        writeln!(text, "  {number}. {step}")?;
    }
    for (_, name) in snapshot::names().filter(|(owner, _)| *owner == scenario.name) {
        if let Some(stored) = snapshot::stored(scenario.name, name) {
            writeln!(text, "  snapshot {name}:")?;
            for line in format!("{stored:#}").lines() {
                writeln!(text, "    {line}")?;
            }
        }
    }
    Ok(text)
}
