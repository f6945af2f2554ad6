//! The one error type: a cause with its remedy, and the exit status that it leads to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::Role;
use crate::words;
use crate::words::{Term, Words};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Wrong options or a bad input file.
    Usage,
    /// Settings that cannot run together, or not here. A sweep skips such a cell.
    Unsupported,
    Failed,
    /// A regression, or a limit or objective that was missed.
    Unmet,
    Interrupted,
}

/// Boxed, so that a `Result` in the measuring loops is one register wide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Cause>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Cause {
    kind: Kind,
    #[serde(with = "crate::words::with_terms")]
    message: Words,
    site: Option<Site>,
    /// The option that would put it right, as in "--max-time".
    option: Option<String>,
    reason: Option<Reason>,
    /// The other end failed for the same reason.
    is_at_both_ends: bool,
    #[serde(skip)]
    suspect: Option<Suspect>,
}

/// The end at which an error arose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub role: Role,
    /// A server that refuses a client does not give its name.
    pub hostname: Option<String>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hostname {
            Some(hostname) => write!(f, "the {} ({})", self.role, crate::units::printable(hostname)),
            None => write!(f, "the {}", self.role),
        }
    }
}

/// The causes that a caller acts on, and so must not have to read from the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The peer is rdmabench, with another token or of another release.
    NotAdmitted,
    /// The peer sent another message than was due.
    OutOfTurn,
    /// The peer has closed its connection.
    PeerLeft,
    /// A mesh has gone on without a rank, which does not come back.
    RankLost,
    /// Other clients hold a limit of the server's, or wait for it. That says nothing of the link or the settings.
    ServerInUse,
    /// An end could not get its own memory, queues or cores, whatever the link and the peer would do.
    SetUp,
    /// The same for its GPU.
    NoGpu,
    /// The fault is that of how the job was started or led, and not of the host that it befell.
    OfTheJob,
    /// A hop of a collective has failed. The rank that says so is alive, and need not be at fault.
    OfAHop,
    /// Unlike the kind, this stays when a peer passes the error on.
    Signal,
}

/// What an error blames until [`Error::weigh`] holds that against what the run saw.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Suspect {
    /// Packets did not get through.
    Path,
    /// From this byte on, the message blames settings, which would have failed the first request too.
    Settings { remedy_at: usize },
}

/// What was seen of a run before it failed.
pub struct Evidence<'a> {
    /// What to check on this link layer.
    pub path_advice: Words,
    pub completed: u64,
    /// The counters of lost packets and of link errors that rose.
    pub losses: &'a str,
}

impl Error {
    #[cold]
    pub fn new(kind: Kind, message: impl Into<Words>) -> Self {
        Self(Box::new(Cause {
            kind,
            message: message.into(),
            site: None,
            option: None,
            reason: None,
            is_at_both_ends: false,
            suspect: None,
        }))
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted by a signal").because(Reason::Signal)
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Without the host.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// All that it prints as, with its terms.
    pub fn words(&self) -> Words {
        match &self.0.site {
            Some(site) => words!["on {site}: ", &self.0.message],
            None => self.0.message.clone(),
        }
    }

    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    /// A refusal goes to the peer in turn, which keeps the two ends in step.
    pub fn into_refusal(self) -> Self {
        if self.kind() == Kind::Interrupted { self } else { self.with_kind(Kind::Unsupported) }
    }

    pub fn blaming_the_path(mut self) -> Self {
        self.0.suspect = Some(Suspect::Path);
        self
    }

    pub fn blames_the_path(&self) -> bool {
        self.0.suspect == Some(Suspect::Path)
    }

    pub fn blaming_settings(mut self, remedy: Words) -> Self {
        self.0.suspect = Some(Suspect::Settings { remedy_at: self.0.message.len() });
        self.0.message.push(words![": ", remedy]);
        self
    }

    /// Gives an error whose cause was in doubt the advice that the evidence bears out.
    pub fn weigh(mut self, Evidence { path_advice, completed, losses }: Evidence) -> Self {
        let counted = format!(". The port counted lost packets or errors ({losses})");
        let counted = if losses.is_empty() { "" } else { &counted };
        let message = &mut self.0.message;
        match self.0.suspect.take() {
            Some(Suspect::Path) => message.push(words!["{counted}. ", path_advice, Words::check_advice()]),
            Some(Suspect::Settings { remedy_at }) if completed > 0 || !losses.is_empty() => {
                let remedy = if losses.is_empty() {
                    "Look in both hosts' dmesg"
                } else {
                    "Check the cable, congestion and flow control"
                };
                *message = words![
                    message.part(0..remedy_at),
                    " after {completed} messages had completed, so the settings are unlikely to be the cause",
                    "{counted}. {remedy}",
                    Words::check_advice()
                ];
            }
            _ => {}
        }
        self
    }

    /// Puts what was being done before the cause, as in "in the background: ...".
    pub fn context(mut self, context: impl Into<Words>) -> Self {
        self.0.message = words![context, ": ", self.0.message];
        self.0.suspect = None;
        self
    }

    /// Adds a sentence.
    pub fn followed_by(mut self, advice: impl Into<Words>) -> Self {
        self.0.message.push(words![". ", advice]);
        self.0.suspect = None;
        self
    }

    /// See [`Words::spelled`].
    pub fn spelled(mut self, spell: impl Fn(Term) -> Option<&'static str>) -> Self {
        self.0.message = self.0.message.spelled(spell);
        self.0.suspect = None;
        self
    }

    pub fn without_check_advice(mut self) -> Self {
        self.0.message = self.0.message.without_check_advice();
        self
    }

    /// Names the host that the error arose on, unless it is named already.
    pub fn on(mut self, site: &Site) -> Self {
        self.0.site.get_or_insert_with(|| site.clone());
        self
    }

    pub fn site(&self) -> Option<&Site> {
        self.0.site.as_ref()
    }

    pub fn about(mut self, option: &str) -> Self {
        self.0.option = Some(option.into());
        self
    }

    pub fn option(&self) -> Option<&str> {
        self.0.option.as_deref()
    }

    pub fn because(mut self, reason: Reason) -> Self {
        self.0.reason = Some(reason);
        self
    }

    pub fn reason(&self) -> Option<Reason> {
        self.0.reason
    }

    /// For an error of an end's own preparations. A closer reason stays.
    pub fn in_setting_up(self) -> Self {
        if self.reason().is_some() { self } else { self.because(Reason::SetUp) }
    }

    pub fn at_both_ends(mut self) -> Self {
        self.0.is_at_both_ends = true;
        self
    }

    /// The ends that are known to be at fault, whatever the link and the peer would do.
    pub fn own_ends(&self) -> Vec<Role> {
        match (self.reason(), self.0.is_at_both_ends) {
            (Some(Reason::SetUp | Reason::NoGpu), true) => Role::BOTH.into(),
            (Some(Reason::SetUp | Reason::NoGpu), false) => Vec::from_iter(self.site().map(|site| site.role)),
            _ => Vec::new(),
        }
    }

    /// An error as the other end sent it: its text is not trusted, and its Ctrl-C is our failure.
    pub fn received_from_peer(mut self) -> Self {
        let message = sanitise(&self.0.message);
        if message != *self.0.message {
            self.0.message = message.into();
        }
        if let Some(site) = &mut self.0.site {
            site.hostname = site.hostname.as_deref().map(sanitise);
        }
        self.0.option = self.0.option.as_deref().map(sanitise);
        if matches!(self.kind(), Kind::Interrupted | Kind::Unmet) { self.with_kind(Kind::Failed) } else { self }
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind() {
            Kind::Failed => 1,
            Kind::Usage | Kind::Unsupported => 2,
            Kind::Unmet => 3,
            Kind::Interrupted => 130,
        }
    }
}

fn sanitise(text: &str) -> String {
    crate::units::printable(text).chars().take(2000).collect()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words())
    }
}

impl std::error::Error for Error {}

/// Takes what `format!` does, or in square brackets what [`words!`] does. So do the three below.
#[macro_export]
macro_rules! usage {
    ($($text:tt)*) => { $crate::error_of_kind!(Usage, $($text)*) };
}
#[macro_export]
macro_rules! unsupported {
    ($($text:tt)*) => { $crate::error_of_kind!(Unsupported, $($text)*) };
}
#[macro_export]
macro_rules! failed {
    ($($text:tt)*) => { $crate::error_of_kind!(Failed, $($text)*) };
}
/// Refuses a case, with the reason, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($text:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::unsupported!($($text)*));
        }
    }};
}
#[doc(hidden)]
#[macro_export]
macro_rules! error_of_kind {
    ($kind:ident, [$($piece:tt)*] $(,)?) => {
        $crate::error::Error::new($crate::error::Kind::$kind, $crate::words![$($piece)*])
    };
    ($kind:ident, $($text:tt)*) => { $crate::error::Error::new($crate::error::Kind::$kind, format!($($text)*)) };
}
pub use {failed, require, unsupported, usage};

#[test]
fn an_error_keeps_its_terms_through_a_context_and_a_peer() {
    let error = failed!(["lower ", Term::Depth]).blaming_the_path();
    let error = error.weigh(Evidence { path_advice: "Ping it".into(), completed: 0, losses: "" }).context("at rest");
    let sent = serde_json::json!(error.on(&Site { role: Role::Server, hostname: None }));
    let received = serde_json::from_value::<Error>(sent).unwrap().received_from_peer();
    assert_eq!(received.to_string(), "on the server: at rest: lower --depth. Ping it. `rdmabench check` may tell more");
    let respelled = received.without_check_advice().spelled(|_| Some("-t"));
    assert_eq!(respelled.to_string(), "on the server: at rest: lower -t. Ping it");
}
