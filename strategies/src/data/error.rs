//! Faults in data, with their place.

use std::fmt::Display;
use std::path::Path;

/// Why data could not be used. It names the file, and the line and column where there are any.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DataError(String);

impl DataError {
    pub(super) fn general(cause: impl Display) -> Self {
        Self(format!("data: {cause}"))
    }
}

/// A fault whose file is known only to the caller.
#[derive(Debug)]
pub(super) struct Fault {
    place: String,
    cause: String,
}

impl Fault {
    pub(super) fn new(cause: impl Display) -> Self {
        Self {
            place: String::new(),
            cause: cause.to_string(),
        }
    }

    pub(super) fn on_line(line: u64, cause: impl Display) -> Self {
        Self {
            place: format!(", line {line}"),
            cause: cause.to_string(),
        }
    }

    /// `column` counts from 0, and is shown counting from 1.
    pub(super) fn at(line: u64, column: usize, cause: impl Display) -> Self {
        Self {
            place: format!(", line {line}, column {}", column + 1),
            cause: cause.to_string(),
        }
    }

    pub(super) fn in_file(self, path: &Path) -> DataError {
        DataError(format!("{}{}: {}", path.display(), self.place, self.cause))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<std::collections::TryReserveError> for Fault {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::new("the samples do not fit in memory; more ranks would each hold fewer")
    }
}

/// A user's bytes, shortened and escaped for a message.
pub(super) fn quoted(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(40)]);
    let more = if bytes.len() > 40 { "..." } else { "" };
    format!("`{}{more}`", text.escape_debug())
}
