//! Suites: many cases in one file.

mod document;
mod settings;

use std::collections::HashSet;
use std::path::Path;

use clap::{Args, Command};

use self::document::{Document, LineError, Section, SuiteKey, unknown_key};
pub use self::settings::Overrides;
use self::settings::{keys, options_of};
use super::options::{CaseOptions, TransferOptions};
use super::values::parse_name;
use super::workload::options::{CopyOptions, FailoverOptions, GetputOptions, MigrateOptions, QuorumOptions};
use super::{Case, Scenario, check_run_count, load};
use crate::error::{Error, Result, usage};
use crate::text::{self, FileKind};
use crate::units::{join, printable};

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../bench-configs/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = &built_in!(
    "quick",
    "ci-rxe",
    "link-acceptance",
    "perftest-defaults",
    "depth",
    "signaling",
    "mtu",
    "capacity",
    "workloads"
);

/// Keys that are not options.
const OWN_KEYS: [&str; 2] = ["name", "scenario"];
/// In each, a later layer's key replaces an earlier layer's other.
const ALTERNATIVES: [[&str; 2]; 4] =
    [["op", "mix_file"], ["iters", "duration"], ["dirty_share", "dirty_rate"], ["file", "bytes"]];

pub fn built_in_names() -> String {
    join(BUILT_IN.iter().map(|(name, _)| name), ", ")
}

/// `C` is the options that hold for the whole connection, which only `[defaults]` can set.
pub struct Suite<C> {
    pub name: String,
    pub connection: C,
    pub cases: Vec<Case>,
}

impl<C: Args> Suite<C> {
    /// A file, or else the built-in suite of that name.
    pub fn open(path: &Path, overrides: &Overrides) -> Result<Self> {
        let origin = path.to_string_lossy();
        let built_in = BUILT_IN.iter().find(|(name, _)| origin.trim_end_matches(".toml").eq_ignore_ascii_case(name));
        if !path.is_file()
            && let Some((name, source)) = built_in
        {
            return Self::parse(name, source, overrides);
        }
        if origin != "-" && !path.exists() {
            return Err(usage!("there is no suite file {origin}; the built-in suites are {}", built_in_names()));
        }
        Self::parse(&origin, &text::read(path, FileKind::Suite)?, overrides)
    }

    pub fn parse(origin: &str, source: &str, overrides: &Overrides) -> Result<Self> {
        let stem = Path::new(origin).file_stem().unwrap_or_default().to_string_lossy();
        Document::parse(source).and_then(|document| Self::expand(document, &stem, overrides)).map_err(
            |(line, reason)| {
                usage!(
                    "{origin}{}: {}",
                    line.map(|line| format!(", line {line}")).unwrap_or_default(),
                    printable(&reason)
                )
            },
        )
    }

    fn expand(document: Document, stem: &str, overrides: &Overrides) -> Result<Self, LineError> {
        let Document { name, mut defaults, cases: sections } = document;
        let connection_options = options_of::<C>();
        let connection_keys: Vec<_> = keys(&connection_options).collect();
        let is_connection = |setting: &SuiteKey| connection_keys.contains(&setting.key.as_str());
        let connection: Vec<_> = defaults.settings.extract_if(.., |setting| is_connection(setting)).collect();
        let connection = settings::read(connection_options.clone(), &connection, defaults.line)?;
        if sections.is_empty() {
            return Err((None, "the suite has no case; add a [[case]] section".into()));
        }
        let mut cases = Vec::new();
        let mut runs = 0;
        let mut known = HashSet::new();
        let mut first_fault = None;
        for section in &sections {
            if let Some(SuiteKey { key, line, .. }) = section.settings.iter().find(|setting| is_connection(setting)) {
                return Err((*line, format!("{key} holds for the whole connection; move it to [defaults]")));
            }
            match (Layers { defaults: &defaults, section, overrides }).cases(&mut known) {
                Ok(more) => {
                    runs += more.iter().map(|case| u64::from(case.repeats)).sum::<u64>();
                    check_run_count(runs).map_err(|error| (Some(section.line), error.to_string()))?;
                    cases.extend(more);
                }
                Err(fault) => _ = first_fault.get_or_insert(fault),
            }
        }
        // A misspelt default comes first, since it may be why a case lacks a key.
        let stray = defaults.settings.iter().find(|setting| !known.contains(&setting.key));
        match (stray, first_fault) {
            (Some(SuiteKey { key, line, .. }), _) if !known.is_empty() => {
                let known = known.iter().map(String::as_str).chain(connection_keys).chain(["expect"]);
                Err((*line, unknown_key(key, "of any case in this suite", known)))
            }
            (_, Some(fault)) => Err(fault),
            _ => Ok(Self { name: name.unwrap_or_else(|| stem.to_owned()), connection, cases }),
        }
    }
}

/// A scenario's recipe, whatever its type.
struct ScenarioOptions {
    options: fn() -> Command,
    expand: Expand,
}

type Expand = fn(&Layers, Scenario, &mut HashSet<String>) -> Result<Vec<Case>, LineError>;

impl ScenarioOptions {
    fn of(scenario: Scenario) -> Self {
        match scenario {
            Scenario::Lat => Self::new::<TransferOptions>(),
            Scenario::Bw => Self::new::<super::mix::BandwidthOptions>(),
            Scenario::Load => Self::new::<load::LoadOptions>(),
            Scenario::Capacity => Self::new::<load::CapacityOptions>(),
            Scenario::Migrate => Self::new::<MigrateOptions>(),
            Scenario::Getput => Self::new::<GetputOptions>(),
            Scenario::Copy => Self::new::<CopyOptions>(),
            Scenario::Quorum => Self::new::<QuorumOptions>(),
            Scenario::Failover => Self::new::<FailoverOptions>(),
            Scenario::Setup => Self::new::<super::workload::setup::SetupOptions>(),
            Scenario::Kv => Self::new::<super::kv::KvOptions>(),
            Scenario::Collective => Self::new::<super::collective::options::CollectiveOptions>(),
        }
    }

    fn new<R: CaseOptions>() -> Self {
        Self { options: options_of::<R>, expand: |layers, scenario, known| layers.expand::<R>(scenario, known) }
    }
}

impl Overrides {
    /// Refuses an option that none of `cases` takes.
    pub fn check(&self, cases: &[Case]) -> Result<()> {
        let present = Scenario::ALL.into_iter().filter(|scenario| cases.iter().any(|case| case.scenario == *scenario));
        let options: Vec<_> = present.map(|scenario| (ScenarioOptions::of(scenario).options)()).collect();
        match self.0.iter().find(|setting| !options.iter().flat_map(keys).any(|key| key == setting.key)) {
            Some(idle) => Err(usage!("no case to be run takes --{}; leave it out", idle.key.replace('_', "-"))),
            None => Ok(()),
        }
    }
}

/// What one `[[case]]` is made from. Each wins over the one before.
struct Layers<'a> {
    defaults: &'a Section,
    section: &'a Section,
    overrides: &'a Overrides,
}

impl Layers<'_> {
    fn merged(&self) -> Vec<SuiteKey> {
        let mut merged: Vec<SuiteKey> = Vec::new();
        for layer in [&self.defaults.settings, &self.section.settings, &self.overrides.0] {
            let clash =
                |a: &str, b: &str| a == b || ALTERNATIVES.iter().any(|pair| pair.contains(&a) && pair.contains(&b));
            merged.retain(|old| !layer.iter().any(|new| clash(&old.key, &new.key)));
            merged.extend(layer.iter().cloned());
        }
        merged
    }

    /// Adds the keys that its scenario takes to `known`.
    fn cases(&self, known: &mut HashSet<String>) -> Result<Vec<Case>, LineError> {
        let merged = self.merged();
        let line = Some(self.section.line);
        let find = |key: &str| merged.iter().find(|setting| setting.key == key);
        let Some(scenario) = find("scenario") else {
            return Err(
                match merged.iter().find(|setting| strsim::damerau_levenshtein(&setting.key, "scenario") < 3) {
                    Some(setting) => (setting.line, unknown_key(&setting.key, "of a case", OWN_KEYS)),
                    None => (line, format!("this case needs a scenario: one of {}", join(Scenario::ALL, ", "))),
                },
            );
        };
        let scenario =
            parse_name(&scenario.value, "scenario", &Scenario::ALL).map_err(|reason| (scenario.line, reason))?;
        let mut cases = (ScenarioOptions::of(scenario).expand)(self, scenario, known)?;
        let own = &self.section.limits;
        let inherited =
            self.defaults.limits.iter().filter(|limit| own.iter().all(|own| !own.is_on_the_figure_of(limit)));
        for case in &mut cases {
            case.limits = inherited.clone().chain(own).copied().collect();
            if let Some(name) = find("name") {
                case.name.clone_from(&name.value);
            }
        }
        Ok(cases)
    }

    fn expand<R: CaseOptions>(&self, scenario: Scenario, known: &mut HashSet<String>) -> Result<Vec<Case>, LineError> {
        let options = options_of::<R>();
        let valid: Vec<_> = keys(&options).chain(OWN_KEYS).chain(["expect"]).collect();
        known.extend(valid.iter().map(|key| (*key).to_owned()));
        if let Some(stray) = self.section.settings.iter().find(|setting| !valid.contains(&setting.key.as_str())) {
            return Err((stray.line, unknown_key(&stray.key, &format!("of a {scenario} case"), valid)));
        }
        let mut taken = self.merged();
        taken.retain(|setting| keys(&options).any(|key| key == setting.key));
        let options: R = settings::read(options.clone(), &taken, self.section.line)?;
        options.cases(scenario).map_err(|error: Error| (Some(self.section.line), error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Args)]
    struct Connection {
        #[arg(long)]
        timeout: Option<String>,
    }

    fn parse(source: &str) -> Result<Vec<Case>> {
        Suite::<Connection>::parse("s.toml", source, &Overrides::default()).map(|suite| suite.cases)
    }

    const CASE: &str = "[[case]]\nscenario = 'bw'\nop = 'write'\n";

    #[test]
    fn a_case_wins_over_the_defaults() {
        let defaults =
            "[defaults]\nduration = 2\nverify = true\nsize = [1, '4K']\nexpect = {p50 = '< 1s', max = '< 2s'}\n";
        let cases =
            parse(&format!("{defaults}{CASE}iters = 5\nverify = false\nexpect = {{p50 = '< 3s', p99.9 = '< 4s'}}"))
                .unwrap();
        let params = &cases[1].params;
        assert_eq!(
            (cases.len(), params.traffic.size_bytes, params.length.iters, params.length.duration_ns, params.run.verify),
            (2, 4096, Some(5), None, false)
        );
        assert_eq!(join(&cases[1].limits, "; "), "max < 2.000 s; p50 < 3.000 s; p999 < 4.000 s");
    }

    #[test]
    fn each_fault_has_its_file_line_and_cause() {
        for (rest, said) in [
            ("szie = 4", "line 4: \"szie\" is not a key of a bw case; the nearest is \"size\""),
            ("\nsize = '4x'", "line 5: size = \"4x\": unknown size suffix"),
            ("size = 4K", "line 4: this is not valid TOML"),
            ("size = []", "line 4: size takes"),
            ("size = 1\nSize = 2", "line 5: size is given twice"),
            ("wait = 'spin'", "line 4: wait = \"spin\": choose from poll, event"),
            ("verify = 3", "line 4: verify = \"3\": write true or false"),
            ("iters = 5\nduration = 1", "cannot go with"),
            ("timeout = '1s'", "line 4: timeout holds for the whole connection"),
            ("expect = { p98 = '< 1s' }", "line 4: expect: \"p98\" is not a figure"),
            ("[[case]]\nscenario = 'lat'", "line 4: this case needs the key op"),
            ("[[case]]\nsenario = 'lat'", "line 5: \"senario\" is not a key of a case; the nearest is \"scenario\""),
            (
                "[defaults]\ndeph = 1",
                "line 5: \"deph\" is not a key of any case in this suite; the nearest is \"depth\"",
            ),
            ("[default]", "the nearest is \"defaults\""),
            ("size = '1..1G'\ndepth = '1..1M'\nqps = '1..1M'\nrepeat = 100", "the limit is 100000"),
        ] {
            let error = parse(&format!("{CASE}{rest}")).unwrap_err().to_string();
            assert!(error.starts_with("s.toml, line ") && error.contains(said), "{error}");
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_damaged_suite_is_read_or_refused(which in 0..BUILT_IN.len(), at: usize, cut in 0..9usize, patch in "[ -~\n]{0,4}") {
            let source: Vec<char> = BUILT_IN[which].1.chars().collect();
            let (head, tail) = source.split_at(at % source.len());
            let damaged: String = head.iter().copied().chain(patch.chars()).chain(tail.iter().skip(cut).copied()).collect();
            match parse(&damaged) {
                Ok(cases) => prop_assert!(!cases.is_empty()),
                Err(error) => prop_assert!(error.exit_status() == 2 && error.to_string().starts_with("s.toml")),
            }
        }
    }
}
