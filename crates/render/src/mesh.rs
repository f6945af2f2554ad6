//! A mesh's summary in sentences.

use std::collections::BTreeMap;

use judge::settings::distinction;
use model::report::Report;
use model::report::mesh::{Member, Mesh};
use model::units::{format_gbits, format_size, join};

/// The most slow links that are named for a case.
const MOST_NAMED: usize = 20;

pub fn conclusions(mesh: &Mesh, Report { hosts, results, .. }: &Report) -> Vec<String> {
    let specimens: BTreeMap<_, _> = results.iter().filter(|it| it.is_ok()).map(|it| (it.case, it)).collect();
    let member = |rank| Member::of(rank, hosts.iter().find(|host| host.rank == Some(rank)));
    let mut lines: Vec<_> =
        mesh.lost_ranks.iter().map(|lost| format!("lost {}: {}", lost.member, lost.reason)).collect();
    for case in &mesh.cases {
        let show = |figure: Option<f64>| figure.map_or("failed".into(), |figure| case.metric.format(figure));
        let facts = [
            Some(
                case.typical
                    .map_or("no flow finished".into(), |typical| format!("typically {}", case.metric.format(typical))),
            ),
            case.total_gbits_per_sec.map(|total| format!("{} in all", format_gbits(total))),
            case.fairness.map(|fairness| format!("fairness {fairness:.3}")),
            (case.failed_flows > 0).then(|| format!("{} flows failed", case.failed_flows)),
            (case.slow_hosts.is_empty() && case.slow_links.is_empty() && case.typical.is_some())
                .then(|| format!("no host or link stands out by {:.0}%", mesh.tolerance * 100.0)),
        ];
        lines.push(format!(
            "{}, {}{}: {}",
            case.name,
            format_size(case.size_bytes),
            specimens.get(&case.case).map(|it| distinction(it, specimens.values().copied())).unwrap_or_default(),
            join(facts.into_iter().flatten(), ", ")
        ));
        lines.extend(case.slow_hosts.iter().map(|host| {
            let side = if host.as_client == host.as_server {
                "both ways"
            } else if host.as_client {
                "as the client"
            } else {
                "as the server"
            };
            format!("  slow host: {}, {side}: {}", member(host.rank), show(host.median))
        }));
        let links = case.slow_links.iter().take(MOST_NAMED);
        lines.extend(links.map(|link| {
            format!("  slow link: {} to {}: {}", member(link.client), member(link.server), show(link.figure))
        }));
        lines.extend((case.slow_links.len() > MOST_NAMED).then(|| "  more slow links are in the report".into()));
    }
    lines
        .push("`rdmabench mesh accept` also looks for smaller shortfalls, stalls and loss, and gives a verdict".into());
    lines
}
