//! `chio admin`: the admin API from a shell. Data goes to stdout, and advice to stderr.

mod approvals;
mod client;
mod context;
mod csv;
mod drain;
mod error;
mod export;
mod filters;
mod moment;
mod newest;
mod policy;
mod receipts;
mod sessions;
mod status;
mod tools;
mod trust;
mod upkeep;

use crate::cli::terminal::reader_left;
use chio_types::ids::Principal;
use client::{Client, Target};
use context::Admin;
use error::Failure;

#[derive(clap::Args)]
pub(crate) struct AdminArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
    /// Print the body of the answer itself
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// Show session ids whole
    #[arg(long, global = true, help_heading = "Output")]
    wide: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how the edge is set up and what is wrong with it; exit with 1 if anything is
    Health,
    /// List the active sessions, and those that ended lately
    Sessions,
    /// Show a session, and whether each of its capabilities is revoked
    Trust {
        /// A session's id, or a unique prefix of it
        id: String,
    },
    /// End a session, or all of them, after a grace period
    Drain(drain::DrainArgs),
    /// Take new sessions again after `drain --all`
    Undrain,
    /// End a session at once; its calls in flight get 10 seconds
    Shutdown {
        /// A session's id, or a unique prefix of it
        id: String,
    },
    /// Revoke a session's capabilities, or one capability; the principal can reconnect
    Revoke(trust::RevokeArgs),
    /// List revoked capabilities, newest first
    Revocations(trust::ListArgs),
    /// Revoke a principal's sessions, and refuse it new ones until `unblock`
    Block {
        /// As `sessions` shows it, such as static-bearer:alice
        #[arg(value_parser = Principal::checked)]
        principal: Principal,
    },
    /// Let a blocked principal open sessions again
    Unblock {
        /// As `blocks` shows it
        principal: Principal,
    },
    /// List the blocked principals
    Blocks,
    /// List the calls that wait for approval, with their arguments
    Approvals {
        /// Show each as it comes, and at a terminal ask for the decision
        #[arg(long)]
        watch: bool,
    },
    /// Let a waiting call run, once
    Approve(approvals::DecisionArgs),
    /// Refuse a waiting call
    Deny(approvals::DecisionArgs),
    /// Show how the definitions of the servers' tools have changed, or accept them
    Tools(tools::ToolsArgs),
    /// Show the key that issues capabilities
    Authority,
    /// Issue the capabilities of later sessions under a new key
    Rotate,
    /// List how often each grant was used, newest first
    Budgets(trust::ListArgs),
    /// List the newest receipts, export them, or prune old ones
    Receipts(Box<receipts::ReceiptsArgs>),
    /// Print the text of a policy that is or was in force
    Policy {
        /// A receipt's policy_hash, or a unique prefix of it
        hash: chio_types::api::policies::HashPrefix,
    },
    /// Show the key that signs receipts, and the last receipt of each chain
    Chains,
    /// Have the edge copy its stores, while it runs, into a new folder on its host
    Backup {
        #[arg(value_name = "DIR")]
        folder: std::path::PathBuf,
    },
    /// Print the metrics, as Prometheus scrapes them
    Metrics,
}

pub(crate) async fn run(args: AdminArgs) -> Result<(), Failure> {
    let admin = Admin {
        client: Client::new(args.target)?,
        json: args.json,
        wide: args.wide,
    };
    let outcome = match args.command {
        Command::Health => status::health(&admin).await,
        Command::Sessions => sessions::list(&admin).await,
        Command::Trust { id } => sessions::show(&admin, &id).await,
        Command::Drain(args) => drain::run(&admin, args).await,
        Command::Undrain => drain::undo(&admin).await,
        Command::Shutdown { id } => sessions::end(&admin, &id, "shutdown").await,
        Command::Revoke(args) => trust::revoke(&admin, args).await,
        Command::Revocations(args) => trust::revocations(&admin, args).await,
        Command::Block { principal } => trust::block(&admin, principal).await,
        Command::Unblock { principal } => trust::unblock(&admin, principal).await,
        Command::Blocks => trust::blocks(&admin).await,
        Command::Approvals { watch: false } => approvals::list(&admin).await,
        Command::Approvals { watch: true } => approvals::watch(&admin).await,
        Command::Approve(args) => approvals::decide(&admin, args, true).await,
        Command::Deny(args) => approvals::decide(&admin, args, false).await,
        Command::Tools(args) => tools::run(&admin, args).await,
        Command::Authority => status::authority(&admin).await,
        Command::Rotate => status::rotate(&admin).await,
        Command::Budgets(args) => trust::budgets(&admin, args).await,
        Command::Receipts(args) => receipts::run(&admin, *args).await,
        Command::Policy { hash } => policy::show(&admin, &hash).await,
        Command::Chains => status::chains(&admin).await,
        Command::Backup { folder } => upkeep::back_up(&admin, folder).await,
        Command::Metrics => status::metrics(&admin).await,
    };
    match outcome {
        Err(Failure::Output(error)) if reader_left(&error) => Ok(()),
        outcome => outcome,
    }
}
