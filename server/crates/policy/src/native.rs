//! The native format: `kernel`, `capabilities` and `guards`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::guards::{CANNOT_ENFORCE, Guards, Loader, NativeBlocks, ToolAccess, is_refused_key};
use crate::location::Folders;
use crate::patterns::{Name, Prefix, ToolGlob, check_glob_count};
use crate::rules::{Kernel, Rules};
use chio_syntax::source::{PolicyError, Source};
use chio_types::scope::{
    CapabilityTemplate, Grants, Operation, PromptGrant, ResourceGrant, ToolGrant,
};

const DEFAULT_TTL: u64 = 300;
const DEFAULT_MAX_TTL: u64 = 3600;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    kernel: KernelBlock,
    capabilities: Capabilities,
    guards: NativeBlocks,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct KernelBlock {
    max_capability_ttl: Option<u64>,
    allow_sampling: bool,
    allow_sampling_tool_use: bool,
    allow_elicitation: bool,
    allow_ephemeral_receipt_log: Option<bool>,
    allow_ephemeral_revocation_store: Option<bool>,
    durable_admission_mode: Option<AdmissionMode>,
    require_web3_evidence: bool,
    // Accepted and ignored: this server admits every call durably, chains every receipt, and
    // delegates nothing.
    #[serde(rename = "allow_unsafe_durable_admission_off")]
    _allow_unsafe_durable_admission_off: bool,
    #[serde(rename = "checkpoint_batch_size")]
    _checkpoint_batch_size: u64,
    #[serde(rename = "delegation_depth_limit")]
    _delegation_depth_limit: u64,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AdmissionMode {
    Off,
    Monetary,
    SideEffecting,
    All,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Capabilities {
    default: GrantLists,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GrantLists {
    tools: Vec<ToolGrantBlock>,
    resources: Vec<ResourceGrantBlock>,
    prompts: Vec<PromptGrantBlock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolGrantBlock {
    server: Name,
    tool: ToolGlob,
    operations: Option<Vec<Operation>>,
    ttl: Option<u64>,
    max_invocations: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceGrantBlock {
    uri: Prefix,
    operations: Option<Vec<Operation>>,
    ttl: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PromptGrantBlock {
    prompt: Prefix,
    operations: Option<Vec<Operation>>,
    ttl: Option<u64>,
}

pub(crate) fn read(source: &Source, folders: &Folders) -> Result<Rules, PolicyError> {
    source.refuse_likely_mistakes("guards")?;
    let document: Document = source.parse_refusing(is_refused_key)?;
    let kernel = document.kernel;
    if kernel.require_web3_evidence {
        return Err(source.invalid("kernel.require_web3_evidence", CANNOT_ENFORCE));
    }
    let max_ttl = kernel.max_capability_ttl.unwrap_or(DEFAULT_MAX_TTL);
    if max_ttl == 0 {
        return Err(source.invalid("kernel.max_capability_ttl", TOO_SHORT));
    }
    let (mut guards, mut loader) = (Guards::always_on(), Loader::new(source, folders));
    document.guards.compile(&mut guards, &mut loader)?;
    let grants = document.capabilities.default;
    Ok(Rules {
        capabilities: grants.templates(source, max_ttl, guards.tool_access.as_ref())?,
        kernel: Kernel {
            allow_sampling: kernel.allow_sampling,
            allow_sampling_tool_use: kernel.allow_sampling_tool_use,
            allow_elicitation: kernel.allow_elicitation,
            allow_ephemeral_receipt_log: kernel.allow_ephemeral_receipt_log,
            allow_ephemeral_revocation_store: kernel.allow_ephemeral_revocation_store,
            admission_off: kernel.durable_admission_mode == Some(AdmissionMode::Off),
        },
        guards,
        warnings: loader.warnings,
        placements: loader.placements,
    })
}

const TOO_SHORT: &str = "a capability must last at least 1 second";

impl GrantLists {
    /// One capability for each lifetime, the shortest first.
    fn templates(
        self,
        source: &Source,
        max_ttl: u64,
        access: Option<&ToolAccess>,
    ) -> Result<Vec<CapabilityTemplate>, PolicyError> {
        let lifetime = |list: &str, index: usize, ttl: Option<u64>| {
            let key = format!("capabilities.default.{list}[{index}].ttl");
            match ttl.unwrap_or(DEFAULT_TTL) {
                0 => Err(source.invalid(&key, TOO_SHORT)),
                ttl if ttl > max_ttl => Err(source.invalid(
                    &key,
                    format!(
                        "default capability TTL {ttl} exceeds kernel max_capability_ttl {max_ttl}"
                    ),
                )),
                ttl => Ok(ttl),
            }
        };
        check_glob_count(self.tools.iter().map(|it| &it.tool))
            .map_err(|problem| source.invalid("capabilities.default.tools", problem))?;
        let mut scopes: BTreeMap<u64, Grants> = BTreeMap::new();
        if self.tools.is_empty() && access.is_some() {
            scopes.entry(max_ttl).or_default().grants = ToolAccess::grants(access);
        }
        for (index, grant) in self.tools.into_iter().enumerate() {
            let ttl = lifetime("tools", index, grant.ttl)?;
            let scope = scopes.entry(ttl).or_default();
            scope.grants.push(ToolGrant {
                server_id: grant.server.0,
                tool_name: grant.tool.0,
                operations: grant.operations.unwrap_or(vec![Operation::Invoke]),
                max_invocations: grant.max_invocations,
            });
        }
        for (index, grant) in self.resources.into_iter().enumerate() {
            let ttl = lifetime("resources", index, grant.ttl)?;
            let scope = scopes.entry(ttl).or_default();
            scope.resource_grants.push(ResourceGrant {
                uri_pattern: grant.uri.0,
                operations: grant.operations.unwrap_or(vec![Operation::Read]),
            });
        }
        for (index, grant) in self.prompts.into_iter().enumerate() {
            let ttl = lifetime("prompts", index, grant.ttl)?;
            let scope = scopes.entry(ttl).or_default();
            scope.prompt_grants.push(PromptGrant {
                prompt_name: grant.prompt.0,
                operations: grant.operations.unwrap_or(vec![Operation::Get]),
            });
        }
        let granting = scopes.into_iter().filter(|(_, scope)| !scope.is_empty());
        Ok(granting
            .map(|(ttl_seconds, scope)| CapabilityTemplate {
                ttl_seconds,
                scope: scope.into(),
            })
            .collect())
    }
}
