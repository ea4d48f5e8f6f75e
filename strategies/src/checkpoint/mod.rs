//! Checkpoints: safetensors files with all that a run needs to go on as if it had never stopped.
//!
//! The metadata entry `dmlbench-checkpoint` is the format's version, and `run` is a [`Run`] as
//! JSON. `crc32` covers both, and every tensor's name, type, shape and values. Tensors are flat, in
//! the engine's layout. Each replica R has `R.weights`, `R.duals`, and the optimizer's state under
//! PyTorch's names: `R.momentum_buffer`, or `R.exp_avg` and `R.exp_avg_sq`. Replicas that are
//! identical are stored once, and can be resumed on any layout.
//!
//! Format 1 has no checksum, does not know its data, and is always SGD's. It calls the momentum
//! `R.velocity`, which is empty if there is none.

mod resume;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use dmlbench_kernels::Choices;
use itertools::Itertools;
use safetensors::tensor::{Dtype, TensorInfo, View};
use serde::{Deserialize, Serialize};

use crate::data::Stamp;
use crate::model::Model;
use crate::plan::Layout;
use crate::state::{Snapshot, zeros};
use crate::weights::tensors::{self, Cause, Tensor, TensorFile, in_file};
use crate::{OptimizerKind, Result, Spec};

const VERSION_KEY: &str = "dmlbench-checkpoint";
const VERSION: &str = "2";
const UNSEALED_VERSION: &str = "1";
const CHECKSUM_KEY: &str = "crc32";
const RUN_KEY: &str = "run";

#[derive(Serialize, Deserialize)]
struct Run {
    /// Steps done.
    step: usize,
    model: Model,
    batch: usize,
    seed: u64,
    shuffle: bool,
    /// How many replicas are stored.
    replicas: usize,
    /// The first group's partition, which may have been chosen by timing.
    cuts: Vec<usize>,
    stage_ranks: Vec<usize>,
    choices: Choices,
    #[serde(default)]
    data: Option<Stamp>,
    #[serde(default)]
    optimizer: OptimizerKind,
    /// A transformer's.
    #[serde(default)]
    sequence: Option<usize>,
}

/// The state of one replica.
pub(crate) struct Replica {
    pub(crate) state: Snapshot,
    pub(crate) duals: Vec<f32>,
}

pub(crate) fn is_checkpoint(file: &TensorFile) -> bool {
    file.entry(VERSION_KEY).is_some()
}

fn open(path: &Path) -> Result<(TensorFile, Run), Cause> {
    let file = TensorFile::open(path)?;
    let run = match (file.entry(VERSION_KEY), file.entry(RUN_KEY)) {
        (Some(VERSION | UNSEALED_VERSION), Some(run)) => serde_json::from_str(run)
            .map_err(|error| format!("its `{RUN_KEY}` is damaged: {error}"))?,
        (Some(VERSION | UNSEALED_VERSION), None) => {
            return Err(format!("its `{RUN_KEY}` is missing").into());
        }
        (None, _) => return Err("it is not a checkpoint; to start from weights, use --init".into()),
        (Some(version), _) => {
            return Err(format!(
                "it has format {version:.20}, and this version reads formats up to {VERSION}"
            )
            .into());
        }
    };
    Ok((file, run))
}

/// The checksum of a file, from its entries and then from its tensors in the order of their names.
struct Checksum(crc32fast::Hasher);

impl Checksum {
    fn new(version: &str, run: &str) -> Self {
        let mut checksum = Self(crc32fast::Hasher::new());
        checksum.0.update(format!("{version}\n{run}\n").as_bytes());
        checksum
    }

    /// The tensor's bytes follow.
    fn begin_tensor(&mut self, name: &str, dtype: Dtype, shape: &[usize]) {
        let shape = shape.iter().join(",");
        self.0
            .update(format!("{name} {dtype} {shape}\n").as_bytes());
    }

    fn finish(self) -> String {
        format!("{:08x}", self.0.finalize())
    }
}

fn verify(path: &Path) -> Result<(), Cause> {
    let mut file = TensorFile::open(path)?;
    let entries = [VERSION_KEY, RUN_KEY, CHECKSUM_KEY].map(|key| file.entry(key));
    let (mut checksum, stored) = match entries {
        [Some(VERSION), _, None] => {
            return Err(format!(
                "it is damaged: it has format {VERSION}, but no checksum under `{CHECKSUM_KEY}`"
            )
            .into());
        }
        [
            Some(version @ (VERSION | UNSEALED_VERSION)),
            Some(run),
            Some(stored),
        ] => (Checksum::new(version, run), stored.to_owned()),
        _ => return open(path).map(drop),
    };
    for name in file.header.offset_keys().iter().sorted() {
        let TensorInfo { dtype, shape, .. } = file.tensor(name)?;
        checksum.begin_tensor(name, *dtype, shape);
        file.scan(name, |bytes| checksum.0.update(bytes))?;
    }
    match checksum.finish() {
        found if found == stored => Ok(()),
        found => Err(format!(
            "it is damaged: its checksum is {found}, and was {stored:.20} when it was written"
        )
        .into()),
    }
}

/// The tensors of a replica's weights, and of the parts of its optimizer's state with these names.
/// SGD may have had no momentum, and then starts from rest.
fn tensor_names(file: &TensorFile, replica: usize, names: &[&str]) -> Vec<String> {
    let is_unsealed = file.entry(VERSION_KEY) == Some(UNSEALED_VERSION);
    let tensor = |&name: &&str| {
        let is_momentum = name == "momentum_buffer";
        let name = if is_momentum && is_unsealed {
            "velocity"
        } else {
            name
        };
        let tensor = format!("{replica}.{name}");
        let is_at_rest = is_momentum
            && file
                .shape(&tensor)
                .map_or(!is_unsealed, |shape| shape == [0]);
        (!is_at_rest).then_some(tensor)
    };
    ["weights"].iter().chain(names).filter_map(tensor).collect()
}

/// One replica of a checkpoint that [`Spec::resumed`] has accepted.
pub(crate) struct Reader<'a> {
    path: &'a Path,
    file: TensorFile,
    /// Of the weights, and then of the optimizer's state.
    tensors: Vec<String>,
}

impl<'a> Reader<'a> {
    /// For an optimizer whose state has these `names`.
    pub(crate) fn open(path: &'a Path, replica: usize, names: &[&str]) -> Result<Self> {
        let (file, run) = in_file(path, || open(path))?;
        let replica = if run.replicas == 1 { 0 } else { replica };
        Ok(Self {
            path,
            tensors: tensor_names(&file, replica, names),
            file,
        })
    }

    /// The state of a range of the parameters.
    pub(crate) fn read(&mut self, range: Range<usize>) -> Result<Snapshot> {
        let part = |name: &String| {
            in_file(self.path, || {
                let mut values = zeros(range.len())?;
                self.file.read(name, range.start, &mut values)?;
                Ok(values)
            })
        };
        let mut state: Vec<_> = self.tensors.iter().map(part).try_collect()?;
        Ok(Snapshot {
            weights: state.remove(0),
            state,
        })
    }
}

pub(crate) fn read_duals(path: &Path, replica: usize, duals: &mut [f32]) -> Result<()> {
    Ok(in_file(path, || {
        let (mut file, name) = (open(path)?.0, format!("{replica}.duals"));
        if file.shape(&name)? != [duals.len()] {
            return Err("its duals are those of other training data".into());
        }
        file.read(&name, 0, duals)
    })?)
}

/// Writes a checkpoint after `steps` steps of this run. One that has diverged would replace a
/// state that can be resumed by one that cannot, and is left out.
pub(crate) fn write(
    path: &Path,
    spec: &Spec,
    layout: &Layout,
    steps: usize,
    choices: Choices,
    data: Option<Stamp>,
    replicas: &[Replica],
) -> Result<()> {
    let mut list = Vec::new();
    for (index, Replica { state, duals }) in replicas.iter().enumerate() {
        let names = ["weights"].iter().chain(spec.optimizer.state);
        for (name, values) in names.zip(state.parts()).chain([(&"duals", duals)]) {
            if !values.iter().all(|value| value.is_finite()) {
                return Ok(());
            }
            list.push((
                format!("{index}.{name}"),
                Tensor {
                    shape: vec![values.len()],
                    values,
                    channels_last: None,
                },
            ));
        }
    }
    let stages = &layout.groups[0].stages;
    let run = Run {
        step: spec.steps.before + steps,
        model: spec.model.self_contained(),
        batch: spec.data.batch,
        seed: spec.seed,
        shuffle: spec.data.shuffle,
        replicas: replicas.len(),
        cuts: stages[1..].iter().map(|stage| stage.layers.start).collect(),
        stage_ranks: stages.iter().map(|stage| stage.ranks.len()).collect(),
        choices,
        data,
        optimizer: spec.optimizer.kind,
        sequence: spec.model.transformer().map(|_| spec.data.sequence),
    };
    Ok(in_file(path, || {
        let run = serde_json::to_string(&run)?;
        let mut checksum = Checksum::new(VERSION, &run);
        for (name, tensor) in list.iter().sorted_by_key(|(name, _)| name) {
            checksum.begin_tensor(name, tensor.dtype(), tensor.shape());
            checksum.0.update(&tensor.data());
        }
        let metadata = [
            (VERSION_KEY.into(), VERSION.into()),
            (RUN_KEY.into(), run),
            (CHECKSUM_KEY.into(), checksum.finish()),
        ];
        tensors::write(path, list, HashMap::from(metadata))
    })?)
}
