//! The grounds for the verdicts on requirements, and on the fabric.

use maud::{Markup, html};

use super::figures::{Drawing, pairs};
use super::source::Source;
use super::{View, facts};
use crate::check::Acceptance;
use crate::fabric::Diagnosis;
use crate::label::heading;
use crate::printable;

pub(super) fn requirements(acceptance: &Acceptance) -> Markup {
    html! {
        @for table in acceptance.tables() { (facts::table(&table)) }
        @for warning in &acceptance.warnings { p.remark { (warning.text) } }
    }
}

/// The newest file that has a survey.
fn surveyed<'a>(view: &View<'a>) -> Option<&'a Source> {
    let mut sources = view.sources.iter();
    sources.rfind(|source| !source.diagnoses.as_ref().is_ok_and(Vec::is_empty))
}

pub(super) fn diagnoses<'a>(view: &View<'a>) -> impl Iterator<Item = &'a Diagnosis> + use<'a> {
    surveyed(view)
        .into_iter()
        .flat_map(|source| source.diagnoses.iter().flatten())
}

pub(super) fn fabric(view: &View<'_>, hang: &mut dyn FnMut(Drawing) -> Markup) -> Option<Markup> {
    let source = surveyed(view)?;
    Some(html! {
        @if let Err(error) = &source.diagnoses { p.alarm { (error) } }
        @if view.sources.len() > 1 { p.remark { "From " (printable(&source.origin.name)) } }
        @for diagnosis in diagnoses(view) {
            p.remark { (heading(&diagnosis.case)) br; (diagnosis.basis()) }
            @if let Some(table) = diagnosis.table() { (facts::table(&table)) }
            @for remark in &diagnosis.remarks { p.remark { (remark) } }
            @if let Some((heading, line)) = diagnosis.exclusion() { p { (heading) } pre { (line) } }
            div.figures { @for map in &diagnosis.maps { (hang(pairs::drawing(diagnosis, map))) } }
        }
    })
}
