//! `topology.conf`, and what `scontrol show topology` prints.

use super::{Declared, NO_RINGS};
use crate::units::{Parsed, join};

/// `None` for a line that declares no switch and no block.
fn parse_line(line: &str) -> Parsed<Option<Declared>> {
    let line = join(join(line.split('=').map(str::trim), "=").split(',').map(str::trim), ",");
    let mut declared = Declared::default();
    let mut keys = Vec::new();
    for word in line.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let key = key.to_lowercase();
        // `scontrol` prints an empty list so.
        let value = value.trim_matches('"').replace("(null)", "");
        match key.as_str() {
            _ if keys.contains(&key) => return Err(format!("{word:?} is the second of its kind; give each a line")),
            "switchname" | "blockname" => declared.name = value,
            "nodes" => declared.nodes = value,
            "switches" => declared.switches = value,
            "level" => declared.level = value.parse().unwrap_or(0),
            "linkspeed" | "blockindex" | "blocksize" => {}
            // These say how a scheduler joins blocks, and not how they are cabled.
            "blocksizes" | "blocklevels" | "aggregatedblock" if keys.is_empty() => return Ok(None),
            "ringname" | "torusname" => return Err(NO_RINGS.into()),
            "include" => return Err("included files are not read; give the output of `scontrol show topology`".into()),
            _ => return Err(format!("{word:?} is not SwitchName=, BlockName=, Nodes=, Switches= or LinkSpeed=")),
        }
        keys.push(key);
    }
    if declared.name.is_empty() { Err("the line needs a SwitchName=".into()) } else { Ok(Some(declared)) }
}

pub fn parse(source: &str) -> Parsed<Vec<Declared>> {
    let mut all = Vec::new();
    let mut pending = String::new();
    for (number, line) in (1..).zip(source.lines().chain([""])) {
        pending += line.split('#').next().unwrap_or_default().trim_end();
        if pending.ends_with('\\') {
            pending.pop();
            continue;
        }
        let line = std::mem::take(&mut pending);
        // Such as the prompt and the command above what was pasted.
        let is_title = all.is_empty() && !line.contains('=') && !line.to_lowercase().trim().starts_with("include");
        if line.trim().is_empty() || is_title {
            continue;
        }
        let place = format!("line {number}");
        let declared = parse_line(&line).map_err(|why| format!("{place}: {why}"))?;
        all.extend(declared.map(|declared| Declared { place, ..declared }));
    }
    Ok(all)
}
