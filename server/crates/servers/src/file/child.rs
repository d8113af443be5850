//! Reading the entry of a server that the edge starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::entry::{WrittenSandbox, WrittenServer};
use super::env_file;
use super::variables::{Gaps, Reader};
use crate::handed::Handed;
use crate::launch::{Child, PathTemplate, SandboxTemplate, Template};
use chio_policy::PolicyError;
use chio_types::secret::Secret;
use chio_upstream::sandbox::Sandbox;

/// What a child gets of the edge's environment.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
];

/// Such a line can never start, and its passwords would be shown as part of the program's name.
fn is_a_command_line(command: &str) -> bool {
    let is_an_argument = |word: &str| word.starts_with('-') || word.contains([':', '=']);
    match &Vec::from_iter(command.split_whitespace())[..] {
        [] => false,
        [word] => word.contains("://"),
        [first, rest @ ..] => !first.contains('/') || rest.iter().copied().any(is_an_argument),
    }
}

/// With the secrets that it is handed.
pub(super) fn read(
    entry: &WrittenServer,
    env_file: Option<&Path>,
    reader: &Reader<'_>,
) -> Result<(Child, Vec<Secret>), PolicyError> {
    let project = reader.context.project();
    let command = entry.command.as_deref().filter(|it| !it.trim().is_empty());
    let command = command
        .ok_or_else(|| reader.invalid("command", "the server needs a command, or a `url`"))?;
    let cwd = entry.cwd.as_deref().unwrap_or(".");
    let mut child = Child {
        program: match reader.text("command", command)? {
            name if !name.contains('/') => name.into(),
            _ => reader.path("command", command, project)?.into(),
        },
        args: arguments(entry, reader)?,
        hidden_args: Vec::new(),
        env: environment(entry, env_file, reader)?,
        cwd: reader.path_template("cwd", cwd, project, Gaps::Name)?,
        sandbox: entry
            .sandbox
            .as_ref()
            .map(|it| sandbox(it, reader))
            .transpose()?,
    };
    if is_a_command_line(command) && !Path::new(&child.program).exists() {
        let problem = "it names one program; put the other words in `args`";
        return Err(reader.invalid("command", problem));
    }
    let mut words = vec![child.program.clone()];
    words.extend(child.args.iter().map(|it| OsString::from(it.outline())));
    let mut variables = Vec::from_iter(reader.expanded.take());
    // A value was kept out of the file for a reason, unless it is only a path.
    let is_no_path = |it: &String| !it.is_empty() && !it.starts_with('/');
    let expanded = Vec::from_iter(variables.iter().map(|it| it.1.clone()).filter(is_no_path));
    variables.extend(
        child
            .env
            .iter()
            .map(|(name, it)| (name.clone(), it.outline())),
    );
    let variables = variables.iter().map(|(name, value)| (name, value));
    let handed = Handed::read(&child.cwd.common(), &words, variables);
    let is_hidden =
        |word: String| handed.may_be_in(&word) || expanded.iter().any(|it| word.contains(it));
    child.hidden_args = child
        .args
        .iter()
        .map(Template::outline)
        .map(is_hidden)
        .collect();
    Ok((child, handed.finish()))
}

fn arguments(entry: &WrittenServer, reader: &Reader<'_>) -> Result<Vec<Template>, PolicyError> {
    let words = entry.args.iter().flatten().enumerate();
    let words = words.map(|(index, word)| {
        let key = format!("args[{index}]");
        if reader.lacks_a_comma(&key) {
            return Err(reader.invalid(&key, "the argument holds a space, and may be meant as two: add the missing comma, mend the indentation, or put it in quotes"));
        }
        reader.template(&key, word, Gaps::Name)
    });
    words.collect()
}

/// `env` goes over `envFile`, and that over what is inherited.
fn environment(
    entry: &WrittenServer,
    env_file: Option<&Path>,
    reader: &Reader<'_>,
) -> Result<BTreeMap<String, Template>, PolicyError> {
    let inherited = INHERITED
        .iter()
        .filter_map(|name| Some(((*name).to_owned(), (reader.context.environment)(name)?)));
    let of_file = env_file.map(|it| variables_in(it, reader)).transpose()?;
    let given = inherited.chain(of_file.into_iter().flatten());
    let mut env = BTreeMap::from_iter(given.map(|(name, value)| (name, value.as_str().into())));
    for (name, value) in entry.env.iter().flatten() {
        if name.is_empty()
            || name.contains(['=', '\0'])
            || value.is_none() && name.contains([':', ' '])
        {
            return Err(reader.invalid(
                "env",
                "a variable's name must not be empty or hold `=`: write `NAME: value`",
            ));
        }
        // The path guards know the home folder, and know no secrets.
        let gaps = if name == "HOME" {
            Gaps::Name
        } else {
            Gaps::NameAndSecrets
        };
        match value {
            Some(value) => env.insert(
                name.clone(),
                reader.template(&format!("env.{name}"), value, gaps)?,
            ),
            None => env.remove(name),
        };
    }
    Ok(env)
}

fn variables_in(file: &Path, reader: &Reader<'_>) -> Result<Vec<(String, String)>, PolicyError> {
    let text = reader.file("envFile", file)?.unwrap_or_default();
    let mut variables = env_file::parse(&text).map_err(|line| {
        let problem = "expected `NAME=value`, with quotes only around the whole value";
        reader.invalid(
            "envFile",
            format!("{}, line {line}: {problem}", file.display()),
        )
    })?;
    for (name, _) in variables.extract_if(.., |(name, _)| name.starts_with("CHIO_")) {
        reader.warn(
            "envFile",
            format!("{name} is the edge's own, and is left out"),
        );
    }
    Ok(variables)
}

fn sandbox(written: &WrittenSandbox, reader: &Reader<'_>) -> Result<SandboxTemplate, PolicyError> {
    let paths = |list: &str, paths: &[String]| -> Result<Vec<PathTemplate>, PolicyError> {
        let paths = paths.iter().enumerate().map(|(index, path)| {
            let key = format!("sandbox.{list}[{index}]");
            reader.path_template(&key, path, reader.context.folder, Gaps::Name)
        });
        paths.collect()
    };
    let (read, write) = (
        paths("read", &written.read)?,
        paths("write", &written.write)?,
    );
    let common =
        |list: &[PathTemplate]| -> Vec<PathBuf> { list.iter().map(PathTemplate::common).collect() };
    Ok(SandboxTemplate {
        common: Sandbox {
            read: common(&read),
            write: common(&write),
            network: written.network,
            protected: Vec::new(),
        },
        read,
        write,
    })
}
