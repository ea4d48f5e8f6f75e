//! Reads and writes any model's weights, in the layout that PyTorch has for its kind.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::tensors::{self, WeightsError, in_file};
use super::{pretrained, sequential};
use crate::model::{Model, config};

/// Reads the parameters of `layers`, and no others, from files that hold all of `model`.
pub fn load(
    path: &Path,
    model: &Model,
    layers: Range<usize>,
    out: &mut [f32],
) -> Result<(), WeightsError> {
    Reader::open(path, model)?.load(layers, out)
}

/// The files at `path`, if it is an index of shards, or a folder of weights and their config.
pub(crate) fn files(path: &Path) -> Option<Vec<PathBuf>> {
    let mut files = pretrained::files(path).ok()?;
    files.extend(Some(path.join(config::FILE_NAME)).filter(|file| file.is_file()));
    (files != [path]).then_some(files)
}

/// What [`save`] to `path` would write, or keep from being read again. In a folder those are its
/// weights, and never its config.
pub fn replaced_by_saving(path: &Path) -> Vec<PathBuf> {
    let mut replaced = vec![path.to_owned()];
    if path.is_dir() {
        replaced.push(path.join(pretrained::FILE_NAME));
        replaced.extend(pretrained::files(path).unwrap_or_default());
        replaced.dedup();
    }
    replaced
}

/// A transformer is saved with its config if `path` is a folder, or ends as one does.
fn is_folder(path: &Path, model: &Model) -> bool {
    let looks_it = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    model.transformer().is_some() && (looks_it || path.is_dir())
}

/// The file that [`save`] would write. For a folder that is yet to be made, the folder.
pub(crate) fn target(path: &Path, model: &Model) -> Result<PathBuf, WeightsError> {
    match model.transformer().filter(|_| is_folder(path, model)) {
        Some(transformer) if path.is_dir() => {
            in_file(path, || pretrained::check_folder(path, transformer))?;
            Ok(path.join(pretrained::FILE_NAME))
        }
        Some(_) => {
            let folder: PathBuf = path.components().collect();
            in_file(path, || match folder.exists() {
                true => Err("it is a file, and no folder".into()),
                false => Ok(folder),
            })
        }
        None => Ok(path.to_owned()),
    }
}

/// Writes all parameters of `model`, for `load_state_dict` or `from_pretrained`.
pub fn save(path: &Path, model: &Model, parameters: &[f32]) -> Result<(), WeightsError> {
    assert_eq!(parameters.len(), model.parameters());
    let list = match model.transformer() {
        Some(_) => pretrained::tensors(model, parameters),
        None => sequential::tensors(model, parameters),
    };
    if is_folder(path, model) {
        in_file(path, || {
            std::fs::create_dir_all(path)?;
            pretrained::write_config(path, model)
        })?;
    }
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    let file = target(path, model)?;
    in_file(&file, || tensors::write(&file, list, metadata))
}

/// Files whose headers have the tensors of a model.
pub(crate) enum Reader<'a> {
    Sequential(sequential::Reader<'a>),
    Pretrained(pretrained::Reader<'a>),
}

impl<'a> Reader<'a> {
    pub(crate) fn open(path: &'a Path, model: &'a Model) -> Result<Self, WeightsError> {
        Ok(match model.transformer() {
            Some(transformer) => {
                Self::Pretrained(pretrained::Reader::open(path, model, transformer)?)
            }
            None => Self::Sequential(sequential::Reader::open(path, model)?),
        })
    }

    pub(crate) fn load(
        &mut self,
        layers: Range<usize>,
        out: &mut [f32],
    ) -> Result<(), WeightsError> {
        match self {
            Self::Sequential(reader) => reader.load(layers, out),
            Self::Pretrained(reader) => reader.load(layers, out),
        }
    }
}
