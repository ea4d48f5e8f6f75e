//! A job's lists, folded for pricing.
//!
//! All replicas of a stage do the same, and so do the ranks that share a layer, so one rank stands
//! for each stage. Once a pipeline is full every microbatch is like the last, so only enough of
//! them are lowered to fill it a few times.

use std::hash::Hash;

use dmlbench_collectives::Operation;
use dmlbench_collectives::simulation::nccl::Spread;
use dmlbench_kernels::{DType, DeviceKind, transformer};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::kernels::Demand;
use super::memory::StageMemory;
use super::{Job, Memory, Part, Placement, Software, Split};
use crate::error::require;
use crate::model::transformer::{Family, VOCABULARY_MULTIPLE};
use crate::plan::{Layout, Plan};
use crate::program::{Kernel, Network, Op, Program, RequestId, Run};
use crate::spec::Zero;
use crate::{Result, Schedule, Spec};

/// The microbatches that are lowered, for each stage.
const FILLS: usize = 4;
/// The most turns that are lowered, over all stages.
const MOST_TURNS: usize = 1 << 21;

/// What a job does in a step, ready to be priced on any cluster.
#[derive(Debug)]
pub struct Step {
    pub memory: Memory,
    pub(super) stages: Vec<Stage>,
    pub(super) kernels: Distinct<Demand>,
    pub(super) calls: Distinct<Call>,
    /// A stage, and the id of its receive.
    pub(super) mailboxes: Distinct<(usize, RequestId)>,
    /// The microbatches that were lowered, and those that were folded away.
    pub(super) microbatches: usize,
    pub(super) skipped: usize,
    pub(super) software: Software,
    /// Megatron's GPT has it, and Llama has not.
    pub(super) has_dropout: bool,
    pub(super) rail: Option<f64>,
    pub(super) gpus: usize,
}

#[derive(Debug)]
pub(super) struct Stage {
    pub(super) bodies: Vec<Body>,
    pub(super) runs: Vec<Run>,
    pub(super) teams: usize,
    pub(super) requests: usize,
}

#[derive(Debug)]
pub(super) struct Body {
    pub(super) lines: Vec<Line>,
    /// Whether it waits for all that it starts and for nothing else, so that one price does for
    /// all its runs.
    pub(super) is_closed: bool,
}

/// An operation, with indices into the step's tables.
#[derive(Clone, Copy, Debug)]
pub(super) enum Line {
    Kernel(u32),
    Start { call: u32, team: u32, request: u32 },
    Wait(u32),
    Send { call: u32, mailbox: u32 },
    Await(u32),
}

/// A collective, or as [`Operation::Sendrecv`] a message that so many ranks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub(super) operation: Operation,
    pub(super) spread: Spread,
    pub(super) len: usize,
    /// Bytes of a value, or `None` for a gradient, whose size is a constant of the cluster.
    pub(super) size: Option<usize>,
    pub(super) part: Part,
    pub(super) is_once_a_step: bool,
}

/// Numbers values in the order of their first use.
#[derive(Debug)]
pub(super) struct Distinct<T> {
    pub(super) values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T: Copy + Eq + Hash> Distinct<T> {
    fn new() -> Self {
        Self {
            values: Vec::new(),
            numbers: FxHashMap::default(),
        }
    }

    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

impl Split {
    /// Whether its step, of `batch` samples, is within the limit on turns however it is folded.
    pub(super) fn can_be_lowered(&self, batch: usize) -> bool {
        let microbatches = match self.schedule {
            Schedule::GPipe => self.microbatches(batch),
            _ => self.microbatches(batch).min((FILLS + 1) * self.stages),
        };
        2 * microbatches * self.stages * self.chunks <= MOST_TURNS
    }
}

impl Step {
    /// Lowers `job`, or says why it cannot run.
    pub fn new(job: &Job) -> Result<Self> {
        Self::folded(job, FILLS)
    }

    pub(super) fn folded(job: &Job, fills: usize) -> Result<Self> {
        let mut spec = Spec::new(&job.options)?.on(DeviceKind::Cuda);
        (spec.hardware.memory, spec.hardware.precision) =
            (None, job.software.arithmetic.precision());
        let family = spec.model.transformer().map(|model| model.family);
        require!(family.is_some(), "only a transformer is priced on GPUs");
        let mut plan = Plan::estimated(&spec, job.gpus)?;
        let (depth, cell) = (plan.layout.depth(), plan.layout.tensor.ranks);
        require!(
            plan.layout.groups.len() * depth * cell == job.gpus,
            "replicated stages are not priced on GPUs"
        );
        let skipped = fold(&mut plan, fills);
        require!(
            2 * plan.layout.microbatches * plan.layout.groups[0].stages.len() <= MOST_TURNS,
            "its pipeline is past the limit of {MOST_TURNS} turns"
        );
        let mut step = Self {
            memory: Memory {
                stages: Vec::new(),
                arithmetic: job.software.arithmetic,
                // From ZeRO 2 on, the list has room for them.
                layer_gradient: match spec.sync.zero() {
                    Some(Zero::Gradients | Zero::Weights) => 0.0,
                    _ => {
                        (spec.model.share_len(1, cell) * spec.hardware.precision.dtype().size())
                            as f64
                    }
                },
            },
            stages: Vec::new(),
            kernels: Distinct::new(),
            calls: Distinct::new(),
            mailboxes: Distinct::new(),
            microbatches: plan.layout.microbatches,
            skipped,
            software: job.software,
            has_dropout: family == Some(Family::Gpt2),
            rail: job.rail,
            gpus: job.gpus,
        };
        let mut most_layers = 0;
        for stage in 0..depth {
            let rank = stage * cell;
            let program = plan.lower(&spec, rank, Network::default()).program;
            step.add(&program, job, &plan.layout);
            // Under 1F1B an earlier stage keeps more microbatches.
            let held = plan.layout.held(rank, &spec.model);
            let layers = held.iter().filter(|&&layer| layer > 0).count();
            if stage == 0 || stage + 1 == depth || layers > most_layers {
                let memory = StageMemory::of(program, job.software, step.has_dropout);
                step.memory.stages.push(memory);
                most_layers = layers;
            }
        }
        Ok(step)
    }

    fn add(&mut self, program: &Program, job: &Job, layout: &Layout) {
        let (stage, cell) = (self.stages.len(), layout.tensor.ranks);
        let node = |rank: usize| {
            let (group, stage) = (rank / cell / layout.depth(), rank / cell % layout.depth());
            match job.software.placement {
                Placement::Stages => rank / job.per_node,
                Placement::Replicas => {
                    ((stage * layout.groups.len() + group) * cell + rank % cell) / job.per_node
                }
            }
        };
        let teams = Vec::from_iter(program.teams.iter().map(|team| {
            let nodes = team.members.iter().map(|&rank| node(rank));
            let spread = Spread {
                ranks: team.members.len(),
                nodes: nodes.sorted_unstable().dedup().count(),
            };
            match team.members.iter().map(|rank| rank / cell).all_equal() {
                true => (spread, Part::TensorParallel),
                false => (spread, Part::DataParallel),
            }
        }));
        let has_odd_vocabulary = (job.options.model.transformer()).is_some_and(|model| {
            cell == 1 && !model.vocabulary.is_multiple_of(VOCABULARY_MULTIPLE)
        });
        let logits = program.ops().find_map(|op| match op {
            Op::Kernel(launch) => match launch.kernel {
                Kernel::Transformer {
                    operation: transformer::Operation::LossParts(of),
                    ..
                } => Some(of.width),
                _ => None,
            },
            _ => None,
        });
        let mut requests = Distinct::new();
        for op in program.ops() {
            match *op {
                Op::Start { id, .. } => drop(requests.number(id)),
                Op::Receive { id, .. } => drop(self.mailboxes.number((stage, id))),
                _ => {}
            }
        }
        let mut line = |op: &Op| match *op {
            Op::Kernel(ref launch) => Some(Line::Kernel(self.kernels.number(Demand::of(
                launch,
                logits,
                has_odd_vocabulary,
            )))),
            Op::Start {
                id,
                team,
                collective,
                data,
                ..
            } => {
                let (operation, (spread, part)) = (collective.operation(), teams[team]);
                let is_gradient = part == Part::DataParallel
                    && operation != Operation::Allgather
                    && data.dtype == DType::F32;
                let call = self.calls.number(Call {
                    operation,
                    spread,
                    len: data.len,
                    size: (!is_gradient).then(|| data.dtype.size()),
                    part,
                    is_once_a_step: matches!(id, RequestId::Step(_)),
                });
                let (team, request) = (team as u32, requests.numbers[&id]);
                Some(Line::Start {
                    call,
                    team,
                    request,
                })
            }
            Op::Send {
                peer, tag, data, ..
            } => {
                let call = self.calls.number(Call {
                    operation: Operation::Sendrecv,
                    spread: Spread {
                        ranks: cell / layout.tensor.sequence_parts(),
                        nodes: 1 + usize::from(node(peer) != node(stage * cell)),
                    },
                    len: data.len,
                    size: Some(data.dtype.size()),
                    part: Part::Transfers,
                    is_once_a_step: false,
                });
                let mailbox = self.mailboxes.number((peer / cell, tag));
                Some(Line::Send { call, mailbox })
            }
            Op::Receive { .. } => None,
            // A send holds its stage up, so nothing is left to wait for.
            Op::Wait(id, _) => (requests.numbers.get(&id).copied().map(Line::Wait))
                .or_else(|| Some(Line::Await(*self.mailboxes.numbers.get(&(stage, id))?))),
        };
        let is_local = |op: &Op| match op {
            Op::Kernel(_) => true,
            Op::Start { id, .. } | Op::Wait(id, _) => {
                matches!(id, RequestId::Microbatch(_)) && requests.numbers.contains_key(id)
            }
            Op::Send { .. } | Op::Receive { .. } => false,
        };
        let mut is_run = vec![false; program.bodies.len()];
        (program.training.runs.iter()).for_each(|run| is_run[run.body] = true);
        let body = |(ops, is_run): (&Vec<Op>, bool)| Body {
            lines: ops
                .iter()
                .filter(|_| is_run)
                .filter_map(&mut line)
                .collect(),
            is_closed: ops.iter().all(is_local),
        };
        let bodies = program.bodies.iter().zip(is_run).map(body).collect();
        self.stages.push(Stage {
            bodies,
            runs: program.training.runs.clone(),
            teams: teams.len(),
            requests: requests.values.len(),
        });
    }
}

/// Takes whole rounds of microbatches out of a plan, and says how many microbatches those were.
fn fold(plan: &mut Plan, fills: usize) -> usize {
    let (depth, all) = (plan.layout.depth(), plan.layout.microbatches);
    let kept = fills.saturating_mul(depth).saturating_add(all % depth);
    let groups = &mut plan.layout.groups;
    let are_alike = groups
        .iter()
        .all(|group| group.rows.len().is_multiple_of(all));
    // GPipe's memory grows with every one.
    if all <= kept || !are_alike || plan.schedule == Schedule::GPipe {
        return 0;
    }
    for group in groups {
        group.rows = group.rows.start / all * kept..group.rows.end / all * kept;
    }
    plan.layout.microbatches = kept;
    all - kept
}
