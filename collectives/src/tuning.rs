//! A table of measured choices for `auto`, as a file holds it.

use std::collections::HashSet;

use dmlbench_kernels::{DeviceKind, Place};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::auto::Placement;
use crate::error::require;
use crate::{Algorithm, Collective, Error, Link, Operation, Result};

/// Measured choices for `auto`. Where no rule applies, the built-in defaults do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tuning {
    /// The rules, in any order.
    #[serde(rename = "rule", default)]
    pub rules: Vec<Rule>,
}

/// The best way found to run one operation, from one size up to the next rule's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Rule {
    /// The operation.
    pub operation: Operation,
    /// Where the buffers are.
    #[serde(default, skip_serializing_if = "is_cpu")]
    pub device: DeviceKind,
    /// The ranks that it was measured on.
    pub ranks: usize,
    /// The nodes that they were spread over.
    pub nodes: usize,
    /// The smallest buffer that the rule covers.
    #[serde(alias = "from_bytes", deserialize_with = "size")]
    pub from_bytes: usize,
    /// The algorithm.
    pub algo: Algorithm,
    /// Its segment size; without one, the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "some_size")]
    pub segment: Option<usize>,
    /// For `hierarchical`, the algorithm between nodes; without one, the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub between: Option<Algorithm>,
}

fn is_cpu(device: &DeviceKind) -> bool {
    *device == DeviceKind::Cpu
}

/// Bytes as a number, or as on the command line: `"256K"`.
fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    const EXPECTED: &str = "a size is a whole number of bytes, or text such as \"256K\"";
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Size {
        Number(u64),
        Text(String),
    }
    let bytes = match Size::deserialize(deserializer) {
        Ok(Size::Number(bytes)) => Some(bytes),
        Ok(Size::Text(text)) => Link::parse_amount(&text, true),
        Err(_) => None,
    };
    Ok(bytes.ok_or_else(|| D::Error::custom(EXPECTED))? as usize)
}

fn some_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    size(deserializer).map(Some)
}

impl Rule {
    /// A rule that keeps the built-in choice.
    pub fn new(operation: Operation, ranks: usize, nodes: usize, from_bytes: usize) -> Self {
        Self {
            operation,
            device: DeviceKind::Cpu,
            ranks,
            nodes,
            from_bytes,
            algo: Algorithm::AUTO,
            segment: None,
            between: None,
        }
    }
}

impl Tuning {
    /// Refuses a table without rules, with a rule that cannot run, or with two for one range.
    pub fn check(&self) -> Result<()> {
        require!(!self.rules.is_empty(), "there is no [[rule]]");
        let mut seen = HashSet::new();
        for (number, rule) in (1..).zip(&self.rules) {
            let Rule {
                operation,
                device,
                ranks,
                nodes,
                from_bytes,
                algo,
                between,
                ..
            } = *rule;
            let collective = Collective::new(operation, algo).between(between.unwrap_or_default());
            collective
                .check(ranks)
                .map_err(|error| Error::Invalid(format!("rule {number}: {error}")))?;
            require!(
                (1..=ranks).contains(&nodes),
                "rule {number}: {ranks} ranks cannot be on {nodes} nodes"
            );
            require!(
                nodes == 1 || algo != Algorithm::SHM,
                "rule {number}: `shm` needs one node"
            );
            require!(
                algo != Algorithm::NCCL || !is_cpu(&device),
                "rule {number}: `nccl` cannot reach host memory; add device = \"cuda\""
            );
            require!(
                seen.insert((operation, device, ranks, nodes, from_bytes)),
                "rule {number} covers the same sizes as an earlier one"
            );
        }
        Ok(())
    }

    /// The rule that covers this call.
    pub(crate) fn rule(
        &self,
        operation: Operation,
        placement: Placement,
        bytes: usize,
        place: Place,
    ) -> Option<&Rule> {
        let applies = |rule: &&Rule| {
            (rule.operation, rule.ranks, rule.nodes)
                == (operation, placement.ranks, placement.nodes)
                && is_cpu(&rule.device) == (place == Place::Host)
                && rule.from_bytes <= bytes
        };
        self.rules
            .iter()
            .filter(applies)
            .max_by_key(|rule| rule.from_bytes)
    }
}
