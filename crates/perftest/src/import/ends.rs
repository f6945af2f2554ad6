//! Making one run of the server's and the client's output.

use std::collections::{HashMap, HashSet, VecDeque};

use super::lines::squeeze;
use super::run::{LOCAL, REMOTE, Run};

/// What a run is known by, and what its other end would be known by.
fn marks(run: &Run) -> [String; 2] {
    let title = squeeze(run.get("test").unwrap_or_default());
    match run.get(LOCAL).zip(run.get(REMOTE)).filter(|(local, remote)| local != remote) {
        // The first PSN is random.
        Some((local, remote)) => [format!("{title} {local} {remote}"), format!("{title} {remote} {local}")],
        // Without addresses, as in JSON, only a server that repeats a client's figures can be told.
        None => {
            let keys = ["msgsize", "niterations", "bwpeak", "bwaverage", "msgrate", "tmin", "tmax", "tavg"];
            let cells = run.rows.iter().flat_map(|row| keys.map(|key| row.cells.get(key).or(run.settings.get(key))));
            let figures = model::units::join(cells.flatten(), " ");
            let is_server = run.server_signs() > 0;
            [is_server, !is_server].map(|is_server| format!("{title} {is_server} {figures}"))
        }
    }
}

/// The client's figures stand. The server adds only the sizes that the client's log has lost.
fn merge(one: Run, other: Run) -> Run {
    let mut ends = [one, other];
    ends.sort_by_cached_key(|end| (end.server_signs(), end.get(LOCAL).map(String::from)));
    let [mut client, server] = ends;
    let sizes: HashSet<_> = client.rows.iter().map(|row| row.cells.get("msgsize").cloned()).collect();
    let is_lost = |size: Option<&String>| size.is_some() && !sizes.contains(&size.cloned()) && !sizes.contains(&None);
    client.rows.extend(server.rows.into_iter().filter(|row| is_lost(row.cells.get("msgsize"))));
    Run { server: Some(server.settings), ..client }
}

pub fn join_ends(runs: Vec<Run>) -> Vec<Run> {
    let mut joined = Vec::<Run>::new();
    let mut waiting = HashMap::<_, VecDeque<usize>>::new();
    for run in runs {
        let [own, other] = marks(&run);
        match waiting.get_mut(&other).and_then(VecDeque::pop_front) {
            Some(place) => joined[place] = merge(std::mem::take(&mut joined[place]), run),
            None => {
                waiting.entry(own).or_default().push_back(joined.len());
                joined.push(run);
            }
        }
    }
    joined
}
