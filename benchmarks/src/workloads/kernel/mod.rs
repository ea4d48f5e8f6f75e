//! One kernel's rate, beside the device's ceiling.

mod catalog;
mod openblas;
mod timer;
mod transformer;

use anyhow::{Context, Result, ensure};
use dmlbench_kernels::probe::{Problem, cpu_peak_flops};
use dmlbench_kernels::{DType, Device, DeviceKind, Gemm, Precision};
use dmlbench_reports::{Better, Case, Combine, Metric, Record};

use crate::workload::{Findings, one_of};
use crate::{Keys, Rank, Workload, World, options};
pub(crate) use catalog::Name;
pub(crate) use openblas::OpenBlas;
use timer::Timer;

/// The side of the square product that stands for a GPU's ceiling.
const CEILING_SIDE: usize = 4096;

#[derive(Default)]
pub(crate) struct Kernel;

#[derive(clap::Args)]
struct Options {
    /// The kernel to time
    #[arg(long, default_value = "gemm")]
    kernel: Name,
    /// Its sizes, such as 256x784x1024 for a dense layer's batch, inputs and outputs
    #[arg(long)]
    shape: Option<String>,
    /// Whose code runs; OpenBLAS does a dense layer's product alone, without bias and activation
    #[arg(long, default_value = "dmlbench")]
    library: Library,
    /// The arithmetic; tf32 and bf16 need a GPU
    #[arg(long, default_value = "fp32", value_parser = one_of::<Precision>())]
    precision: Precision,
    /// Timed samples, each a run of calls
    #[arg(short = 'n', long, default_value = "10", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    iters: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Library {
    Dmlbench,
    Openblas,
}

impl Options {
    fn problem(&self, device: DeviceKind) -> Result<Problem> {
        let shape = self
            .shape
            .as_deref()
            .unwrap_or(self.kernel.default_shape(device));
        self.kernel.problem(shape, self.precision)
    }

    /// The peer and its product, if the case asks for one.
    fn peer(&self, device: DeviceKind) -> Result<Option<(&'static OpenBlas, Gemm)>> {
        if self.library == Library::Dmlbench {
            return Ok(None);
        }
        ensure!(device == DeviceKind::Cpu, "OpenBLAS runs on the CPU only");
        let gemm = openblas::bare_product(self.problem(device)?);
        let gemm = gemm.context(
            "OpenBLAS is a peer for gemm and the linear and dense kernels only, with sides below 2³¹",
        )?;
        Ok(Some((OpenBlas::load()?, gemm)))
    }
}

impl Workload for Kernel {
    fn name(&self) -> &str {
        "kernel"
    }

    fn keys(&self) -> Keys {
        Keys::of::<Options>()
            .stated(&["kernel", "library", "precision"])
            .default_to("ranks", 1)
    }

    fn simplify(&self, case: &mut Case) {
        if let (Ok(options @ Options { shape: None, .. }), Ok(world)) =
            (options(case), World::of(case))
        {
            case.set("shape", options.kernel.default_shape(world.device));
        }
    }

    fn check(&self, case: &Case) -> Result<()> {
        let (options, world) = (options::<Options>(case)?, World::of(case)?);
        let device = world.device;
        world.refuse_simulation(self.name())?;
        device.check_precision(options.precision)?;
        options.problem(device)?;
        options.peer(device).map(drop)
    }

    fn examine(&self, case: &Case) -> Result<Findings> {
        self.check(case)?;
        let needs = "a workload that communicates";
        Ok(Findings::default().unless(false, &["link", "tuning"], needs))
    }

    fn run(&self, case: &Case, rank: &mut Rank<'_>) -> Result<Record> {
        let options: Options = options(case)?;
        let (problem, mut record) = (options.problem(rank.world.device)?, rank.record());
        let mut device = rank.open_device(options.precision)?;
        let device = device.as_mut();
        let mut timer = match options.peer(rank.world.device)? {
            None => Timer::new(device, problem)?,
            Some((library, gemm)) => {
                library.use_threads(rank.world.threads);
                record.notes.insert("library".into(), library.config());
                Timer::of_peer(device, library, gemm)?
            }
        };
        let mut ceiling = Ceiling::of(problem, device, &rank.world)?;
        record
            .notes
            .insert("device".into(), device.info().name.clone());
        record.notes.extend(device.choices());

        let (name, unit, work) = match problem.flops() {
            Some(flops) => ("flops", "FLOP/s", flops),
            None => ("bandwidth", "B/s", problem.bytes(options.precision)),
        };
        let (mut times, mut ceilings) = (Vec::new(), Vec::new());
        for _ in 0..options.iters {
            rank.comm.barrier()?;
            ceilings.push(ceiling.sample(device)?);
            times.push(timer.sample(device)?);
        }
        let shares = times
            .iter()
            .zip(&ceilings)
            .map(|(time, ceiling)| work / time / ceiling)
            .collect();
        let slowest = |name: &str, unit, samples| {
            Metric::new(name, unit, vec![samples]).over_ranks(Combine::Min)
        };
        Ok(record
            .with(Metric::time(vec![times]))
            .with(Metric::rate(name, unit, work))
            .with(slowest("ceiling", unit, ceilings).better(Better::Neither))
            .with(slowest("share_of_ceiling", "1", shares).better(Better::Higher)))
    }
}

/// The best rate that the device reaches at a kernel's kind of work. It is sampled in turn with
/// the kernel, so that a drifting clock or a busy neighbour moves both.
enum Ceiling {
    /// Multiply-adds in registers, on this many threads.
    Multipliers(usize),
    /// A large product, or a copy that moves as many bytes as the kernel; and its work.
    Kernel(Box<Timer>, f64),
}

impl Ceiling {
    fn of(problem: Problem, device: &mut dyn Device, world: &World) -> Result<Self> {
        let precision = device.info().precision;
        let yardstick = match (problem.flops(), world.device) {
            (Some(_), DeviceKind::Cpu) => return Ok(Self::Multipliers(world.threads)),
            (Some(_), _) => {
                let gemm = Gemm {
                    transpose_b: true,
                    ..Gemm::new(CEILING_SIDE, CEILING_SIDE, CEILING_SIDE)
                };
                Problem::Gemm {
                    gemm,
                    input: precision.dtype(),
                    output: precision.dtype(),
                }
            }
            (None, _) => {
                let len = (problem.bytes(precision) as usize).div_ceil(2 * DType::F32.size());
                Problem::Copy {
                    len,
                    from: DType::F32,
                    to: DType::F32,
                }
            }
        };
        let work = yardstick.flops().unwrap_or(yardstick.bytes(precision));
        Ok(Self::Kernel(Box::new(Timer::new(device, yardstick)?), work))
    }

    fn sample(&mut self, device: &mut dyn Device) -> Result<f64> {
        match self {
            Self::Multipliers(threads) => Ok(cpu_peak_flops(*threads)),
            Self::Kernel(timer, work) => Ok(*work / timer.sample(device)?),
        }
    }
}
