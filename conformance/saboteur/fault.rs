//! One way to be wrong: a name, and hooks into the launch and the traffic.

use serde::Serialize;

use crate::exchange::Exchange;
use crate::launch::Launch;
use crate::route::Route;

type Condition = Box<dyn Fn(&Launch) -> bool + Send + Sync>;
type LaunchHook = Box<dyn Fn(&mut Launch) + Send + Sync>;
type Hook = Box<dyn Fn(&mut Exchange) + Send + Sync>;
type Hooks = Vec<(Vec<Route>, Hook)>;

#[derive(Default, Serialize)]
pub(crate) struct Fault {
    /// `REQUIREMENT/what_is_wrong`.
    pub name: String,
    scenarios: Option<&'static str>,
    /// Words of the modes that have the fault, so that its test can skip the others.
    modes: &'static [&'static str],
    #[serde(skip)]
    conditions: Vec<Condition>,
    #[serde(skip)]
    launch: Vec<LaunchHook>,
    #[serde(skip)]
    before: Hooks,
    #[serde(skip)]
    after: Hooks,
}

pub(crate) fn fault(name: impl Into<String>) -> Fault {
    Fault {
        name: name.into(),
        ..Fault::default()
    }
}

impl Fault {
    /// Narrows its test to these scenarios, where others of the requirement would be played first.
    pub(crate) fn within(mut self, glob: &'static str) -> Self {
        self.scenarios = Some(glob);
        self
    }

    /// Leaves every other launch alone.
    pub(crate) fn when(
        mut self,
        condition: impl Fn(&Launch) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.conditions.push(Box::new(condition));
        self
    }

    pub(crate) fn with(self, flag: &'static str) -> Self {
        self.when(move |launch| launch.has(flag))
    }

    pub(crate) fn without(self, flag: &'static str) -> Self {
        self.when(move |launch| !launch.has(flag))
    }

    pub(crate) fn after_a_restart(self) -> Self {
        self.when(|launch| launch.is_restart)
    }

    pub(crate) fn after_a_crash(self) -> Self {
        self.when(|launch| launch.follows_a_crash)
    }

    pub(crate) fn under_oauth(mut self) -> Self {
        self.modes = &["jwt", "introspection"];
        self.with("--auth-jwt-issuer")
    }

    pub(crate) fn on_a_shared_child(mut self) -> Self {
        self.modes = &["shared"];
        self.with("--shared-hosted-owner")
    }

    pub(crate) fn on_separate_files(mut self) -> Self {
        self.modes = &["files"];
        self.with("--revocation-db")
    }

    pub(crate) fn when_forwarding(mut self) -> Self {
        self.modes = &["forwarded"];
        self.with("--control-url")
    }

    pub(crate) fn launch(mut self, hook: impl Fn(&mut Launch) + Send + Sync + 'static) -> Self {
        self.launch.push(Box::new(hook));
        self
    }

    /// Changes a request, or answers it in the server's place.
    pub(crate) fn before(
        mut self,
        routes: impl Into<Vec<Route>>,
        hook: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        self.before.push((routes.into(), Box::new(hook)));
        self
    }

    /// Changes a reply. Of an event stream it sees only the status and the headers.
    pub(crate) fn after(
        mut self,
        routes: impl Into<Vec<Route>>,
        hook: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        self.after.push((routes.into(), Box::new(hook)));
        self
    }

    /// Changes a reply that has this status.
    pub(crate) fn on(
        self,
        status: u16,
        routes: impl Into<Vec<Route>>,
        hook: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        self.after(routes, move |exchange| {
            if exchange.status == status {
                hook(exchange);
            }
        })
    }

    pub(crate) fn ok(
        self,
        routes: impl Into<Vec<Route>>,
        hook: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        self.on(200, routes, hook)
    }

    pub(crate) fn applies_to(&self, launch: &Launch) -> bool {
        self.conditions.iter().all(|holds| holds(launch))
    }

    pub(crate) fn change_launch(&self, launch: &mut Launch) {
        self.launch.iter().for_each(|hook| hook(launch));
    }

    pub(crate) fn change_request(&self, exchange: &mut Exchange) {
        run(&self.before, exchange);
    }

    pub(crate) fn change_reply(&self, exchange: &mut Exchange) {
        run(&self.after, exchange);
    }
}

fn run(hooks: &Hooks, exchange: &mut Exchange) {
    for (routes, hook) in hooks {
        if routes.contains(&exchange.route) {
            // Hooks are plain functions, so that a fault stays a few lines. They may block.
            tokio::task::block_in_place(|| hook(exchange));
        }
    }
}
