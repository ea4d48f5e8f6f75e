//! What the ending of an output's name promises, so that no file is in another format than that.

use std::path::Path;

use dmlbench_reports::Format;
use dmlbench_reports::plot::render;

use crate::closing::Line;

/// Formats that people ask for, and that no command writes from results.
const UNWRITTEN: [&str; 24] = [
    "doc", "docx", "eps", "gif", "gz", "h5", "hdf5", "ipynb", "jpeg", "jpg", "ods", "odt",
    "parquet", "pptx", "ps", "rtf", "tif", "tiff", "tsv", "webp", "xls", "xlsx", "xml", "zip",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Promise {
    Page,
    Figure,
    /// What `export` writes under such a name, unless told otherwise.
    Text(Format),
    Unwritten,
}

impl Promise {
    pub(super) fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
            "html" | "htm" => Self::Page,
            "json" => Self::Text(Format::Json),
            "csv" => Self::Text(Format::Csv),
            "md" | "markdown" => Self::Text(Format::Markdown),
            "tex" | "latex" => Self::Text(Format::Latex),
            other if UNWRITTEN.contains(&other) => Self::Unwritten,
            _ => render::Format::of(path).ok().map(|_| Self::Figure)?,
        })
    }

    pub(super) fn is_kept_by(self, format: Format) -> bool {
        let kinds: &[Format] = match format {
            Format::Bmf | Format::Gha | Format::Trace => &[Format::Json],
            Format::Ranks | Format::Samples => &[Format::Csv],
            Format::Methods => &[Format::Latex, Format::Markdown],
            _ => &[format],
        };
        kinds.iter().any(|kind| self == Self::Text(*kind))
    }

    /// What to type to get such a file.
    pub(super) fn advice(self, results: &Path, out: &Path) -> String {
        let command = |name| Line::new(name).files([results]).set("--out", out);
        match self {
            Self::Page => format!("For a page: {}", command("report")),
            Self::Figure => format!(
                "For all the report's figures, use its --figures FOLDER. For one figure: {}",
                command("plot")
            ),
            Self::Text(_) => format!("For a table: {}", command("export")),
            Self::Unwritten => "`plot` writes .pdf, .svg and .png, and `export` writes .csv, \
                .json, .md and .tex"
                .to_owned(),
        }
    }
}
