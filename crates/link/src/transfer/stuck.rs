//! When only some of a thread's queue pairs fail, the ports are sound, and a path between them is not.

use engine::SendWindow;
use model::error::Error;
use model::hardware::{LinkLayer, Port};
use model::units::join;

use crate::qp_link::spread_label;

const MOST_NAMED: usize = 4;

/// A link that fails as a whole leaves all equally far, give or take their depth.
fn stuck(windows: &[SendWindow]) -> Vec<usize> {
    let is_sound = |window: &&SendWindow| window.remaining() == 0 || window.retired() >= 4 * window.depth();
    let furthest = windows.iter().filter(is_sound).map(SendWindow::retired).max().unwrap_or(0);
    let is_stuck = |window: &SendWindow| window.posted() > window.retired() && 2 * window.retired() < furthest;
    (0..windows.len()).filter(|qp| is_stuck(&windows[*qp])).collect()
}

/// The port that RoCE v2's switches choose a path by, for a label other than 0.
fn udp_source_port(label: u32) -> u32 {
    0xc000 | (label & 0x3fff ^ label >> 14)
}

pub fn explain(error: Error, windows: &[SendWindow], port: &Port, first_label: Option<u32>) -> Error {
    let stuck = stuck(windows);
    if stuck.is_empty() || !error.blames_the_path() {
        return error;
    }
    let seen = format!("Of {} queue pairs, {} got stuck while the others worked", windows.len(), stuck.len());
    if port.link_layer != LinkLayer::Ethernet {
        return error.followed_by(seen);
    }
    let remedy = match first_label {
        // Soft-RoCE takes a port from the queue pair's number, whatever its label.
        _ if port.software || port.attachment.iwarp || port.attachment.efa => String::new(),
        Some(first) => {
            let labels = Vec::from_iter(stuck.iter().take(MOST_NAMED).map(|qp| spread_label(first, *qp)));
            let ports = join(labels.iter().map(|label| udp_source_port(*label)), ", ");
            format!(". Among their UDP source ports are {ports}, and `--flow-label {}` takes the first", labels[0])
        }
        None => ". `--flow-label spread` names their UDP source ports".into(),
    };
    error.followed_by(format!("{seen}, so suspect a path through the switches, and not the two ports{remedy}"))
}
