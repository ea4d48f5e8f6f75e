//! What a campaign asks of Slurm.

use anyhow::{Result, ensure};
use dmlbench_kernels::DeviceKind;
use dmlbench_reports::printable;

use super::time::TimeLimit;
use crate::suite::Plan;
use crate::{Transport, quantity};

/// A suite's `[slurm]` table, each key of which is also a flag of `submit`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct Resources {
    /// Nodes for each job [default: as many as --ranks-per-node needs, else 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) nodes: Option<usize>,
    /// Tasks on each node [default: the most ranks, spread over the nodes]
    #[arg(long, value_name = "N", aliases = ["tasks-per-node", "ntasks-per-node"], value_parser = count())]
    pub(crate) ranks_per_node: Option<usize>,
    /// CPUs for each task [default: the most threads of any case]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) cpus_per_task: Option<usize>,
    /// GPUs on each node, as in 4 or a100:4 [default: one per rank, if any case uses CUDA]
    #[arg(long, value_name = "[TYPE:]N")]
    pub(crate) gpus_per_node: Option<String>,
    /// The limit for each job, as in 30, 1:30:00, 2-12 or 90min [default: the partition's]
    #[arg(long)]
    pub(crate) time: Option<TimeLimit>,
    /// The partition
    #[arg(long)]
    pub(crate) partition: Option<String>,
    /// The account to charge
    #[arg(long)]
    pub(crate) account: Option<String>,
    /// The quality of service
    #[arg(long)]
    pub(crate) qos: Option<String>,
    /// Features that the nodes must have
    #[arg(long)]
    pub(crate) constraint: Option<String>,
    /// Memory on each node, as in 64G
    #[arg(long, alias = "memory", value_parser = memory)]
    pub(crate) mem: Option<String>,
    /// Share the nodes with no other job
    #[arg(long)]
    pub(crate) exclusive: bool,
    /// The most blocks that run at once; 1 keeps them off each other's network
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) parallel: Option<usize>,
    /// A module to load; repeatable
    #[arg(long = "module", value_name = "NAME")]
    pub(crate) modules: Vec<String>,
    /// Any other sbatch option, as in --directive=--switches=1; repeatable
    #[arg(long = "directive", value_name = "OPTION", allow_hyphen_values = true)]
    pub(crate) directives: Vec<String>,
    /// A line of shell to run before dmlbench; repeatable
    #[arg(long, value_name = "COMMAND")]
    pub(crate) setup: Vec<String>,
}

fn count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=1 << 20).into()
}

/// A size as sbatch spells it. A bare number is megabytes there.
fn memory(text: &str) -> Result<String> {
    if let Ok(megabytes) = text.trim().parse::<u64>() {
        return Ok(megabytes.to_string());
    }
    Ok(match quantity::size(text)?.div_ceil(1 << 20) {
        megabytes if megabytes.is_multiple_of(1024) => format!("{}G", megabytes / 1024),
        megabytes => format!("{megabytes}M"),
    })
}

/// The allocation in which every shape of a suite fits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allocation {
    pub(super) nodes: usize,
    pub(super) tasks_per_node: usize,
    pub(super) cpus_per_task: usize,
}

impl Resources {
    /// Takes over whatever `flags` sets, and adds its lists.
    pub(crate) fn override_with(&mut self, flags: Self) {
        self.nodes = flags.nodes.or(self.nodes);
        self.ranks_per_node = flags.ranks_per_node.or(self.ranks_per_node);
        self.cpus_per_task = flags.cpus_per_task.or(self.cpus_per_task);
        self.gpus_per_node = flags.gpus_per_node.or(self.gpus_per_node.take());
        self.time = flags.time.or(self.time);
        self.partition = flags.partition.or(self.partition.take());
        self.account = flags.account.or(self.account.take());
        self.qos = flags.qos.or(self.qos.take());
        self.constraint = flags.constraint.or(self.constraint.take());
        self.mem = flags.mem.or(self.mem.take());
        self.exclusive |= flags.exclusive;
        self.parallel = flags.parallel.or(self.parallel);
        self.modules.extend(flags.modules);
        self.directives.extend(flags.directives);
        self.setup.extend(flags.setup);
    }

    pub(super) fn allocation(&self, plan: &Plan) -> Result<Allocation> {
        let shapes = || plan.shapes.keys();
        let unplaced = shapes().filter(|shape| shape.ranks_per_node.is_none());
        let most = unplaced.map(|shape| shape.processes()).max().unwrap_or(1);
        let usual = self
            .ranks_per_node
            .unwrap_or(most.div_ceil(self.nodes.unwrap_or(1)));
        let placed = shapes().filter_map(|shape| shape.ranks_per_node);
        let tasks_per_node = placed.fold(usual, usize::max);

        let (mut nodes, mut cpus) = (1, 1);
        for shape in shapes() {
            let per_node = shape.ranks_per_node.unwrap_or(tasks_per_node);
            nodes = nodes.max(shape.processes().div_ceil(per_node));
            cpus = cpus.max(match shape.transport {
                Transport::Mpi => shape.threads,
                _ => (shape.ranks * shape.threads).div_ceil(tasks_per_node),
            });
        }
        ensure!(
            self.nodes.is_none_or(|given| given >= nodes),
            "the largest case needs {nodes} nodes at {tasks_per_node} ranks per node; raise `nodes`"
        );
        ensure!(
            self.cpus_per_task.is_none_or(|given| given >= cpus),
            "the largest case needs {cpus} CPUs per task; raise `cpus-per-task`"
        );
        Ok(Allocation {
            nodes: self.nodes.unwrap_or(nodes),
            tasks_per_node,
            cpus_per_task: self.cpus_per_task.unwrap_or(cpus),
        })
    }

    /// The options that say who pays and where, which every job needs.
    pub(super) fn billing(&self) -> Result<Vec<String>> {
        directives(&[
            ("partition", &self.partition),
            ("account", &self.account),
            ("qos", &self.qos),
        ])
    }

    /// The options of a measuring job.
    pub(super) fn hardware(&self, plan: &Plan) -> Result<Vec<String>> {
        let allocation = self.allocation(plan)?;
        let cuda = plan
            .shapes
            .keys()
            .any(|shape| shape.device == DeviceKind::Cuda);
        let one_each = cuda.then(|| allocation.tasks_per_node.to_string());
        let mut options = directives(&[
            ("nodes", &Some(allocation.nodes.to_string())),
            (
                "ntasks-per-node",
                &Some(allocation.tasks_per_node.to_string()),
            ),
            ("cpus-per-task", &Some(allocation.cpus_per_task.to_string())),
            ("gpus-per-node", &self.gpus_per_node.clone().or(one_each)),
            ("mem", &self.mem),
            ("constraint", &self.constraint),
            ("time", &self.time.map(|time| time.to_string())),
        ])?;
        options.extend(self.exclusive.then(|| "--exclusive".to_owned()));
        for directive in &self.directives {
            let option = directive.trim().trim_start_matches("#SBATCH").trim_start();
            ensure!(
                option.starts_with('-') && !option.contains(char::is_control),
                "the directive `{}` is not one line of sbatch options, such as --switches=1",
                printable(directive)
            );
            options.push(option.to_owned());
        }
        Ok(options)
    }
}

/// `--name=value` for each value that is set, quoted as sbatch reads its directives.
fn directives(options: &[(&str, &Option<String>)]) -> Result<Vec<String>> {
    let directive = |name: &str, value: &str| {
        ensure!(
            !value.contains(char::is_control),
            "the {name} `{}` has a line break or another control character",
            printable(value)
        );
        let plain = value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.,:".contains(c));
        let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
        Ok(if plain {
            format!("--{name}={value}")
        } else {
            format!("--{name}=\"{escaped}\"")
        })
    };
    let set = options
        .iter()
        .filter_map(|(name, value)| Some((*name, value.as_deref()?)));
    set.map(|(name, value)| directive(name, value)).collect()
}

#[test]
fn memory_is_spelled_for_sbatch() {
    let spelled = ["64 GB", "1.5GiB", "4000", "0"].map(|text| memory(text).unwrap());
    assert_eq!(spelled, ["64G", "1536M", "4000", "0"]);
}
