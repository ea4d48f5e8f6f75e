//! The heat map of a survey's pairs: suspects first, and in a large cluster many nodes to a lane.

use std::collections::HashSet;

use itertools::Itertools;

use super::Drawing;
use crate::fabric::{Diagnosis, Kind, PairMap};
use crate::label::heading;
use crate::plot::{Cell, HeatMap, Lane, shorten};
use crate::{Combine, units};

/// About as many lanes as can be labelled.
const MOST_LANES: usize = 44;
/// How many suspect nodes get a lane each, and how many groups do, where nodes share lanes.
const MOST_SINGLED_OUT: usize = 12;
const MOST_GROUPS: usize = 8;
const LONGEST_LABEL: usize = 22;

/// The nodes of each lane, with its look.
fn lanes(diagnosis: &Diagnosis, map: &PairMap) -> Vec<(Vec<usize>, Lane)> {
    let whole = diagnosis.suspects.iter().filter(|one| !one.kind.is_link());
    let (groups, nodes): (Vec<_>, Vec<_>) = whole.partition(|one| one.kind == Kind::WeakUplink);
    let mut block_of = vec![usize::MAX; map.order.len()];
    for (number, group) in groups.iter().enumerate() {
        group
            .nodes
            .iter()
            .for_each(|node| block_of[*node] = 1 + number.min(MOST_GROUPS));
    }
    nodes.iter().for_each(|one| block_of[one.nodes[0]] = 0);
    let singled_out = nodes.len().min(MOST_SINGLED_OUT);
    let shared = (map.order.len() - nodes.len()).div_ceil(MOST_LANES - singled_out);
    let order = map
        .order
        .iter()
        .copied()
        .sorted_by_key(|node| block_of[*node])
        .collect_vec();
    let mut lanes = Vec::new();
    for block in order.chunk_by(|a, b| block_of[*a] == block_of[*b]) {
        let each = match block_of[block[0]] {
            _ if order.len() <= MOST_LANES => 1,
            0 => block.len().div_ceil(MOST_SINGLED_OUT),
            _ => block.len().div_ceil(block.len().div_ceil(shared)),
        };
        for (index, members) in block.chunks(each).enumerate() {
            let lane = Lane {
                label: label(diagnosis, members),
                is_suspect: block_of[block[0]] != usize::MAX,
                begins_block: index == 0,
            };
            lanes.push((members.to_vec(), lane));
        }
    }
    let labels = Vec::from_iter(lanes.iter().map(|(_, lane)| lane.label.clone()));
    for ((_, lane), label) in lanes.iter_mut().zip(shorten(&labels, LONGEST_LABEL)) {
        lane.label = label;
    }
    lanes
}

fn label(diagnosis: &Diagnosis, members: &[usize]) -> String {
    match diagnosis.names(members) {
        list if list.chars().count() <= LONGEST_LABEL || members.len() == 1 => list,
        _ => format!("{} +{}", diagnosis.names(&members[..1]), members.len() - 1),
    }
}

pub(in crate::report) fn drawing(diagnosis: &Diagnosis, map: &PairMap) -> Drawing {
    let (members, lanes): (Vec<_>, Vec<_>) = lanes(diagnosis, map).into_iter().unzip();
    let mut lane_of = vec![0; map.order.len()];
    for (lane, nodes) in members.iter().enumerate() {
        nodes.iter().for_each(|node| lane_of[*node] = lane);
    }
    let place = |from: usize, to: usize| lane_of[from] * lanes.len() + lane_of[to];
    let slow = diagnosis
        .suspects
        .iter()
        .filter(|one| one.kind == Kind::SlowLink);
    let slow: HashSet<_> = slow
        .flat_map(|one| [(one.nodes[0], one.nodes[1]), (one.nodes[1], one.nodes[0])])
        .collect();
    let mut shares = vec![(Vec::new(), f64::INFINITY); lanes.len().pow(2)];
    for &(from, to, share) in &map.ways {
        let (all, suspect) = &mut shares[place(from, to)];
        all.push(share);
        if slow.contains(&(from, to)) {
            *suspect = share.min(*suspect);
        }
    }
    let cell = |(mut all, suspect): (Vec<f64>, f64)| match all.is_empty() {
        true => Cell::Unmeasured,
        false => Cell::Share(Combine::Median.apply(&mut all).min(suspect)),
    };
    let mut cells = shares.into_iter().map(cell).collect_vec();
    for &[a, b] in &diagnosis.failed_pairs {
        (cells[place(a, b)], cells[place(b, a)]) = (Cell::Failed, Cell::Failed);
    }
    let (quantity, most) = (
        map.quantity,
        members.iter().map(Vec::len).max().unwrap_or(1),
    );
    let healthy = diagnosis
        .healthy
        .iter()
        .find(|(known, _)| *known == quantity);
    let healthy = healthy
        .map(|(_, value)| units::quantity(*value, quantity.unit()))
        .unwrap_or_default();
    let mut remark = "Speeds while other pairs ran.".to_owned();
    if lanes.iter().any(|lane| lane.is_suspect) {
        remark += " Suspect nodes and groups come first.";
    }
    if most > 1 {
        remark += &format!(
            " A row holds up to {most} nodes. A cell shows its median pair, or else its worst suspect link."
        );
    }
    let title = format!("100% is a {quantity} of {healthy} ({})", diagnosis.evidence);
    let heat = HeatMap {
        lanes,
        cells,
        title,
    };
    Drawing {
        is_wide: heat.is_wide(),
        ..Drawing::new(&format!("The {quantity} between pairs"), remark, heat.svg())
    }
    .about(&heading(&diagnosis.case))
}
