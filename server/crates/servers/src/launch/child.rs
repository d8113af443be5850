//! A server that the edge starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::template::{Filling, PathTemplate, Template};
use chio_policy::Folders;
use chio_upstream::sandbox::Sandbox;

#[derive(Clone, PartialEq, Eq)]
pub struct Child {
    pub program: OsString,
    pub(crate) args: Vec<Template>,
    /// For each argument, whether it may hold a secret.
    pub(crate) hidden_args: Vec<bool>,
    /// The child's whole environment.
    pub(crate) env: BTreeMap<String, Template>,
    pub(crate) cwd: PathTemplate,
    pub(crate) sandbox: Option<SandboxTemplate>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SandboxTemplate {
    pub read: Vec<PathTemplate>,
    pub write: Vec<PathTemplate>,
    /// With the folders that hold those of every caller.
    pub common: Sandbox,
}

/// One caller's child.
pub(crate) struct Process {
    /// The command, and then its arguments.
    pub words: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub sandbox: Option<Sandbox>,
}

impl Child {
    pub(crate) fn fill(&self, filling: &Filling<'_>) -> Process {
        let args = self.args.iter().map(|it| it.fill(filling).into());
        let env = self
            .env
            .iter()
            .map(|(name, it)| (name.clone(), it.fill(filling)));
        let paths = |list: &[PathTemplate]| list.iter().map(|it| it.fill(filling)).collect();
        Process {
            words: [self.program.clone()].into_iter().chain(args).collect(),
            env: env.collect(),
            cwd: self.cwd.fill(filling),
            sandbox: self.sandbox.as_ref().map(|it| Sandbox {
                read: paths(&it.read),
                write: paths(&it.write),
                ..it.common.clone()
            }),
        }
    }

    /// What the children of all callers need, and can reach between them.
    pub(crate) fn common(&self) -> Process {
        Process {
            cwd: self.cwd.common(),
            sandbox: self.sandbox.as_ref().map(|it| it.common.clone()),
            ..self.fill(&Filling::sample())
        }
    }

    pub(super) fn folders_vary(&self) -> bool {
        let mut starts = self
            .args
            .iter()
            .chain([&self.cwd.path])
            .chain(self.env.get("HOME"));
        starts.any(Template::varies)
    }

    pub(super) fn folders(&self, filling: &Filling<'_>) -> Folders {
        let Process {
            words, env, cwd, ..
        } = self.fill(filling);
        let folders = Folders::new(env.get("HOME").map(Path::new), &cwd).serving(&words);
        // A caller's folders may be made after the caller has first come.
        let own = self
            .args
            .iter()
            .filter(|it| it.varies() || self.cwd.path.varies());
        own.fold(folders, |folders, it| {
            folders.serving_folder(&it.fill(filling))
        })
    }
}
