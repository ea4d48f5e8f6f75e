//! Goes through a rank's list.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use dmlbench_kernels::{DType, Device, Lease, Replay};

use super::clock::Interval;
use super::feed::{Feed, Selection};
use super::kernels::{Binding, SampleAccess};
use super::memory::Memory;
use super::requests::Requests;
use super::{Parameters, Rank};
use crate::Result;
use crate::plan::{Lowered, Plan, overlap};
use crate::program::{Activity, Kernel, Lane, Launch, Moment, Network, Op, Program, Section, Slot};
use crate::sync::factors::FactorSlots;

/// Called with the number of each step when it has ended.
pub(crate) type AfterStep<'a> = &'a mut dyn FnMut(&mut Rank, usize) -> Result<()>;

/// One rank's list under one plan, with its memory.
pub(crate) struct Executor {
    pub(crate) plan: Plan,
    pub(crate) parameters: Parameters,
    pub(crate) factors: BTreeMap<usize, FactorSlots>,
    program: Rc<Program>,
    memory: Memory,
    requests: Requests,
    /// A graph holds addresses, so there is one for each run of kernels and each step of the
    /// memory's period.
    graphs: HashMap<(ListIndex, usize, usize), Replay>,
}

/// The run and the operation at which some kernels begin.
type ListIndex = (usize, usize);

/// One step of a range, between two moments at which the pipeline is empty.
struct Step {
    steps: Range<usize>,
    step: usize,
    /// In a test, the rows of the batch that exist.
    test_rows: Option<usize>,
}

/// Consecutive kernels of one microbatch, which a GPU replays as one graph.
#[derive(Default)]
struct Pending<'a> {
    start: ListIndex,
    microbatch: Option<isize>,
    kernels: Vec<(&'a Launch, Moment)>,
}

impl Executor {
    /// Allocates the stage, with zero weights. Every rank calls it at the same point.
    pub(crate) fn new(plan: Plan, rank: &mut Rank) -> Result<Self> {
        let network = Network {
            spans_nodes: rank.comm.nodes() > 1,
            is_in_order: rank.uses_nccl,
        };
        let Lowered {
            program,
            parameters,
            factors,
        } = plan.lower(rank.spec, rank.comm.rank(), network);
        let memory = Memory::new(&program, rank)?;
        Ok(Self {
            plan,
            parameters: Parameters::new(rank.spec, parameters, &memory),
            factors,
            requests: Requests::new(&program, rank)?,
            program: Rc::new(program),
            memory,
            graphs: HashMap::new(),
        })
    }

    pub(crate) fn forget_graphs(&mut self) {
        self.graphs.clear();
    }

    /// The memory that it holds on its device, without the samples.
    pub(crate) fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// How this rank's communication moved its data.
    pub(crate) fn path(&self) -> Option<&'static str> {
        self.requests.path()
    }

    /// A slot of a buffer that lasts for the whole training.
    pub(crate) fn lease(&self, slot: Slot) -> Result<Lease> {
        Ok(self.memory.lease(slot, Moment::default())?)
    }

    /// Runs `steps`, calling `after` with the number of each, and leaves the pipeline empty.
    pub(crate) fn train(
        &mut self,
        rank: &mut Rank,
        steps: Range<usize>,
        after: AfterStep,
    ) -> Result<()> {
        rank.feed.iter_mut().for_each(Feed::rewind);
        for step in steps.clone() {
            rank.begin_step(step)?;
            let at = Step {
                steps: steps.clone(),
                step,
                test_rows: None,
            };
            self.run(rank, |program| &program.training, &at)?;
            after(rank, step)?;
        }
        Ok(())
    }

    /// Runs a list that has no buckets on one batch, which leaves its gradient.
    pub(crate) fn gradient(&mut self, rank: &mut Rank, batch: usize) -> Result<()> {
        rank.feed.iter_mut().for_each(Feed::rewind);
        self.run(rank, |program| &program.training, &Step::alone(batch, None))
    }

    /// Ends training after `steps` steps, so that all replicas agree.
    pub(crate) fn finish(&mut self, rank: &mut Rank, steps: usize) -> Result<()> {
        self.forget_graphs();
        self.run(
            rank,
            |program| &program.finish,
            &Step::alone(steps - 1, None),
        )
    }

    /// This rank's share of the summed loss and of the correct rows, over `rows` test samples.
    pub(crate) fn evaluate(&mut self, rank: &mut Rank, rows: usize) -> Result<Vec<f64>> {
        let training_totals =
            std::mem::replace(&mut rank.totals, rank.device.alloc(DType::F64, 2)?);
        let batch = self.plan.layout.batch();
        for step in 0..rows.div_ceil(batch) {
            let at = Step::alone(step, Some(batch.min(rows - step * batch)));
            self.run(rank, |program| &program.evaluation, &at)?;
        }
        rank.device.synchronize()?;
        let totals = std::mem::replace(&mut rank.totals, training_totals);
        Ok(totals.span().to_vec()?)
    }

    fn run(&mut self, rank: &mut Rank, section: fn(&Program) -> &Section, at: &Step) -> Result<()> {
        let (program, mut pending) = (Rc::clone(&self.program), Pending::default());
        let section = section(&program);
        for (position, run) in section.runs.iter().enumerate() {
            let Some(moment) = section.moment(run, &at.steps, at.step) else {
                continue;
            };
            for (index, op) in program.bodies[run.body].iter().enumerate() {
                if let Op::Kernel(launch) = op {
                    let is_other = pending
                        .microbatch
                        .zip(run.microbatch)
                        .is_some_and(|(a, b)| a != b);
                    // The CPU's kernels are timed one by one.
                    if is_other || !rank.spec.hardware.on_gpu {
                        self.launch(rank, &mut pending, at)?;
                    }
                    if pending.kernels.is_empty() {
                        self.requests.launch_group(rank)?;
                        pending.start = (position, index);
                    }
                    pending.microbatch = pending.microbatch.or(run.microbatch);
                    pending.kernels.push((launch, moment));
                    continue;
                }
                self.launch(rank, &mut pending, at)?;
                if let Some((id, slot, _)) = op.request() {
                    let lease = self.memory.lease(slot, moment)?;
                    self.requests.post(rank, id.at(moment), op, lease)?;
                } else if let Op::Wait(id, activity) = *op {
                    self.requests.wait(rank, id.at(moment), activity)?;
                }
            }
        }
        self.launch(rank, &mut pending, at)?;
        self.requests.launch_group(rank)
    }

    /// Queues the `pending` kernels, if there are any.
    fn launch(&mut self, rank: &mut Rank, pending: &mut Pending, at: &Step) -> Result<()> {
        if pending.kernels.is_empty() {
            return Ok(());
        }
        let (interval, is_training) = (pending.interval(), at.test_rows.is_none());
        let microbatch = interval.microbatch.unwrap_or(0);
        let loads = |(launch, _): &(&Launch, _)| matches!(launch.kernel, Kernel::Load { .. });
        if is_training && pending.kernels.iter().any(loads) {
            self.prepare_load(rank, at, microbatch)?;
        }
        let mut samples = SampleAccess {
            feed: rank.feed.as_mut(),
            selection: at.selection(&self.plan, rank.comm.rank(), microbatch),
            sequence: rank.spec.data.sequence,
            totals: &mut rank.totals,
        };
        let mut body = |device: &mut dyn Device| {
            pending.kernels.iter().try_for_each(|&(launch, moment)| {
                let binding = Binding {
                    memory: &self.memory,
                    moment,
                    gradient: None,
                };
                let mut run = |device: &mut dyn Device| {
                    binding.run(device, &launch.kernel, Some(&mut samples))
                };
                match launch.lane {
                    Lane::Main => run(device),
                    Lane::Side(lane) => device.aside(lane, &mut run),
                    Lane::Joined => device.join().and_then(|()| run(device)),
                }
            })
        };
        if is_training && pending.kernels.len() > 1 {
            let phase = (at.step - at.steps.start) % self.memory.map.period;
            let graph = self
                .graphs
                .entry((pending.start, pending.kernels.len(), phase));
            rank.device.replay(graph.or_default(), &mut body)?;
        } else {
            body(rank.device)?;
            rank.device.join()?;
        }
        pending.kernels.clear();
        pending.microbatch = None;

        rank.clock.tick(rank.device, interval)?;
        if is_training && interval.activity != Activity::Input {
            rank.straggle()?;
        }
        self.requests.start_deferred(rank, false)
    }

    /// The host's part of a load, which a graph cannot replay.
    fn prepare_load(&self, rank: &mut Rank, at: &Step, microbatch: usize) -> Result<()> {
        let (layout, own) = (&self.plan.layout, rank.comm.rank());
        rank.await_input(layout.rows(own, microbatch).len(), layout.samples(own))?;
        let upcoming = microbatch..(at.steps.end - at.step) * layout.microbatches;
        let upcoming = upcoming.map(|microbatch| at.selection(&self.plan, own, microbatch));
        let feed = rank.feed.as_mut();
        Ok(feed.map_or(Ok(()), |feed| feed.prepare(rank.device, upcoming))?)
    }
}

impl Step {
    fn alone(step: usize, test_rows: Option<usize>) -> Self {
        Self {
            steps: step..step + 1,
            step,
            test_rows,
        }
    }

    fn selection(&self, plan: &Plan, rank: usize, microbatch: usize) -> Selection {
        let layout = &plan.layout;
        let existing = 0..self.test_rows.unwrap_or(layout.batch());
        Selection {
            test: self.test_rows.is_some(),
            step: self.step + microbatch / layout.microbatches,
            slots: overlap(&layout.rows(rank, microbatch), &existing),
        }
    }
}

impl Pending<'_> {
    /// What its time is charged to. A graph is timed as a whole.
    fn interval(&self) -> Interval {
        let has = |activity| {
            self.kernels
                .iter()
                .any(|(launch, _)| launch.activity == activity)
        };
        let activity = match (has(Activity::Forward), has(Activity::Backward)) {
            (true, true) => Activity::Compute,
            (true, false) => Activity::Forward,
            (false, true) => Activity::Backward,
            (false, false) => self.kernels[0].0.activity,
        };
        let is_product =
            |launch: &Launch| activity != Activity::Update && launch.kernel.work().0 > 0.0;
        Interval {
            activity,
            microbatch: self.microbatch.map(|microbatch| microbatch as usize),
            product: matches!(self.kernels[..], [(only, _)] if is_product(only)),
        }
    }
}
