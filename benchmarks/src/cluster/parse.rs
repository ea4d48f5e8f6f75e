//! From TOML to a [`ClusterFile`].

use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use dmlbench_collectives::Link;
use dmlbench_collectives::simulation::{Uplink, Wire};
use dmlbench_kernels::{DeviceKind, Place};
use dmlbench_strategies::simulation::{Cluster, Compute, Kernel, Speed};
use itertools::Itertools;
use strum::{VariantArray, VariantNames};

use super::{ClusterFile, MOST_RANKS, gpus};
use crate::suite::{Entries, Node};
use crate::{quantity, suggest};

const MOST_UPLINKS: usize = 8;

/// A table that remembers the keys it was asked for, so that it can refuse the others.
pub(super) struct Section<'a> {
    node: Node<'a>,
    entries: Entries<'a>,
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub(super) fn read<T>(node: Node<'a>, fill: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (entries, known) = (node.entries()?, Vec::new());
        let mut section = Self {
            node,
            entries,
            known,
        };
        let value = fill(&mut section)?;
        section.refuse_the_rest()?;
        Ok(value)
    }

    fn refuse_the_rest(&self) -> Result<()> {
        self.entries.first().map_or(Ok(()), |(name, node)| {
            node.blame(Err(suggest::unknown(
                "key",
                name,
                self.known.iter().copied(),
            )))
        })
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<Node<'a>> {
        self.known.push(key);
        self.entries.shift_remove(key)
    }

    pub(super) fn value<T>(
        &mut self,
        key: &'static str,
        parse: fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = |node: Node<'_>| node.blame(parse(&node.text()?).context(key));
        self.take(key).map(value).transpose()
    }

    /// Call it after asking for every key: what is missing may only be misspelt.
    fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        self.refuse_the_rest()?;
        self.node
            .blame(value.ok_or_else(|| anyhow!("this table needs `{key}`")))
    }
}

pub(super) fn cluster(root: Node<'_>) -> Result<ClusterFile> {
    if root.entries()?.contains_key(gpus::PRESET) {
        return Section::read(root, gpus::parse).map(ClusterFile::of_gpus);
    }
    const SECTIONS: [&str; 5] = ["node", "compute", "inside", "network", "uplink"];
    let [node, compute, inside, network, uplinks] =
        Section::read(root, |root| Ok(SECTIONS.map(|key| root.take(key))))?;
    let mut shared_bandwidth = None;
    let read_inside = |section: &mut Section<'_>| {
        shared_bandwidth = section.value("shared-bandwidth", rate)?;
        wire(section)
    };
    let inside = inside
        .map(|node| Section::read(node, read_inside))
        .transpose()?;
    let network = network.map(|node| Section::read(node, wire)).transpose()?;
    let mut file = ClusterFile::of_wires(inside, network);
    let cluster = &mut file.cluster;
    let topology = &mut cluster.topology;
    topology.shared_bandwidth = shared_bandwidth;
    for node in uplinks.iter().flat_map(Node::items) {
        let uplink = Section::read(node, uplink)?;
        let below = topology.uplinks.last().map_or(1, |below| below.nodes);
        ensure!(
            uplink.nodes.is_multiple_of(below) && topology.uplinks.len() < MOST_UPLINKS,
            "{}: there may be {MOST_UPLINKS} uplinks, and each one's `nodes` must be a multiple of those of the one before",
            node.place()
        );
        topology.uplinks.push(uplink);
    }

    node.map(|node| Section::read(node, |section| fill_node(section, cluster)))
        .transpose()?;
    compute
        .map(|node| Section::read(node, |section| fill_compute(section, cluster)))
        .transpose()?;
    ensure!(
        compute.is_some() || inside.or(network).is_some(),
        "{}: a cluster needs a [network], an [inside] or a [compute]",
        root.place()
    );
    Ok(file)
}

fn fill_node(section: &mut Section<'_>, cluster: &mut Cluster) -> Result<()> {
    cluster.topology.ranks_per_node = section.value("ranks", count)?.unwrap_or(1);
    if section.value("device", device)? == Some(DeviceKind::Cuda) {
        cluster.topology.place = Place::Cuda(0);
    }
    cluster.memory = section
        .value("memory", quantity::size)?
        .map(|bytes| bytes as usize);
    cluster.input_rate = section.value("input-rate", |text| real(text, 1e-3..=1e15))?;
    Ok(())
}

fn fill_compute(section: &mut Section<'_>, cluster: &mut Cluster) -> Result<()> {
    let usual = speed(section, Speed::FREE)?;
    cluster.compute = Compute::uniform(usual);
    cluster.topology.reduce_rate = section.value("reduce-rate", rate)?.unwrap_or(f64::INFINITY);
    let factor = |node: Node<'_>| node.blame(real(&node.text()?, 0.01..=1000.0).context("jitter"));
    let factors = section.take("jitter");
    cluster.compute.jitter = factors
        .iter()
        .flat_map(Node::items)
        .map(factor)
        .try_collect()?;
    for &kernel in Kernel::VARIANTS {
        if let Some(node) = section.take(kernel.into()) {
            cluster.compute[kernel] = Section::read(node, |section| speed(section, usual))?;
        }
    }
    Ok(())
}

fn speed(section: &mut Section<'_>, usual: Speed) -> Result<Speed> {
    Ok(Speed {
        overhead: section
            .value("overhead", seconds)?
            .unwrap_or(usual.overhead),
        flops: section.value("flops", flops)?.unwrap_or(usual.flops),
        bandwidth: section.value("bandwidth", rate)?.unwrap_or(usual.bandwidth),
    })
}

fn wire(section: &mut Section<'_>) -> Result<Wire> {
    let bandwidth = section.value("bandwidth", rate)?;
    let mut wire = Wire::new(0.0, section.value("latency", seconds)?.unwrap_or(0.0));
    wire.overhead = section.value("overhead", seconds)?.unwrap_or(wire.overhead);
    wire.copy_rate = section.value("copy-rate", rate)?.unwrap_or(wire.copy_rate);
    wire.bandwidth = section.required("bandwidth", bandwidth)?;
    Ok(wire)
}

fn uplink(section: &mut Section<'_>) -> Result<Uplink> {
    let (nodes, bandwidth) = (
        section.value("nodes", count)?,
        section.value("bandwidth", rate)?,
    );
    Ok(Uplink {
        latency: section.value("latency", seconds)?.unwrap_or(0.0),
        nodes: section.required("nodes", nodes)?,
        bandwidth: section.required("bandwidth", bandwidth)?,
    })
}

pub(super) fn rate(text: &str) -> Result<f64> {
    let rate = Link::parse_rate(text)?;
    ensure!(rate >= 1.0, "`{text}` is less than a byte in a second");
    Ok(rate)
}

/// A bare number is refused: a latency of `5` is far more likely to mean 5us than 5s.
pub(super) fn seconds(text: &str) -> Result<f64> {
    let bare = text.trim().parse::<f64>().is_ok_and(|number| number != 0.0);
    ensure!(!bare, "`{text}` has no unit; write it like \"5us\"");
    Ok(quantity::duration(text)?.as_secs_f64())
}

pub(super) fn flops(text: &str) -> Result<f64> {
    let lower = text.trim().to_ascii_lowercase();
    let amount = ["flop/s", "flops", "flop"]
        .iter()
        .find_map(|unit| lower.strip_suffix(unit));
    let flops = Link::parse_amount(amount.unwrap_or(&lower), false);
    let flops = flops
        .filter(|&flops| flops >= 1000)
        .map(|flops| flops as f64);
    flops.ok_or_else(|| {
        anyhow!("`{text}` is no rate of operations; write it like \"80 GFLOP/s\" or 8e10")
    })
}

pub(super) fn real(text: &str, range: RangeInclusive<f64>) -> Result<f64> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number));
    number.ok_or_else(|| {
        anyhow!(
            "`{text}` is not a number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

pub(super) fn count(text: &str) -> Result<usize> {
    let number = real(text, 1.0..=MOST_RANKS as f64)?;
    ensure!(number.fract() == 0.0, "`{text}` is not a whole number");
    Ok(number as usize)
}

fn device(text: &str) -> Result<DeviceKind> {
    let unknown = |_| {
        suggest::unknown(
            "device",
            text,
            <DeviceKind as VariantNames>::VARIANTS.iter().copied(),
        )
    };
    text.trim().parse().map_err(unknown)
}
