//! Writes a file so that its name only ever holds the whole of it.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::Error;

/// Whether a write may replace a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// An existing file is an error.
    No,
    /// An existing file is replaced in one step.
    Yes,
}

/// Has `fill` write a temporary file beside `path`, flushes that to the disk, and gives it the
/// name. After an error or a kill, `path` is as it was.
pub fn write_atomically(
    path: &Path,
    overwrite: Overwrite,
    fill: &dyn Fn(&Path) -> io::Result<()>,
) -> Result<(), Error> {
    let exists = || Error::Exists { path: path.into() };
    if overwrite == Overwrite::No && path.exists() {
        return Err(exists());
    }
    replace(path, overwrite, fill).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => exists(),
        _ => Error::Write {
            path: path.into(),
            cause,
        },
    })
}

fn replace(
    path: &Path,
    overwrite: Overwrite,
    fill: &dyn Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    // Renaming over a device or a pipe would remove it.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new("."));
    // Created by hand so that the umask decides its permissions, as for any other output.
    let temporary = tempfile::Builder::new()
        .prefix(".dmlbench-")
        .suffix(".tmp")
        .make_in(folder, |path| File::create_new(path))?;
    fill(temporary.path())?;
    temporary.as_file().sync_all()?;
    match overwrite {
        Overwrite::Yes => temporary.persist(path)?,
        Overwrite::No => temporary.persist_noclobber(path)?,
    };
    // Some file systems cannot flush a folder; the file is complete either way.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
