//! From all that was found to a verdict in which one cause is one finding.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use model::plan::acceptance::Acceptance;
use model::report::FindingCode::{self, *};
use model::report::{Finding, Place, PortFigures, Severity, Verdict};
use model::units::join;

use super::limits_in_words;

/// A finding in its place.
pub struct Blame {
    pub finding: Finding,
    /// The ports that get its code.
    pub ports: Vec<usize>,
    /// Those at the far ends, where the fault may as well be theirs.
    pub partners: Vec<usize>,
    /// It was read on the host, or a retest placed it there.
    pub is_hosts_own: bool,
}

impl Blame {
    pub fn on_no_host(finding: Finding, ports: Vec<usize>) -> Self {
        Self { finding, ports, partners: Vec::new(), is_hosts_own: false }
    }

    pub fn on_its_host(finding: Finding, ports: Vec<usize>) -> Self {
        Self { is_hosts_own: true, ..Self::on_no_host(finding, ports) }
    }

    fn take_in(&mut self, other: Self) {
        self.ports.extend(other.ports);
        self.is_hosts_own |= other.is_hosts_own && other.finding.place.host() == self.finding.place.host();
    }
}

fn explains(cause: FindingCode, symptom: FindingCode) -> bool {
    let is_read = matches!(cause, LinkRate | Mtu | Pcie | GpuPath | LinkErrors | Fec | Flaps | Qos);
    match symptom {
        Retransmits | Stalls | Slow | Congestion => is_read || (Retransmits..=symptom).contains(&cause),
        Latency => matches!(cause, Retransmits | Latency),
        Data | Unreachable | LinkErrors => cause == symptom,
        Fec | Flaps => cause == LinkErrors,
        _ => false,
    }
}

/// A symptom goes into the finding of its cause, which then tells of it.
fn without_symptoms(mut all: Vec<Blame>) -> Vec<Blame> {
    all.sort_by_key(|blame| blame.finding.code);
    let mut kept: Vec<Blame> = Vec::new();
    let mut causes_at = HashMap::<usize, Vec<usize>>::new();
    for blame in all {
        let Finding { code, measured, place, .. } = &blame.finding;
        let cause_at = |port: &usize| {
            causes_at.get(port)?.iter().copied().find(|cause| explains(kept[*cause].finding.code, *code))
        };
        let of_each: Option<Vec<_>> = blame.ports.iter().map(cause_at).collect();
        let cause =
            of_each.and_then(|causes| causes.first().copied()).or_else(|| blame.partners.iter().find_map(cause_at));
        match cause {
            Some(cause) if blame.finding.fails() => {
                let Blame { finding: known, is_hosts_own, .. } = &mut kept[cause];
                let figure = measured.as_ref().map(|figure| format!(" ({figure})")).unwrap_or_default();
                let shown = format!("It also shows as {code}");
                if known.code != *code && !known.message.contains(&shown) {
                    *known = known.clone().followed_by(&format!("{shown}{figure}"));
                } else if known.code == *code && known.place.path_to.is_some() && known.place.host() != place.host() {
                    *known = known.clone().followed_by(&format!("The other direction has it too{figure}"));
                }
                *is_hosts_own |= blame.is_hosts_own && known.place == *place;
            }
            _ => {
                if blame.finding.fails() {
                    for port in &blame.ports {
                        causes_at.entry(*port).or_default().push(kept.len());
                    }
                }
                kept.push(blame);
            }
        }
    }
    kept
}

/// Whether like findings may have one cause, however far apart their ports are.
pub(crate) fn is_told_once(finding: &Finding) -> bool {
    !finding.fails() || finding.code == NotMeasured
}

/// What two places have in common. The first port of a card stands for the card.
fn shared_place(a: &Place, b: &Place) -> Place {
    let slot = |place: &Place| Some(place.pci_address.as_ref()?.rsplit_once('.')?.0.to_owned());
    let is_one_card = a.host() == b.host() && slot(a).is_some() && slot(a) == slot(b);
    match (a.host() == b.host(), a.device == b.device || is_one_card) {
        (true, true) => a.clone(),
        (true, false) => a.host(),
        (false, true) => Place { device: a.device.clone(), ..Place::default() },
        (false, false) => Place::default(),
    }
}

/// Findings with the same words become one: anywhere if they fail no port, and otherwise on one host, where they are of
/// all its ports or of something that cards share.
fn without_repeats(all: Vec<Blame>, ports: &[PortFigures]) -> Vec<Blame> {
    let mut counts = HashMap::<Place, usize>::new();
    for port in ports {
        *counts.entry(port.place.host()).or_default() += 1;
    }
    let mut groups = Vec::<Vec<Blame>>::new();
    let mut places = HashMap::new();
    for blame in all {
        let Finding { code, severity, place, message, .. } = &blame.finding;
        let scope =
            (!is_told_once(&blame.finding)).then(|| (place.host(), place.switch.clone(), place.path_to.clone()));
        let at = *places.entry((*code, *severity, scope, message.clone())).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Vec::new());
        }
        groups[at].push(blame);
    }
    let mut merged = Vec::new();
    for mut alike in groups {
        let first = &alike[0].finding;
        let names = BTreeSet::from_iter(alike.iter().map(|blame| blame.finding.place.to_string()));
        let is_of_all = counts.get(&first.place.host()).is_some_and(|count| names.len() >= *count);
        let is_shared = matches!(first.code, Pcie | GpuPath | Firmware | Qos | Inventory);
        if names.len() > 1 && !is_told_once(first) && !is_of_all && !is_shared {
            merged.extend(alike);
            continue;
        }
        let mut one = alike.remove(0);
        for other in alike {
            if is_told_once(&one.finding) || is_of_all {
                one.finding.place = shared_place(&one.finding.place, &other.finding.place);
            }
            one.take_in(other);
        }
        if names.len() > 1 {
            one.finding = one.finding.followed_by(&format!("It holds for {}", some_of(&names)));
        }
        merged.push(one);
    }
    merged
}

fn some_of(names: &BTreeSet<String>) -> String {
    const MOST: usize = 4;
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    join(names.iter().take(MOST), ", ") + &more
}

/// A name that a healthy host has too would drain that one as well.
fn hosts_to_drain(blames: &[Blame], ports: &[PortFigures], notes: &mut Vec<String>) -> Vec<String> {
    let is_proof = |blame: &&Blame| blame.is_hosts_own && blame.finding.fails() && blame.finding.code != NotMeasured;
    let mut faulty = BTreeMap::<&String, BTreeSet<_>>::new();
    for Place { hostname, boot_id, .. } in blames.iter().filter(is_proof).map(|blame| &blame.finding.place) {
        if let Some(hostname) = hostname {
            faulty.entry(hostname).or_default().insert(boot_id);
        }
    }
    for Place { hostname, boot_id, .. } in ports.iter().map(|port| &port.place).filter(|place| place.boot_id.is_some())
    {
        if let Some(name) =
            hostname.as_ref().filter(|name| faulty.get(name).is_some_and(|boots| !boots.contains(boot_id)))
        {
            faulty.remove(name);
            notes.push(format!("{name} is not among the hosts to drain, since a healthy host has that name too."));
        }
    }
    faulty.into_keys().cloned().collect()
}

/// Orders the findings by gravity and place.
pub(crate) fn conclude(
    acceptance: &Acceptance,
    blames: Vec<Blame>,
    mut ports: Vec<PortFigures>,
    steps: u32,
) -> Verdict {
    for blame in blames.iter().filter(|blame| blame.finding.fails()) {
        for port in &blame.ports {
            ports[*port].codes.push(blame.finding.code);
        }
    }
    for port in &mut ports {
        port.codes.sort();
        port.codes.dedup();
    }
    let blames = without_symptoms(without_repeats(blames, &ports));
    let mut notes = vec![format!("Limits: {}.", limits_in_words(acceptance))];
    let is_mesh = ports
        .iter()
        .map(|port| &port.place)
        .chain(blames.iter().map(|it| &it.finding.place))
        .any(|it| it.rank.is_some());
    let hosts_to_drain = if is_mesh { hosts_to_drain(&blames, &ports, &mut notes) } else { Vec::new() };
    let mut findings: Vec<_> = blames.into_iter().map(|blame| blame.finding).collect();
    findings.sort_by_cached_key(|Finding { code, place, severity, .. }| {
        let order = (place.switch.is_none(), place.rank, place.hostname.clone(), place.device.clone(), *code);
        (*severity != Severity::Fail, *severity == Severity::Note, order)
    });
    Verdict {
        passed: !findings.iter().any(Finding::fails),
        steps,
        findings,
        hosts_to_drain,
        skipped: acceptance.skipped.clone(),
        notes,
        ports,
        bisection_gbits_per_sec: None,
    }
}
