//! From the pairs of ports that have bad paths to one finding for each cause. None blames a port, or drains a host.

mod shared;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use model::hardware::{PathAttr, label_of_source_port};
use model::plan::acceptance::Acceptance;
use model::plan::topology::Topology;
use model::report::{Finding, FindingCode, Place};
use model::stats::paths::{BadPaths, ENOUGH_LABELS, PairPaths, PathFault, PathReading, are_unavoidable};
use model::units::{counted, format_nanos, join, shell_word};

use self::shared::{Cause, Shared};

const MOST_NAMED: usize = 4;
pub const NO_CHOICE: &str = "--paths had no effect, since only RoCE v2's ports have paths to try";

pub struct TriedPair {
    pub ends: [Place; 2],
    pub rail: usize,
    /// The first end's.
    pub gid_index: Option<u8>,
    pub paths: PairPaths,
}

/// What a command line needs to take a path again.
pub struct Reproduction<'a> {
    /// The words that lead a client to its server. In a mesh there are none, and it logs in.
    pub target: Option<&'a str>,
    pub settings: Option<PathAttr>,
}

impl TriedPair {
    /// The directions that have bad paths, each with the side that sends.
    fn bad(&self) -> impl Iterator<Item = (usize, &PathReading)> {
        self.paths.iter().flatten().enumerate().filter(|(_, reading)| !reading.bad.is_empty())
    }

    fn is_bad(&self) -> bool {
        self.bad().next().is_some()
    }
}

/// A pair that could not be tried must have carried other traffic, since a dead port has its own finding.
pub fn findings(pairs: &[TriedPair], topology: Option<&Topology>, again: &Reproduction) -> Vec<Finding> {
    let mut rails = BTreeMap::<usize, Vec<&TriedPair>>::new();
    for pair in pairs.iter().filter(|pair| pair.paths.is_ok()) {
        rails.entry(pair.rail).or_default().push(pair);
    }
    let mut findings = Vec::from_iter(untried(pairs));
    for rail in rails.into_values().filter(|rail| rail.iter().any(|pair| pair.is_bad())) {
        for cause in shared::causes(&rail, topology) {
            findings.extend(describe(&cause, rail.len(), topology, again));
        }
    }
    findings
}

/// Given where so few paths were to be tried that a fault of the traffic may be that of a path.
pub fn doubt(acceptance: &Acceptance) -> Option<&'static str> {
    let are_few = acceptance.path_trial().is_none_or(|trial| (trial.paths as usize) < ENOUGH_LABELS);
    (are_few && acceptance.ports.has_paths)
        .then_some("Few paths were tried, so the fault may be a path's and no port's")
}

/// What a verdict says of the paths that it tried.
pub fn note(acceptance: &Acceptance, pairs: usize) -> Option<String> {
    match (acceptance.path_trial(), pairs) {
        (Some(trial), 1..) => {
            let paths = counted(trial.paths.into(), "UDP source port");
            Some(format!("Paths tried: {paths} each way, between {} of ports.", counted(pairs as u64, "pair")))
        }
        (Some(_), 0) => acceptance.given_paths.map(|_| NO_CHOICE.to_owned() + "."),
        (None, _) => None,
    }
}

fn untried(pairs: &[TriedPair]) -> Option<Finding> {
    let tried = HashSet::<&Place>::from_iter(pairs.iter().filter(|it| it.paths.is_ok()).flat_map(|it| &it.ends));
    let pair = pairs.iter().find(|pair| pair.ends.iter().any(|end| !tried.contains(end)))?;
    let ([from, to], cause) = (&pair.ends, pair.paths.as_ref().err()?);
    let seen = format!("the paths between {from} and {to} could not be tried: {cause}");
    Some(Finding::fail(FindingCode::NotMeasured, seen).with_remedy("run it again, or waive that with --skip paths"))
}

fn in_words(fault: PathFault) -> String {
    match fault {
        PathFault::Dead => "drop every packet".into(),
        PathFault::Lossy(lost) => format!("lose packets ({:.1}% in a retest)", 100.0 * lost),
        PathFault::Slow(nanos) => format!("take about {} longer than the others", format_nanos(nanos as f64)),
    }
}

fn describe(cause: &Cause, pairs: usize, topology: Option<&Topology>, again: &Reproduction) -> Option<Finding> {
    let example = cause.pairs.first()?;
    let (side, PathReading { tried, bad: kinds, .. }) = example.bad().next()?;
    let (from, to, bad) = (&example.ends[side], &example.ends[1 - side], kinds.first()?);
    let share = format!("{} of {tried} paths ({:.0}%)", bad.count, 100.0 * bad.count as f64 / f64::from(*tried));
    let (place, suspect) = locate(cause, [from, to], pairs, topology);
    let mut seen = if place.hostname.is_some() { String::new() } else { format!("from {from} to {to}, ") };
    seen += &format!("{share} {}", in_words(bad.fault));
    for BadPaths { count, fault, .. } in &kinds[1..] {
        seen += &format!(", and {count} more {}", in_words(*fault));
    }
    if let Some((_, back)) = example.bad().nth(1) {
        seen += &format!(", and {} are bad the other way", back.bad.iter().map(|bad| bad.count).sum::<usize>());
    }
    let mut finding = Finding::fail(FindingCode::Path, seen).at(place).with_figures(share, "no bad path");
    if pairs > 1 {
        finding = finding
            .followed_by(&format!("Of the rail's {pairs} pairs that were tried, {} had such paths", cause.pairs.len()));
    }
    let of_all = cause
        .pairs
        .iter()
        .take(MOST_NAMED)
        .flat_map(|pair| pair.bad())
        .flat_map(|(_, reading)| &reading.bad)
        .flat_map(|bad| &bad.source_ports);
    finding.source_ports = Vec::from_iter(BTreeSet::from_iter(of_all.copied()));
    let mut remedy = format!("suspect {suspect}");
    if let [first, ..] = bad.source_ports[..] {
        let which = if kinds.len() > 1 { "the first fault" } else { "it" };
        let named = join(bad.source_ports.iter().take(MOST_NAMED), ", ");
        finding = finding.followed_by(&format!("UDP source ports that showed {which} twice: {named}"));
        remedy += &format!(". To take the first path, run {}", command(example, first, again));
    }
    finding = finding.with_remedy(remedy);
    if cause.pairs.iter().any(|pair| are_unavoidable(&pair.paths)) {
        finding = finding
            .followed_by("Nothing else was measured there, since the queue pairs could not be kept off those paths");
    }
    Some(finding)
}

/// The finding's place, and what to suspect.
fn locate(cause: &Cause, [from, to]: [&Place; 2], pairs: usize, topology: Option<&Topology>) -> (Place, String) {
    let rail = Place { device: from.device.clone(), ..Place::default() };
    let name = |switch: &usize| topology.map(|tree| tree.switches[*switch].name.clone());
    let hint = if topology.is_none() && pairs > 1 { ", which --topology would name" } else { "" };
    match &cause.shared[..] {
        [Shared::Uplinks(one), Shared::Uplinks(other), ..] => {
            let place = Place { switch: name(one), path_to: name(other).map(|it| format!("switch {it}")), ..rail };
            (place, "an uplink of either switch, or a switch above them".into())
        }
        [Shared::Uplinks(switch), ..] => {
            (Place { switch: name(switch), ..rail }, "one of this switch's uplinks, which they all cross".into())
        }
        [Shared::Inside(switch), ..] => {
            (Place { switch: name(switch), ..rail }, "this switch, which they all hang on".into())
        }
        [Shared::Tier(tier), ..] => {
            (rail, format!("a switch of tier {}, since they share no switch below it", tier + 1))
        }
        _ if cause.pairs.len() == 1 => {
            let place = Place { path_to: Some(to.to_string()), device: from.device.clone(), ..from.host() };
            (place, format!("a link between switches{hint}, and not the two ports"))
        }
        [Shared::End(end), ..] => {
            let leaf = topology.zip(end.hostname.as_deref()).and_then(|(tree, host)| name(&tree.leaf_of(host)?));
            let suspect =
                format!("the switch that {end} hangs on, or a member of its bond, since that is an end of each");
            (Place { switch: leaf, ..rail }, suspect)
        }
        [] => {
            let hosts =
                BTreeSet::from_iter(cause.pairs.iter().flat_map(|pair| &pair.ends).map(|it| it.host().to_string()));
            (rail, format!("a link between the switches of those {}{hint}", counted(hosts.len() as u64, "host")))
        }
    }
}

/// Both directions of a read take the label.
fn command(
    TriedPair { ends: [client, server], gid_index, .. }: &TriedPair,
    source_port: u16,
    again: &Reproduction,
) -> String {
    let login = || format!("--ssh {}", shell_word(server.hostname.as_deref().unwrap_or("HOST")));
    let mut words = format!("rdmabench lat read {}", again.target.map_or_else(login, str::to_owned));
    let (device, port) = client.device.as_deref().unwrap_or_default().split_once(" port ").unzip();
    let device = device.or(client.device.as_deref());
    let server_device = server.device.as_deref().and_then(|name| name.split(' ').next());
    let gid_index = gid_index.map(|index| index.to_string());
    for (option, value) in
        [("-d", device), ("-i", port), ("-x", gid_index.as_deref()), ("--server-device", server_device)]
    {
        words.extend(value.map(|value| format!(" {option} {}", shell_word(value))));
    }
    for PathAttr { service_level, traffic_class, .. } in again.settings.iter() {
        for (option, value) in [("--service-level", service_level), ("--traffic-class", traffic_class)] {
            words.extend((*value != 0).then(|| format!(" {option} {value}")));
        }
    }
    let on_host = if again.target.is_none() { format!(" on {}", client.host()) } else { String::new() };
    format!("`{words} --flow-label {}`{on_host}", label_of_source_port(source_port))
}
