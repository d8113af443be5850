//! Putting an edge together, and handing each part what it uses.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::config::ServeArgs;
use super::continuity;
use super::error::StartError;
use super::process::{self, Capacity};
use super::secrets::Secrets;
use super::servers::{self, Definition};
use super::{recorded, removed};
use crate::http::listener::{self, ConnectionLimits};
use crate::http::tls::Tls;
use crate::http::{Router, admin, mcp, probes};
use crate::monitor::Monitor;
use chio_auth::Authenticator;
use chio_gateway::Gateway;
use chio_gateway::approvals::Approvals;
use chio_gateway::session::{Ledger, LedgerLimits};
use chio_notify::{Traces, Webhook};
use chio_servers::{Names, Roster, Servers};
use chio_trust::audit::{self, History, Loaded, PolicyTexts, Stores};
use chio_types::clock::UnixSeconds;
use chio_types::metrics::Metrics;
use chio_types::quota::{Fairness, Quota};
use chio_types::secret::Secret;

/// How long calls in flight may hold a stop.
const STOP_GRACE: Duration = Duration::from_secs(25);
/// How long the calls that were cut off get to write their receipts and replies.
const LAST_WRITES: Duration = Duration::from_secs(3);
const SESSIONS_STAY: &str = "the tokens file is empty, cut short or broken, so the callers that it lacks are refused, but their sessions stay until a reload of a whole file; a file with only a comment removes everyone";

pub(crate) struct Edge {
    args: ServeArgs,
    definition: Definition,
    secrets: Secrets,
    tls: Option<Arc<Tls>>,
    webhook: Option<Webhook>,
    traces: Traces,
    capacity: Capacity,
    fairness: Fairness,
    parts: Arc<admin::Parts>,
}

impl Edge {
    /// Validates all that it can before it creates any store.
    pub(crate) async fn assemble(
        args: ServeArgs,
        definition: Definition,
        auth: Authenticator,
        tls: Option<Arc<Tls>>,
        admin_address: SocketAddr,
        traces: Traces,
    ) -> Result<Self, StartError> {
        let (timings, limits) = (args.validate(&auth)?, args.limits);
        let capacity = process::fit_descriptors(
            limits.max_sessions,
            !args.shared_hosted_owner,
            limits.max_connections,
        );
        let (servers, metrics) = (Arc::<Servers>::default(), Arc::<Metrics>::default());
        definition.check_access(&auth)?;
        let webhook = args.approval_webhook.as_ref().map(|url| {
            let page = args.approvals_page(admin_address);
            Webhook::start(url, args.approval_webhook_secret.as_ref(), page, &metrics)
        });
        let (webhook, listener) = webhook.transpose()?.unzip();
        let (secrets, mut known) = (
            own_secrets(&args, &auth, &traces),
            Secrets::new(&args.command, auth.presented_tokens()),
        );
        let roster = Roster {
            names: Names::new(args.auth.profile()).reserving(&auth.static_principals()),
            secrets: args.read_caller_secrets()?,
        };
        let masked = known.update(&secrets, &definition, &roster);
        definition.apply_roster(roster, &servers);
        definition.apply(None, &args, &servers, &metrics, &secrets)?;
        let Stores {
            trust,
            audit,
            sessions,
        } = audit::open(&args.trust.config(), definition.store_rules()).await?;

        let fairness = Fairness::default();
        fairness.set(!auth.has_one_principal());
        let memory = Quota::of_bytes(limits.bytes_in_flight(), &fairness);
        let ledger_limits = LedgerLimits {
            sessions: Quota::of_slots(capacity.sessions, &fairness),
            memory: memory.clone(),
            tombstones: limits.max_tombstones,
            backlog_bytes: limits.max_backlog_bytes,
            renews: args.gateway().keep_sessions,
        };
        let ledger = Arc::new(Ledger::open(sessions.clone(), timings, ledger_limits).await?);
        if let Some(records) = &sessions {
            continuity::check_revocation_store(
                records,
                &ledger,
                &trust.configured,
                definition.store_rules(),
            )
            .await?;
        }
        continuity::recover_from_restore(&audit, &ledger).await?;
        servers::retire(Vec::new(), &servers, &ledger);
        let ended_sessions = removed::end_sessions(&definition, &auth, &ledger);
        let (history, policy_texts) = (History::open(&audit).await?, PolicyTexts::open(&audit)?);
        policy_texts.keep(recorded::policy_texts(&definition)).await;
        let (auth, approvals) = (
            Arc::new(auth),
            Arc::new(Approvals::new(limits.max_held_calls, &fairness, listener)),
        );
        let parts = chio_gateway::Parts {
            servers: servers.clone(),
            auth: auth.clone(),
            ledger: ledger.clone(),
            trust: trust.clone(),
            audit: audit.clone(),
            approvals: approvals.clone(),
            metrics: metrics.clone(),
            memory,
            tracer: traces.tracer(),
        };
        let gateway = Arc::new(Gateway::new(args.gateway(), parts, &fairness));
        gateway.mask(masked);
        continuity::watch_plane_store(&audit, &ledger, &gateway, args.trust.accept_new_plane)
            .await?;
        let watch = gateway.clone().watch_tools();
        tokio::spawn(gateway.stopping.clone().run_until_cancelled_owned(watch));
        let monitor = Arc::new(Monitor {
            gateway: gateway.clone(),
            ledger: ledger.clone(),
            servers: servers.clone(),
            approvals: approvals.clone(),
            audit: audit.clone(),
            metrics,
            started_at: UnixSeconds::now(),
            policy_texts,
            lost_spans: traces.lost.clone(),
            reload_faults: Default::default(),
        });
        let parts = Arc::new(admin::Parts {
            auth,
            about: args.about(),
            trust,
            audit,
            ledger,
            servers,
            gateway,
            approvals,
            monitor,
            history,
        });
        let edge = Self {
            args,
            definition,
            secrets: known,
            tls,
            webhook,
            traces,
            capacity,
            fairness,
            parts,
        };
        edge.record("start", &[], &[], ended_sessions).await;
        Ok(edge)
    }

    async fn record(
        &self,
        operation: &str,
        faults: &[String],
        warnings: &[String],
        ended_sessions: usize,
    ) {
        let Some(history) = &self.parts.history else {
            return;
        };
        let (auth, roster) = (&self.parts.auth, self.parts.servers.callers.roster());
        let loaded = Loaded {
            operation,
            configuration: recorded::configuration(&self.definition, &self.args, auth, &roster),
            faults,
            warnings,
            ended_sessions,
            is_secret: self.parts.gateway.secret_finder(),
        };
        history.record(loaded).await;
    }

    /// The routes of the MCP socket, and the admin routes.
    pub(crate) fn routers(&self) -> (Router, Router) {
        let (limits, parts) = (&self.args.limits, &self.parts);
        let mcp = mcp::router(mcp::Transport {
            options: self.args.transport(),
            by_address: mcp::RateLimit::new(limits.mcp_rate_limit, limits.max_rate_limit_peers),
            by_principal: mcp::RateLimit::new(limits.mcp_rate_limit, limits.max_rate_limit_peers),
            auth: parts.auth.clone(),
            servers: parts.servers.clone(),
            gateway: parts.gateway.clone(),
            metrics: parts.monitor.metrics.clone(),
        });
        (
            mcp.merge(probes::router(parts.monitor.clone())),
            admin::router(self.parts.clone(), limits.request_timeout),
        )
    }

    pub(crate) fn listen(
        &self,
        socket: TcpListener,
        router: Router,
    ) -> impl Future<Output = ()> + use<> {
        let limits = ConnectionLimits {
            open: Quota::of_slots(self.capacity.connections, &self.fairness),
            spare: self.capacity.spare_connections,
            timeout: self.args.limits.request_timeout,
        };
        let stop = self.parts.gateway.stopping.clone();
        listener::serve(socket, router, self.tls.clone(), limits, stop)
    }

    pub(crate) fn reap_sessions(&self) -> impl Future<Output = ()> + use<> {
        let (auth, ledger) = (self.parts.auth.clone(), self.parts.ledger.clone());
        async move {
            tokio::join!(
                ledger.reap_forever(),
                removed::watch_end_dates(&auth, &ledger)
            );
        }
    }

    pub(crate) async fn reload(&mut self) {
        let parts = &self.parts;
        let read = Definition::read(&self.args, Some(&self.definition));
        if let Ok(definition) = &read {
            (parts.monitor.policy_texts)
                .keep(recorded::policy_texts(definition))
                .await;
        }
        let tokens = parts.auth.reload();
        let certificate = self.tls.as_deref().map_or(Ok(()), Tls::reload);
        self.fairness.set(!parts.auth.has_one_principal());
        let secrets = own_secrets(&self.args, &parts.auth, &self.traces);
        let (metrics, previous) = (&parts.monitor.metrics, Some(&self.definition));
        let read = read.and_then(|it| it.check_access(&parts.auth).map(|()| it));
        let in_force = read.as_ref().unwrap_or(&self.definition);
        let before = parts.servers.callers.roster();
        let (caller_secrets, secrets_fault) = match self.args.read_caller_secrets() {
            Ok(read) => (read, None),
            Err(error) => (before.secrets.clone(), Some(error)),
        };
        let roster = Roster {
            names: before
                .names
                .clone()
                .reserving(&parts.auth.static_principals()),
            secrets: caller_secrets,
        };
        parts
            .gateway
            .mask(self.secrets.update(&secrets, in_force, &roster));
        self.definition.apply_roster(roster, &parts.servers);
        let policies = read.and_then(|definition| {
            // No new child starts before all the old ones are retired.
            let _reloading = parts.servers.leaving.token();
            let retired =
                definition.apply(previous, &self.args, &parts.servers, metrics, &secrets)?;
            servers::retire(retired, &parts.servers, &parts.ledger);
            Ok(definition)
        });
        let policies = policies.map(|definition| self.definition = definition);
        let ended_sessions = removed::end_sessions(&self.definition, &parts.auth, &parts.ledger);
        parts.gateway.note_reload();
        let faults = [
            certificate.as_ref().err().map(ToString::to_string),
            tokens.as_ref().err().map(ToString::to_string),
            secrets_fault.as_ref().map(ToString::to_string),
            policies.as_ref().err().map(ToString::to_string),
        ];
        let in_force = parts.servers.all().into_iter().flat_map(|it| it.policies());
        let of_trials =
            BTreeSet::from_iter(in_force.filter_map(|it| it.trial_fault().map(str::to_owned)));
        let faults = Vec::from_iter(faults.into_iter().flatten());
        let mut warnings = Vec::from_iter(of_trials);
        *parts.monitor.reload_faults.lock() = [&faults[..], &warnings].concat();
        if parts.auth.static_groups().is_none() {
            tracing::warn!("{SESSIONS_STAY}");
            warnings.push(SESSIONS_STAY.to_owned());
        }
        metrics.reloaded(
            policies.is_ok(),
            tokens.is_ok() && secrets_fault.is_none() && certificate.is_ok(),
        );
        self.record("reload", &faults, &warnings, ended_sessions)
            .await;
        parts.monitor.policy_texts.share().await;
        if let Err(error) = tokens {
            tracing::error!(%error, "only the good lines of the token files hold");
        }
        if let Some(error) = secrets_fault {
            tracing::error!(%error, "the callers' secrets were not reloaded; those before still hold");
        }
        match (policies, &self.definition) {
            (Ok(()), Definition::One(policy)) => {
                tracing::info!(hash = policy.hash(), "policy reloaded")
            }
            (Ok(()), Definition::Several(_)) => tracing::info!("servers reloaded"),
            (Err(error), Definition::One(_)) => {
                tracing::error!(%error, "policy not reloaded; the one before still holds")
            }
            (Err(error), Definition::Several(_)) => {
                tracing::error!(%error, "servers not reloaded; all is as before")
            }
        }
    }

    /// Lets calls in flight finish, then stops the children. Ready sessions stay resumable.
    pub(crate) async fn stop(&self, listeners: &TaskTracker) {
        let (parts, calls) = (&self.parts, &self.parts.gateway.tasks);
        tracing::info!(calls_in_flight = calls.len(), "stopping");
        parts.gateway.stopping.cancel();
        parts.ledger.hang_up_all();
        listeners.close();
        calls.close();
        if timeout(STOP_GRACE, calls.wait()).await.is_err() {
            tracing::warn!(calls = calls.len(), "cutting off the calls still in flight");
        }
        let servers = parts.servers.all();
        join_all(servers.iter().map(|server| server.upstream.stop_all())).await;
        let last_writes = async {
            calls.wait().await;
            if let Err(error) = parts.ledger.persist_all().await {
                tracing::error!(%error, "the sessions' last activity was not stored");
            }
            listeners.wait().await;
        };
        if timeout(LAST_WRITES, last_writes).await.is_err() {
            tracing::warn!("closing connections that are still open");
        }
        parts.audit.close().await;
        if let Some(webhook) = &self.webhook {
            webhook.close().await;
        }
        self.traces.stop().await;
    }
}

fn own_secrets(args: &ServeArgs, auth: &Authenticator, traces: &Traces) -> Vec<Secret> {
    let mut secrets = auth.secrets();
    secrets.extend(traces.keys.iter().cloned());
    secrets.extend(args.trust.control_token.clone());
    secrets.extend(args.approval_webhook.clone());
    secrets.extend(args.approval_webhook_secret.clone());
    // A variable may hold a token of which the files have only the hash.
    let values = std::env::vars_os().filter_map(|(_, value)| value.into_string().ok());
    secrets.extend(
        values
            .filter(|it| auth.is_token(it))
            .map(|it| Secret::new(&it)),
    );
    secrets
}
