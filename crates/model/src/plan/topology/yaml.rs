//! `topology.yaml`, which may hold several topologies.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Declared, NO_RINGS};
use crate::units::{Parsed, join};

#[derive(Deserialize)]
struct Named {
    topology: String,
    #[serde(default)]
    cluster_default: bool,
    #[serde(alias = "block")]
    tree: Option<Groups>,
    #[serde(alias = "torus3d")]
    ring: Option<IgnoredAny>,
    #[serde(default)]
    flat: bool,
}

#[derive(Deserialize)]
struct Groups {
    #[serde(alias = "blocks")]
    switches: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(alias = "block")]
    switch: String,
    nodes: Option<String>,
    children: Option<String>,
}

/// The cluster's default if that has switches or blocks, and else the only one that has.
pub fn parse(source: &str) -> Parsed<Vec<Declared>> {
    let all: Vec<Named> =
        serde_norway::from_str(source).map_err(|error| format!("this is no topology.yaml: {error}"))?;
    let with_groups: Vec<_> = all.iter().filter_map(|named| Some((named, named.tree.as_ref()?))).collect();
    let default = with_groups.iter().find(|(named, _)| named.cluster_default);
    let (named, groups) = match (default, &with_groups[..]) {
        (Some(chosen), _) | (None, [chosen]) => chosen,
        (None, []) if all.iter().any(|named| named.ring.is_some()) => return Err(NO_RINGS.into()),
        (None, []) => {
            let of_all =
                |flat: &Named| Declared { name: flat.topology.clone(), nodes: "all".into(), ..Declared::default() };
            return Ok(Vec::from_iter(all.iter().find(|named| named.flat).map(of_all)));
        }
        (None, several) => {
            let names = join(several.iter().map(|(named, _)| &named.topology), ", ");
            return Err(format!("it has the topologies {names}; give the one to test `cluster_default: true`"));
        }
    };
    let list = |names: &Option<String>| names.as_deref().unwrap_or_default().replace(' ', "");
    let declare = |group: &Group| Declared {
        place: format!("in {}, at {}", named.topology, group.switch),
        name: group.switch.clone(),
        nodes: list(&group.nodes),
        switches: list(&group.children),
        level: 0,
    };
    Ok(groups.switches.iter().map(declare).collect())
}
