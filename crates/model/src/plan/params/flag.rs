//! How a declared option becomes a command-line flag, and so a suite key too.

use std::sync::Arc;

use clap::builder::{BoolValueParser, BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::Params;
use crate::error::usage;
use crate::plan::values::count;
use crate::plan::{Background, BackgroundFrom};
use crate::units::Sweep;

/// Which commands take an option. A command takes those that share a bit with its own scope.
pub mod scope {
    /// `lat`, `bw`, `load` and `capacity`.
    pub const VERBS: u8 = 1;
    pub const OPEN_LOOP: u8 = 2;
    pub const WORKLOAD: u8 = 4;
    /// A workload that runs for a count or a time.
    pub const TIMED_WORKLOAD: u8 = 8;
    /// `accept`, which chooses the traffic itself.
    pub const ACCEPT: u8 = 16;
    /// `check`, which takes only what chooses a path.
    pub const CHECK: u8 = 32;
    pub const COLLECTIVE: u8 = 64;
    pub const KV: u8 = 128;
}

/// The sections of `--help`, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heading {
    Arrivals,
    Messages,
    Collective,
    Run,
    Background,
    Gpu,
    Path,
    Traffic,
}

impl Heading {
    fn text(self) -> &'static str {
        match self {
            Self::Arrivals => "Arrivals",
            Self::Messages => "Messages (each takes a list, as in 64,4K, or a doubling range, as in 2..8M)",
            Self::Collective => "Collective",
            Self::Run => "Run",
            Self::Background => "Other traffic",
            Self::Gpu => "GPU memory",
            Self::Path => "Path",
            Self::Traffic => "Traffic",
        }
    }
}

/// Gives one value of an option to a case.
pub type Setter = Arc<dyn Fn(&mut Params) + Send + Sync>;

/// A flag whose values are `V`, before it is bound to a field.
pub struct Flag<V> {
    arg: Arg,
    scope: u8,
    heading: Heading,
    values: fn(&ArgMatches, &str) -> Vec<V>,
}

pub trait FlagValue: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> FlagValue for V {}

impl Flag<bool> {
    pub fn switch(name: &'static str, help: &'static str) -> Self {
        Self::value(name, "", BoolValueParser::new(), help).with(|arg| arg.action(ArgAction::SetTrue).value_name(None))
    }

    /// A switch that `=false` turns off.
    pub fn boolean(name: &'static str, help: &'static str) -> Self {
        Self::value(name, "BOOL", BoolishValueParser::new(), help).with(|arg| {
            arg.num_args(0..=1).require_equals(true).default_missing_value("true").hide_possible_values(true)
        })
    }
}

impl<V: FlagValue> Flag<V> {
    fn new(name: &'static str, arg: Arg, heading: Heading, values: fn(&ArgMatches, &str) -> Vec<V>) -> Self {
        Self { arg: arg.id(name.replace('-', "_")).long(name), scope: scope::VERBS, heading, values }
    }

    pub fn value(
        name: &'static str,
        value_name: &'static str,
        parser: impl TypedValueParser<Value = V>,
        help: &'static str,
    ) -> Self {
        let arg = Arg::default().value_name(value_name).value_parser(parser).help(help);
        Self::new(name, arg, Heading::Traffic, |matches, id| matches.get_one::<V>(id).cloned().into_iter().collect())
    }

    /// Takes several values, each of which makes a case of its own.
    pub fn list(
        name: &'static str,
        value_name: &'static str,
        parser: impl TypedValueParser<Value = Sweep<V>>,
        help: &'static str,
    ) -> Self {
        let arg = Arg::default().value_name(value_name).value_parser(parser).help(help);
        let values =
            |matches: &ArgMatches, id: &str| matches.get_one::<Sweep<V>>(id).map_or(Vec::new(), |list| list.0.clone());
        Self::new(name, arg, Heading::Messages, values)
    }

    pub fn with(self, change: impl FnOnce(Arg) -> Arg) -> Self {
        Self { arg: change(self.arg), ..self }
    }

    pub fn short(self, letter: char) -> Self {
        self.with(|arg| arg.short(letter))
    }

    /// Leaves it out of `-h`. `--help` still lists it.
    pub fn advanced(self) -> Self {
        self.with(|arg| arg.hide_short_help(true))
    }

    pub fn under(self, heading: Heading) -> Self {
        Self { heading, ..self }
    }

    /// Without this, only the plain verbs take it.
    pub fn taken_by(self, scope: u8) -> Self {
        Self { scope, ..self }
    }

    /// For a flag that does more than fill its own field.
    pub fn stored_by(self, store: impl Fn(&mut Params, V) + Copy + Send + Sync + 'static) -> BoundFlag {
        let Self { arg, scope, heading, values } = self;
        let setter = move |value: V| Arc::new(move |params: &mut Params| store(params, value.clone())) as Setter;
        let setters =
            Box::new(move |matches: &ArgMatches, id: &str| values(matches, id).into_iter().map(setter).collect());
        BoundFlag { arg: arg.help_heading(heading.text()), scope, heading, setters }
    }

    pub(super) fn bind<T: From<V> + 'static>(self, field: fn(&mut Params) -> &mut T) -> BoundFlag {
        self.stored_by(move |params, value| *field(params) = value.into())
    }
}

type ReadSetters = Box<dyn Fn(&ArgMatches, &str) -> Vec<Setter>>;

/// A flag that knows where in [`Params`] its values go.
pub struct BoundFlag {
    arg: Arg,
    scope: u8,
    heading: Heading,
    setters: ReadSetters,
}

impl BoundFlag {
    pub(super) fn bind<T>(self, _field: fn(&mut Params) -> &mut T) -> Self {
        self
    }
}

/// These change the background that `--background` has set, and so have no field of their own.
fn background_flags() -> [BoundFlag; 4] {
    fn flag<V: FlagValue>(flag: Flag<V>, store: fn(&mut Background, V)) -> BoundFlag {
        let flag = flag.with(|arg| arg.requires("background")).advanced().under(Heading::Background);
        flag.stored_by(move |params, value| {
            params.load.background.iter_mut().for_each(|traffic| store(traffic, value.clone()))
        })
    }
    let depth = Flag::value("background-depth", "N", count, "Its messages outstanding [default: 128]");
    let level = value_parser!(u8).range(..16);
    let level = Flag::value("background-service-level", "N", level, "Its service level [default: the case's]");
    let class =
        Flag::value("background-traffic-class", "N", value_parser!(u8), "Its traffic class [default: the case's]");
    let from = value_parser!(BackgroundFrom);
    let from = Flag::value(
        "background-from",
        "END",
        from,
        "Who sends it: client, server or both [default: whoever sends the case's messages]",
    );
    [
        flag(from.with(|arg| arg.ignore_case(true).hide_possible_values(true)), |traffic, from| {
            traffic.from = Some(from)
        }),
        flag(depth, |traffic, depth| traffic.depth = depth),
        flag(level, |traffic, level| traffic.service_level = Some(level)),
        flag(class, |traffic, class| traffic.traffic_class = Some(class)),
    ]
}

fn flags_in(scope: u8) -> Vec<BoundFlag> {
    let mut flags = Params::flags();
    flags.extend(background_flags());
    flags.retain(|flag| flag.scope & scope != 0);
    flags.sort_by_key(|flag| flag.heading);
    flags
}

/// The options of a scope that were given, each by its suite key.
#[derive(Clone)]
pub struct GivenFlags<const SCOPE: u8>(pub Vec<(String, Sweep<Setter>)>);

impl<const SCOPE: u8> GivenFlags<SCOPE> {
    pub fn get(&self, key: &str) -> Option<&Sweep<Setter>> {
        self.0.iter().find(|(given, _)| given == key).map(|(_, setters)| setters)
    }

    /// For a command that sweeps nothing. `subject` is as in "a verdict".
    pub fn one_of_each(&self, subject: &str) -> crate::error::Result<Params> {
        let mut params = Params::default();
        for (key, Sweep(setters)) in &self.0 {
            let [set] = &setters[..] else {
                return Err(usage!("{subject} is for one --{}; run once for each value", key.replace('_', "-")));
            };
            set(&mut params);
        }
        Ok(params)
    }
}

impl<const SCOPE: u8> Args for GivenFlags<SCOPE> {
    fn augment_args(command: Command) -> Command {
        command.args(flags_in(SCOPE).into_iter().map(|flag| flag.arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SCOPE: u8> FromArgMatches for GivenFlags<SCOPE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: BoundFlag| {
            let key = flag.arg.get_id().as_str();
            let is_given = matches.value_source(key) == Some(ValueSource::CommandLine);
            is_given.then(|| (key.to_owned(), Sweep((flag.setters)(matches, key))))
        };
        Ok(Self(flags_in(SCOPE).into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

/// Declares [`Params`] and its groups. A field is `name: Type = default`, then `=> flag` if it has one.
macro_rules! declare_params {
    ($(
        $(#[$group_meta:meta])*
        $group:ident: $Group:ident {
            $($(#[$meta:meta])* $field:ident: $type:ty = $default:expr $(=> $flag:expr)?;)*
        }
    )*) => {
        /// The settings that took effect. One that does not apply, or was never settled, is null.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Params {
            $(#[serde(flatten)] pub $group: $Group,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub workload: Option<Workload>,
        }

        impl Params {
            pub(super) fn flags() -> Vec<BoundFlag> {
                vec![$($($($flag.bind(|params| &mut params.$group.$field),)?)*)*]
            }
        }

        $(
            $(#[$group_meta])*
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
            #[serde(default)]
            pub struct $Group {
                $($(#[$meta])* pub $field: $type,)*
            }

            impl Default for $Group {
                fn default() -> Self {
                    Self { $($field: $default,)* }
                }
            }
        )*
    };
}
pub(super) use declare_params;
