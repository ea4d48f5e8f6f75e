//! Reading the files that users write, in the encodings that their editors save.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;

const LARGEST_FILE: u64 = 4 << 20;

/// The text of a small file that a user wrote. Messages call it a `what`.
pub(crate) fn read_text(path: &Path, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| {
            DecodeReaderBytes::new(file)
                .take(LARGEST_FILE + 1)
                .read_to_end(&mut bytes)
        })
        .with_context(|| format!("cannot read the {what} {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "{} is past the limit of {} MiB for a {what}",
        path.display(),
        LARGEST_FILE >> 20
    );
    String::from_utf8(bytes).map_err(|error| {
        let sound = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = sound.split(|byte| *byte == b'\n').count();
        anyhow!(
            "{}:{line}: this is not UTF-8 text; save the {what} as UTF-8",
            path.display()
        )
    })
}
