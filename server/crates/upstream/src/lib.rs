//! The one way to reach an MCP server. Whoever uses it sees neither a process nor the server's
//! revision: requests go out as a client made them, and each message comes back with its call.

mod catalog;
mod connection;
mod endpoint;
mod error;
mod http;
mod in_flight;
mod input;
mod link;
mod messages;
mod mirrored;
mod open;
mod pending;
mod reader;
mod revision;
mod salvage;
pub mod sandbox;
mod settings;
mod slot;
mod stdio;
mod turns;
mod upstream;
mod watch;

pub use catalog::ListedTools;
pub use connection::{Connection, Limits};
pub use endpoint::{Endpoint, Locator};
pub use error::{RemoteFault, UpstreamError};
pub use http::Remote;
pub use in_flight::{Event, InFlight};
pub use input::{InputRequests, ServerRequest};
pub use link::{Link, Requester};
pub use messages::{Listener, Opened, ServerMessage, UNKNOWN_OWNER};
pub use open::Opening;
pub use pending::Tag;
pub use revision::{Client, own_initialize, without_tasks};
pub use slot::Slot;
pub use stdio::{ChildCommand, MissingCommand, supervisor};
pub use turns::Pause;
pub use upstream::{Closed, Sharing, Upstream};
