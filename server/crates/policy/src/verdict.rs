//! What the guards decide, and the wording of a denial.

use chio_types::guard::GuardName;

const OPENING: &str = " denied the request: ";

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Allow,
    /// No guard denies the call outright. The denial applies if no operator confirms it.
    NeedsConfirmation(Denial),
    Deny(Denial),
}

#[cfg(test)]
impl Verdict {
    /// The outcome where nobody can confirm a call.
    pub(crate) fn without_approvals(self) -> Result<(), Denial> {
        match self {
            Self::Allow => Ok(()),
            Self::NeedsConfirmation(denial) | Self::Deny(denial) => Err(denial),
        }
    }
}

/// Why a guard denied a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub guard: GuardName,
    /// The whole text, for the client and the receipt. It names the rule and quotes no secret.
    pub reason: String,
    /// Where the rule stands, as `limits.yaml, line 12`. `None` for one that holds under every policy.
    pub rule: Option<String>,
    /// What each rule that asks for a confirmation says, wherever it stands.
    pub questions: Vec<String>,
}

impl Denial {
    /// Whether an approval of `earlier` answers all that this one asks.
    pub fn asks_no_more_than(&self, earlier: &Self) -> bool {
        (self.questions.iter()).all(|it| earlier.questions.contains(it))
    }

    pub fn new(guard: GuardName, reason: String) -> Self {
        Self {
            guard,
            reason,
            rule: None,
            questions: Vec::new(),
        }
    }

    /// The reason without its opening words, for a call that is held and not denied.
    pub fn cause(&self) -> &str {
        self.reason
            .split_once(OPENING)
            .map_or(&self.reason, |it| it.1)
    }
}

/// A broken rule. It becomes a `Denial` once it is known whether the request may be quoted.
pub(crate) struct Violation {
    guard: GuardName,
    rule: String,
    subject: Option<String>,
    place: Option<String>,
    pub is_confirmable: bool,
    /// The other rules that ask for a confirmation, since one approval answers them all.
    further: Vec<Violation>,
}

pub(crate) type Checked = Result<(), Violation>;

impl Violation {
    pub(crate) fn new(guard: GuardName, rule: impl Into<String>) -> Self {
        Self {
            guard,
            rule: rule.into(),
            subject: None,
            place: None,
            is_confirmable: false,
            further: Vec::new(),
        }
    }

    /// An operator's confirmation lets the call through.
    pub(crate) fn confirmable(mut self) -> Self {
        self.is_confirmable = true;
        self
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.further.push(other);
        self
    }

    /// Names the path or host that broke the rule.
    pub(crate) fn about(mut self, subject: &str) -> Self {
        self.subject = Some(subject.chars().take(200).collect());
        self
    }

    /// Names the file and the line of the rule, unless a more exact one is known.
    pub(crate) fn at(mut self, place: Option<&str>) -> Self {
        self.place = self.place.or_else(|| place.map(str::to_owned));
        self
    }

    /// The rule, what broke it, and where the rule stands.
    pub(crate) fn describe(&self, may_quote: bool) -> String {
        let mut text = self.rule.clone();
        if let Some(subject) = self.subject.as_ref().filter(|_| may_quote) {
            text += &format!(": {subject:?}");
        }
        if let Some(place) = &self.place {
            text += &format!(" (policy {place})");
        }
        let further = self.further.iter().map(|it| it.describe(may_quote));
        further.fold(text, |text, it| format!("{text}; {it}"))
    }

    pub(crate) fn into_denial(self, may_quote: bool) -> Denial {
        let (guard, cause) = (self.guard, self.describe(may_quote));
        Denial {
            guard,
            reason: format!("guard \"{guard}\"{OPENING}{cause}"),
            questions: self.questions(),
            rule: self.place,
        }
    }

    fn questions(&self) -> Vec<String> {
        let own = self.is_confirmable.then(|| self.rule.clone());
        let further = self.further.iter().flat_map(Self::questions);
        own.into_iter().chain(further).collect()
    }
}
