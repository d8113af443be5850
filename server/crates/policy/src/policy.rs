//! A loaded policy: replacing it, and what it grants.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::guards::{FileSystem, Guards, Protected, Secrets, ToolAccess, distinct_names};
use crate::hushspec::PolicyOptions;
use crate::layer::Layer;
use crate::location::Folders;
use crate::patterns::Names;
use crate::rules::Kernel;
use chio_syntax::source::{PolicyError, Source};
use chio_types::api::policies::{PolicyFile, PolicyText, policy_hash};
use chio_types::guard::GuardName;
use chio_types::scope::{CapabilityTemplate, Scope, ToolGrant};
use chio_types::tool_globs::is_glob;

/// What a policy must know of the server that it guards, and of the edge.
#[derive(Clone, Debug)]
pub struct Surroundings {
    pub folders: Folders,
    /// The edge's stores, keys and token files, which no call may touch.
    pub protected_files: Vec<PathBuf>,
}

impl Surroundings {
    /// For a child that inherits the edge's home and working folders.
    pub fn inherited(command: &[OsString], protected_files: Vec<PathBuf>) -> Self {
        Self {
            folders: Folders::of_this_process().serving(command),
            protected_files,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangedLists {
    pub tools: bool,
    pub resources: bool,
    pub prompts: bool,
}

/// A list of policy files: the grants of the first, and the guards of all.
pub struct Policy {
    hash: String,
    options: PolicyOptions,
    /// Never empty.
    pub(crate) layers: Vec<Arc<Layer>>,
    kernel: Kernel,
    capabilities: Vec<CapabilityTemplate>,
    pub(crate) file_system: FileSystem,
    /// A draft that is judged beside this policy, and only recorded.
    pub(crate) trial: Option<Box<Policy>>,
    /// Why a reload has left the draft out.
    pub(crate) trial_fault: Option<String>,
}

impl Policy {
    pub(crate) fn of(
        layers: Vec<Arc<Layer>>,
        options: &PolicyOptions,
        file_system: FileSystem,
    ) -> Self {
        let sources = layers.iter().flat_map(|it| &*it.sources);
        let (first, later) = (&layers[0].rules, layers[1..].iter());
        let is_whole = layers.iter().all(|it| it.emptiness().is_none());
        Self {
            hash: policy_hash(sources.map(Source::bytes)),
            options: options.clone(),
            kernel: later.fold(first.kernel.clone(), |all, it| {
                all.narrowed_by(&it.rules.kernel)
            }),
            capabilities: if is_whole {
                first.capabilities.clone()
            } else {
                Vec::new()
            },
            layers,
            file_system,
            trial: None,
            trial_fault: None,
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for layer in &self.layers {
            warnings.extend(
                layer
                    .rules
                    .warnings
                    .iter()
                    .cloned()
                    .chain(layer.emptiness()),
            );
        }
        warnings.extend(self.layers[1..].iter().flat_map(|it| it.ignored_grants()));
        let dead = self
            .rules()
            .filter(|rule| !self.may_grant_one_of(&rule.tools));
        warnings.extend(dead.map(|rule| format!("{}: the rule names no tool that the policy grants; write a tool's name as its server does", rule.place)));
        if self.capabilities.is_empty() {
            warnings.push("the policy grants nothing, so every call will be denied".to_owned());
        }
        warnings
    }

    fn may_grant_one_of(&self, tools: &Names) -> bool {
        let mut granted = self
            .scopes()
            .flat_map(|it| &it.grants)
            .map(|it| &it.tool_name);
        granted.any(|granted| {
            let covers_one = || {
                let glob = Names::from_iter([granted.clone()]);
                tools.iter().any(|it| glob.covers(it))
            };
            tools.covers(granted) || is_glob(granted) && covers_one()
        })
    }

    pub fn trial(&self) -> Option<&Self> {
        self.trial.as_deref()
    }

    pub fn trial_fault(&self) -> Option<&str> {
        self.trial_fault.as_deref()
    }

    /// The same policy for a child whose paths start elsewhere. No file is read again.
    pub fn in_folders(&self, folders: Folders) -> Result<Self, PolicyError> {
        let folders = folders.with_client_roots(self.options.offers_client_roots);
        let layers = self
            .layers
            .iter()
            .map(|it| it.in_folders(&self.options, &folders));
        let layers = layers.collect::<Result<_, _>>()?;
        let trial = self.trial().map(|it| it.in_folders(folders.clone()));
        let protected = self.file_system.protected.clone();
        Ok(Self {
            trial: trial.transpose()?.map(Box::new),
            ..Self::of(layers, &self.options, FileSystem { folders, protected })
        })
    }

    /// Refuses a reloaded policy that looks half-written, and logs each guard that it drops.
    pub fn replacing(self, previous: &Self) -> Result<Self, PolicyError> {
        let is_cut = |source: &&Source| previous.sources().any(|it| source.is_cut_from(it));
        if let Some(source) = self.sources().find(is_cut) {
            let file = source.path().display();
            return Err(PolicyError::Invalid(format!(
                "{file} looks half-written: it stops in the middle of a line that it had; if that is meant, end it with a line break"
            )));
        }
        let kept = self.guard_names();
        for guard in previous.guard_names() {
            if !kept.contains(&guard) {
                tracing::warn!("the reloaded policy drops the guard \"{guard}\"");
            }
        }
        Ok(self)
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.layers.iter().flat_map(|it| &*it.sources)
    }

    pub(crate) fn guards(&self) -> impl Iterator<Item = &Guards> + Clone {
        self.layers.iter().map(|it| it.guards())
    }

    pub(crate) fn secret_guards(&self) -> impl Iterator<Item = &Secrets> {
        self.guards().filter_map(|it| it.secrets.as_ref())
    }

    /// Its files, those that they extend, and those of its trial.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let of_trial = self.trial().into_iter().flat_map(Self::sources);
        self.sources().chain(of_trial).map(Source::path)
    }

    /// Protects all the files of the reader that it came from, in its trial too.
    pub fn protecting(mut self, protected: &Arc<Protected>) -> Self {
        self.trial = self.trial.map(|it| it.protecting(protected).into());
        self.file_system.protected = protected.clone();
        self
    }

    /// The [`policy_hash`] of its files in order, each followed by those that it extends.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The files behind its hash, as they were read.
    pub fn text(&self) -> PolicyText {
        let files = self.sources().map(|source| {
            let text = source.as_written();
            PolicyFile {
                hex: (text.as_bytes() != source.bytes()).then(|| hex::encode(source.bytes())),
                name: source.name(),
                text,
            }
        });
        PolicyText {
            files: files.collect(),
        }
    }

    /// That of the file which grants.
    pub fn name(&self) -> String {
        self.layers[0].source().name()
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn capabilities(&self) -> &[CapabilityTemplate] {
        &self.capabilities
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.capabilities().iter().map(|it| &it.scope)
    }

    /// The grant that a new session would use for this tool.
    pub fn tool_grant(&self, server_id: &str, tool: &str) -> Option<&ToolGrant> {
        let found = self
            .scopes()
            .find_map(|scope| scope.tool_grant(server_id, tool));
        found.map(|(_, grant)| grant)
    }

    /// The lists that a client may see change when this policy takes the place of `previous`.
    pub fn changed_lists(&self, previous: &Self) -> ChangedLists {
        fn differ<T: PartialEq>(policies: [&Policy; 2], list: fn(&Scope) -> &[T]) -> bool {
            let [now, before] = policies.map(|policy| policy.scopes().flat_map(list));
            now.ne(before)
        }
        let both = [self, previous];
        let [now, before] = both.map(|it| it.tool_access().map(ToolAccess::rules_on_names));
        ChangedLists {
            tools: differ(both, |scope| &scope.grants)
                || now.ne(before)
                || self.guards_secrets() != previous.guards_secrets(),
            resources: differ(both, |scope| &scope.resource_grants),
            prompts: differ(both, |scope| &scope.prompt_grants),
        }
    }

    /// Whether it masks secrets in results. A tool's `outputSchema` must then admit the mask.
    pub fn guards_secrets(&self) -> bool {
        self.secret_guards().next().is_some()
    }

    fn tool_access(&self) -> impl Iterator<Item = &ToolAccess> {
        self.guards().filter_map(|it| it.tool_access.as_ref())
    }

    /// A misspelt `--server-id` would otherwise show only as an empty tool list.
    pub fn warn_if_meant_for_another_server(&self, server_id: &str) {
        let prefix = format!("{server_id}__");
        for rule in self
            .rules()
            .filter(|rule| rule.tools.iter().any(|it| it.starts_with(&prefix)))
        {
            tracing::warn!(
                "{}: a rule sees the server's own name of a tool, without `{prefix}`",
                rule.place
            );
        }
        let grants = self.scopes().flat_map(|scope| &scope.grants);
        let servers: BTreeSet<&str> = grants.map(|grant| grant.server_id.as_str()).collect();
        if !servers.is_empty() && !servers.contains("*") && !servers.contains(server_id) {
            tracing::warn!(
                server_id,
                ?servers,
                "the policy grants no tool on this server"
            );
        }
    }

    /// False when tool access refuses the tool whatever its arguments.
    pub fn offers_tool(&self, tool: &str, has_approvals: bool) -> bool {
        self.tool_access()
            .all(|access| access.offers(tool, has_approvals))
    }

    /// The enabled guards, by the names that their denials carry.
    pub fn guard_names(&self) -> Vec<GuardName> {
        distinct_names(self.guards().flat_map(Guards::iter))
    }

    /// Whether any layer has a `max_args_size`.
    pub fn limits_the_size(&self) -> bool {
        self.tool_access().any(|it| it.max_args_size.is_some())
    }

    /// The names that tool access lists, in any of its lists.
    pub fn named_tools(&self) -> impl Iterator<Item = &str> {
        let lists = self.tool_access().flat_map(|it| it.rules_on_names().0);
        lists.flat_map(|names| names.iter())
    }
}
