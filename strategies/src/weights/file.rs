//! Safetensors files, named and laid out like the state dict of an `nn.Sequential`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::tensor::{Dtype, Metadata, TensorInfo, View};

use super::{layout, split, trainable};
use crate::model::{Layer, Model};

const MAX_HEADER: u64 = 16 << 20;

/// Why a weights file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct WeightsError {
    path: PathBuf,
    cause: String,
}

type Cause = Box<dyn std::error::Error>;

fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, WeightsError> {
    work().map_err(|cause| WeightsError {
        path: path.to_owned(),
        cause: cause.to_string(),
    })
}

/// Checks from its header alone that a file holds the tensors of `model`.
pub fn check(path: &Path, model: &Model) -> Result<(), WeightsError> {
    in_file(path, || Reader::open(path, model).map(drop))
}

/// Reads the parameters of `layers`, and no others, from a file that holds all of `model`.
pub fn load(
    path: &Path,
    model: &Model,
    layers: Range<usize>,
    out: &mut [f32],
) -> Result<(), WeightsError> {
    in_file(path, || {
        let mut reader = Reader::open(path, model)?;
        let skipped = trainable(&model.layers()[..layers.start]).count();
        for (position, (layer, weights, bias)) in (skipped..).zip(split(model, layers, out)) {
            reader.read(position, "weight", weights)?;
            reader.read(position, "bias", bias)?;
            layout::import(layer, weights);
        }
        Ok(())
    })
}

/// Writes all parameters of `model` to a file that PyTorch's `load_state_dict` accepts.
pub fn save(path: &Path, model: &Model, parameters: &[f32]) -> Result<(), WeightsError> {
    assert_eq!(parameters.len(), model.parameters());
    let tensors = trainable(model.layers()).flat_map(|layer| {
        let weight = Tensor {
            shape: layout::weight_shape(layer),
            values: &parameters[layer.weights.clone()],
            weights_of: Some(layer),
        };
        let bias = Tensor {
            shape: vec![layer.bias.len()],
            values: &parameters[layer.bias.clone()],
            weights_of: None,
        };
        [("weight", weight), ("bias", bias)]
            .map(|(part, tensor)| (format!("{}.{part}", layer.module), tensor))
    });
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    in_file(path, || {
        Ok(safetensors::serialize_to_file(
            tensors,
            Some(metadata),
            path,
        )?)
    })
}

/// Converts its values only when written, so that one tensor at a time is copied.
struct Tensor<'a> {
    shape: Vec<usize>,
    values: &'a [f32],
    weights_of: Option<&'a Layer>,
}

impl View for Tensor<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let mut values = self.values.to_vec();
        if let Some(layer) = self.weights_of {
            layout::export(layer, &mut values);
        }
        values.into_iter().flat_map(f32::to_le_bytes).collect()
    }

    fn data_len(&self) -> usize {
        size_of_val(self.values)
    }
}

struct Reader {
    file: BufReader<File>,
    header: Metadata,
    data_start: u64,
    /// The name of each trainable layer in the file, such as `2` or `module.2`.
    modules: Vec<String>,
}

impl Reader {
    fn open(path: &Path, model: &Model) -> Result<Self, Cause> {
        const FOREIGN: &str = "not a safetensors file (write it with safetensors.torch.save_file)";
        let mut file = BufReader::new(File::open(path)?);
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(|_| FOREIGN)?;
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER {
            return Err(format!("{FOREIGN}, or a header of over {MAX_HEADER} bytes").into());
        }
        let header: Metadata = serde_json::from_reader(file.by_ref().take(length))
            .map_err(|error| format!("{FOREIGN}: {error}"))?;
        let data_start = 8 + length;
        let expected = data_start.saturating_add(header.data_len() as u64);
        let actual = file.get_ref().metadata()?.len();
        if actual != expected {
            return Err(
                format!("it has {actual} bytes, but its header describes {expected}").into(),
            );
        }
        let reader = Self {
            file,
            modules: modules(&header)?,
            header,
            data_start,
        };
        reader.check_against(model)?;
        Ok(reader)
    }

    fn check_against(&self, model: &Model) -> Result<(), Cause> {
        let (found, needed) = (self.modules.len(), trainable(model.layers()).count());
        if found != needed {
            return Err(
                format!("it has weights for {found} layers, and the model {needed}").into(),
            );
        }
        for (position, layer) in trainable(model.layers()).enumerate() {
            let bias = vec![layer.bias.len()];
            for (part, shape) in [("weight", layout::weight_shape(layer)), ("bias", bias)] {
                let (name, tensor) = self.tensor(position, part)?;
                decoder(&name, tensor.dtype)?;
                if tensor.shape != shape {
                    let found = &tensor.shape;
                    let cause = format!("`{name}` has shape {found:?}; `{layer}` needs {shape:?}");
                    return Err(cause.into());
                }
            }
        }
        Ok(())
    }

    fn tensor(&self, position: usize, part: &str) -> Result<(String, &TensorInfo), Cause> {
        let name = format!("{}.{part}", self.modules[position]);
        match self.header.info(&name) {
            Some(tensor) => Ok((name, tensor)),
            None => Err(format!("tensor `{name}` is missing").into()),
        }
    }

    fn read(&mut self, position: usize, part: &str, out: &mut [f32]) -> Result<(), Cause> {
        let (name, tensor) = self.tensor(position, part)?;
        let (decode, size) = (decoder(&name, tensor.dtype)?, tensor.dtype.bitsize() / 8);
        let start = self.data_start + tensor.data_offsets.0 as u64;
        self.file.seek(SeekFrom::Start(start))?;
        for (index, value) in out.iter_mut().enumerate() {
            let mut bytes = [0; 8];
            self.file.read_exact(&mut bytes[..size])?;
            *value = decode(u64::from_le_bytes(bytes));
            if !value.is_finite() {
                return Err(format!("value {index} of `{name}` is {value}").into());
            }
        }
        Ok(())
    }
}

/// The modules in order of their numbers. Gaps differ with dropout and flattening, and mean nothing.
fn modules(header: &Metadata) -> Result<Vec<String>, Cause> {
    let mut modules = Vec::new();
    for name in header.offset_keys() {
        let module = name.strip_suffix(".weight").or(name.strip_suffix(".bias"));
        let numbered = module.and_then(|module| {
            let number: usize = module.rsplit('.').next()?.parse().ok()?;
            Some((number, module.to_owned()))
        });
        modules.push(numbered.ok_or_else(|| {
            format!("tensor `{name:.80}` is not named as in nn.Sequential (0.weight, 0.bias, ...)")
        })?);
    }
    modules.sort();
    modules.dedup();
    let prefix = |(_, module): &(usize, String)| module.rsplit_once('.').map(|x| x.0.to_owned());
    if let Some([a, b]) = modules
        .array_windows()
        .find(|[a, b]| prefix(a) != prefix(b))
    {
        return Err(format!(
            "`{:.80}` and `{:.80}` are not in one nn.Sequential",
            a.1, b.1
        )
        .into());
    }
    Ok(modules.into_iter().map(|(_, module)| module).collect())
}

fn decoder(name: &str, dtype: Dtype) -> Result<fn(u64) -> f32, Cause> {
    Ok(match dtype {
        Dtype::F64 => |bits| f64::from_bits(bits) as f32,
        Dtype::F32 => |bits| f32::from_bits(bits as u32),
        Dtype::F16 => |bits| f16::from_bits(bits as u16).to_f32(),
        Dtype::BF16 => |bits| bf16::from_bits(bits as u16).to_f32(),
        _ => return Err(format!("`{name}` is {dtype}, not F64, F32, F16 or BF16").into()),
    })
}
