//! What a case is: a set-up and some steps. Proptest draws and shrinks them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;

macro_rules! values {
    ($(#[$doc:meta])* $name:ident: $($value:ident),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum $name { $($value),+ }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$value),+];
        }
    };
}

values!(Client: WithSession, Sessionless);
values!(Server: OwnChild, SharedChild, Remote);
values!(Protocol: Handshake, Revision2026);
values!(Endpoint: PlainEdge, Named, Combined);
values!(
    /// Whose secret a server is given.
    Credentials: Common, EachCallers
);
values!(State: Local, Fleet);
values!(
    /// How the call that meets an event waits: at the server, for an operator, or for its client.
    Waiting: AtServer, Held, Asking
);
values!(Tokens: File, Jwt);
values!(
    /// `Layers` has rules on arguments in a second file, and a trial.
    Policy: OneFile, Layers
);
values!(Pinning: Unpinned, Pinned);
values!(Who: Alice, Bob);
values!(
    Event: Burst, UseUpBudget, Block, Unblock, Revoke, ShutDown, Rotate, Deny, AcceptTool,
    Restart, Kill, Pause,
    ReloadPolicy, ReloadEntry, ReloadTokens,
    Prune, Backup, FullDisk, RestoreEdge, RestorePlane, OtherPlane, PlaneDown, PlaneRefuses,
    ServerDies, ServerFreezes, ServerFloods, ServerSpeaksLate, ServerNeverLists, ServerChangesTools,
    HangUp, Cancel, Retry, NeverAnswer, NeverRead, WithdrawnToken
);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub client: Client,
    pub server: Server,
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub state: State,
    pub waiting: Waiting,
    pub tokens: Tokens,
    pub credentials: Credentials,
    pub policy: Policy,
    pub pinning: Pinning,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub event: Event,
    /// Whose call it meets, and whom an operator acts on.
    pub who: Who,
    /// Of a fleet's two edges, where that call goes. An operator acts at the other.
    pub at_second_edge: bool,
    pub meets_a_call: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

/// A value of a set-up, and an event.
pub(crate) type Pair = (String, Event);

impl Who {
    pub(crate) fn name(self) -> &'static str {
        ["alice", "bob"][self as usize]
    }

    pub(crate) fn other(self) -> Self {
        Self::ALL[1 - self as usize]
    }
}

impl Event {
    pub(crate) fn can_occur(self, setup: &Setup) -> bool {
        match self {
            Self::RestorePlane | Self::OtherPlane | Self::PlaneDown | Self::PlaneRefuses => {
                setup.state == State::Fleet
            }
            Self::ReloadEntry | Self::ServerChangesTools | Self::AcceptTool => {
                setup.endpoint != Endpoint::PlainEdge
            }
            _ => true,
        }
    }
}

impl Setup {
    fn values(&self) -> [String; 9] {
        let all: [&dyn std::fmt::Debug; 9] = [
            &self.client,
            &self.server,
            &self.protocol,
            &self.endpoint,
            &self.state,
            &self.tokens,
            &self.credentials,
            &self.policy,
            &self.pinning,
        ];
        all.map(|value| format!("{value:?}"))
    }

    /// Every one that can be configured.
    pub(crate) fn all() -> Vec<Self> {
        let setups = (0..3 * 3 * 3 * 128).map(|mut number| Self {
            client: pick(Client::ALL, &mut number),
            server: pick(Server::ALL, &mut number),
            protocol: pick(Protocol::ALL, &mut number),
            endpoint: pick(Endpoint::ALL, &mut number),
            state: pick(State::ALL, &mut number),
            waiting: pick(Waiting::ALL, &mut number),
            tokens: pick(Tokens::ALL, &mut number),
            credentials: pick(Credentials::ALL, &mut number),
            policy: pick(Policy::ALL, &mut number),
            pinning: pick(Pinning::ALL, &mut number),
        });
        let is_possible = |it: &Self| match (it.endpoint, it.server, it.credentials) {
            (Endpoint::PlainEdge, Server::Remote, _) => false,
            (Endpoint::PlainEdge, ..) if it.pinning == Pinning::Pinned => false,
            (Endpoint::PlainEdge, ..) | (_, Server::SharedChild, _) => {
                it.credentials == Credentials::Common
            }
            _ => true,
        };
        setups.filter(is_possible).collect()
    }
}

/// Takes the lowest digit of `number`, in the base of these values.
fn pick<T: Copy>(values: &[T], number: &mut usize) -> T {
    let value = values[*number % values.len()];
    *number /= values.len();
    value
}

impl Case {
    /// `kills` is how many times likelier a kill is than any other event.
    pub(crate) fn any(
        setup: impl Strategy<Value = Setup>,
        kills: u32,
    ) -> impl Strategy<Value = Self> {
        let others = Event::ALL.len() as u32;
        let event = prop_oneof![others => select(Event::ALL), kills => Just(Event::Kill)];
        let step = (
            event,
            select(Who::ALL),
            any::<bool>(),
            prop::bool::weighted(0.8),
        );
        let step = step.prop_map(|(event, who, at_second_edge, meets_a_call)| Step {
            event,
            who,
            at_second_edge,
            meets_a_call,
        });
        (setup, prop::collection::vec(step, 1..=12)).prop_map(|(setup, mut steps)| {
            steps.retain(|step| step.event.can_occur(&setup));
            Self { setup, steps }
        })
    }

    pub(crate) fn count(&self, event: Event) -> usize {
        self.steps.iter().filter(|it| it.event == event).count()
    }

    pub(crate) fn pairs(&self) -> BTreeSet<Pair> {
        let pairs = self.steps.iter().flat_map(|step| {
            let waiting = step
                .meets_a_call
                .then(|| format!("{:?}", self.setup.waiting));
            let values = self.setup.values().into_iter().chain(waiting);
            values.map(|value| (value, step.event))
        });
        pairs.collect()
    }
}

/// Every pair that can occur.
pub(crate) fn all_pairs() -> BTreeSet<Pair> {
    let mut pairs = BTreeSet::new();
    for setup in Setup::all() {
        let events = Event::ALL.iter().filter(|event| event.can_occur(&setup));
        let steps = events.map(|&event| Step {
            event,
            who: Who::Alice,
            at_second_edge: false,
            meets_a_call: true,
        });
        let steps = steps.collect();
        pairs.extend(Case { setup, steps }.pairs());
    }
    pairs
}
