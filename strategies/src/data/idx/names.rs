//! Finds the files of an IDX data set by their names.

use std::io;
use std::path::{Path, PathBuf};

use crate::data::error::Fault;

/// The file to train on, and the test images that lie beside it. Other formats pass unchanged.
pub(in crate::data) fn locate(path: &Path) -> Result<(PathBuf, Option<PathBuf>), Fault> {
    let name = key(path);
    let images = if path.is_dir() {
        training_images(path)?
    } else if name.contains("labels") && name.contains("idx") && path.exists() {
        sibling(path, "labels", "images").ok_or(Fault::new("no file of images lies beside it"))?
    } else if name.contains("images") && name.contains("idx") {
        path.to_owned()
    } else {
        return Ok((path.to_owned(), None));
    };
    let test = sibling(&images, "train", "t10k").or_else(|| sibling(&images, "train", "test"));
    Ok((images, test))
}

/// The images and labels of both splits. Data of another format is `path` alone.
pub(in crate::data) fn files(path: &Path) -> Vec<PathBuf> {
    let (train, test) = locate(path).unwrap_or_else(|_| (path.to_owned(), None));
    let with_labels = |images: PathBuf| {
        // Every rank asks, so no folder is listed without need.
        let may_have = key(&images).contains("images");
        let labels = may_have.then(|| sibling(&images, "images", "labels"));
        [Some(images), labels.flatten()]
    };
    let splits = std::iter::once(train).chain(test);
    splits.flat_map(with_labels).flatten().collect()
}

/// A file's name without what differs between copies, or between images and labels.
fn key(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.to_lowercase().replace(['.', '_'], "-");
    let name = name.trim_end_matches("-gz").to_owned();
    ["idx1", "idx2", "idx3", "idx4"]
        .iter()
        .fold(name, |name, dimensions| name.replace(dimensions, "idx"))
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

/// The file in the same folder whose name has `to` in place of `from`.
pub(super) fn sibling(path: &Path, from: &str, to: &str) -> Option<PathBuf> {
    let name = key(path);
    let wanted = key(name.replace(from, to).as_ref());
    let files = files_in(std::path::absolute(path).ok()?.parent()?).ok()?;
    files
        .into_iter()
        .find(|file| wanted != name && key(file) == wanted)
}

fn training_images(folder: &Path) -> Result<PathBuf, Fault> {
    let mut files = files_in(folder)?;
    files.retain(|file| {
        ["train", "images", "idx"]
            .iter()
            .all(|word| key(file).contains(word))
    });
    files.dedup_by_key(|file| key(file));
    match &files[..] {
        [images] => Ok(images.clone()),
        [] => Err(Fault::new(
            "this folder has no file named like train-images-idx3-ubyte; give the file to train on",
        )),
        [first, second, ..] => Err(Fault::new(format!(
            "this folder holds several data sets; give one file, such as {} or {}",
            first.display(),
            second.display()
        ))),
    }
}
