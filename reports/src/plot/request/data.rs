//! Finds the figures that a request is about, and their places on the horizontal axis.

use std::collections::HashSet;

use indexmap::IndexSet;
use itertools::Itertools;

use super::{Request, Source, ratios, refuse};
use crate::label::case_label;
use crate::plot::course::{self, Sample};
use crate::plot::series::{FILE, Placed, stated_keys, unround_sizes};
use crate::plot::{Point, words};
use crate::summary::{Observation, baseline_name, observations};
use crate::table::Keys;
use crate::{
    Case, ContrastKind, Error, Estimate, Outcome, Row, Summary, Value, names, printable, units,
};

const MOST_CASES: usize = 5000;
const MOST_COURSE_POINTS: usize = 100;
const MOST_NAMED: usize = 4;

/// Keys that are no part of a case, and yet may tell figures apart.
pub(super) const METRIC: &str = "metric drawn";
pub(super) const OVER: &str = "speedup over";
const EVIDENCE: &str = "evidence";
/// The two measures of progress in a training run.
const PROGRESS: [&str; 2] = ["step", "seconds"];

/// One figure of one case: a point, or all points of its course.
pub(super) struct Figure {
    pub(super) row: Row,
    pub(super) points: Vec<Point>,
}

#[derive(Default)]
pub(super) struct Data {
    pub(super) x: String,
    pub(super) by: Vec<String>,
    /// Such as `speedup over mpi`.
    pub(super) y_name: String,
    /// Whether `x` is the progress of a training run.
    pub(super) is_course: bool,
    /// Never empty.
    pub(super) figures: Vec<Placed<Figure>>,
    /// Chosen or not, each with whether it is the baseline of a speedup.
    pub(super) all_cases: Vec<(Case, bool)>,
    pub(super) warnings: Vec<String>,
}

/// A source with its figures.
struct File {
    source: Source,
    summary: Summary,
}

impl File {
    fn chosen(&self) -> impl Iterator<Item = &Outcome> {
        let outcomes = self.summary.outcomes();
        outcomes.filter(|outcome| self.source.chosen.contains(&outcome.case))
    }

    /// A case's own value of a key, or else that of its nodes, its file or a tag.
    fn value(&self, outcome: &Outcome, key: &str) -> Option<Value> {
        let other = || match key {
            FILE => Some(self.source.name.as_str().into()),
            names::NODES => outcome.nodes.map(Value::from),
            _ => {
                let tag = outcome.tags.get(key)?;
                Some(tag.parse::<i64>().map_or(tag.as_str().into(), Value::Int))
            }
        };
        outcome.case.get_or_default(key).cloned().or_else(other)
    }

    fn keys(&self, outcome: &Outcome, keys: &[String]) -> Case {
        let value = |key: &String| Some((key.clone(), self.value(outcome, key)?));
        keys.iter().filter_map(value).collect()
    }

    /// The chosen cases' figures, each with the name of its baseline. Where a metric has both
    /// scaling and other speedups, an axis of ranks takes the first kind, and any other the second.
    fn rows(&self, metrics: &[String], x: &str) -> Vec<(Row, Option<String>)> {
        let rows = self.chosen().flat_map(|outcome| &outcome.rows);
        let rows = rows.filter(|row| metrics.contains(&row.metric));
        let rows = rows.max_set_by_key(|row| ratios::is_scaling(row) == (x == names::RANKS));
        let named = |row: &Row| (row.clone(), ratios::name_of_baseline(row));
        let mut rows = rows.into_iter().map(named).collect_vec();
        rows.extend(ratios::of_baselines(
            &rows,
            &self.summary,
            &self.source.chosen,
        ));
        let places: IndexSet<&Case> = self.summary.outcomes().map(|one| &one.case).collect();
        rows.sort_by_key(|(row, _)| {
            let metric = metrics.iter().position(|metric| *metric == row.metric);
            (metric, places.get_index_of(&row.case))
        });
        rows
    }
}

/// A name as it is compared: `Samples-per-second` is `samples_per_second`.
fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}

impl Data {
    pub(super) fn gather(request: &Request, sources: Vec<Source>) -> Result<Self, Error> {
        let count: usize = sources.iter().map(|source| source.chosen.len()).sum();
        if count > MOST_CASES {
            return refuse(format!(
                "{count} cases are past the limit of {MOST_CASES} for a figure; choose among \
                 them with --only KEY=VALUE"
            ));
        }
        let file = |source: Source| File {
            summary: Summary::of(&source.results),
            source,
        };
        let mut files = sources.into_iter().map(file).collect_vec();
        let chosen = files.iter().flat_map(File::chosen);
        let mut keys = stated_keys(chosen.map(|outcome| &outcome.case));
        keys.extend((files.len() > 1).then(|| FILE.to_owned()));

        let mut data = Self::default();
        for key in &request.by {
            data.by.push(find_key(&files, &keys, key)?);
        }
        data.choose_x(request, &files, &keys)?;
        let metrics = data.choose_metrics(request, &mut files)?;
        keys = keys.into_iter().chain(data.by.clone()).unique().collect();
        keys.retain(|key| *key != data.x);
        data.place(&files, &keys, &metrics)?;
        data.warn_of_gaps(&files);
        if let Some(baseline) = &request.baseline {
            let name = baseline_name(ContrastKind::Speedup, &Case::new(), baseline);
            let name = words::in_field_terms(&name);
            data.y_name = format!("{} over {name}", words::metric_name(&metrics[0]));
        }
        Ok(data)
    }

    /// By default the key with the most values, and a number before a name.
    fn choose_x(
        &mut self,
        request: &Request,
        files: &[File],
        keys: &[String],
    ) -> Result<(), Error> {
        let Some(asked) = &request.x else {
            let free = keys.iter().rev().filter(|key| !self.by.contains(key));
            let merit = |key: &&String| {
                let values = values(files, key);
                let is_numeric = values.iter().all(|value| value.as_f64().is_some());
                (
                    values.len() > 1,
                    is_numeric,
                    values.len(),
                    *key == names::RANKS,
                )
            };
            self.x = free.max_by_key(merit).cloned().unwrap_or(FILE.to_owned());
            return Ok(());
        };
        let found = find_key(files, keys, asked);
        self.is_course = found.is_err() && PROGRESS.contains(&plain(asked).as_str());
        self.x = if self.is_course { plain(asked) } else { found? };
        if self.by.contains(&self.x) {
            return refuse(format!("--x and --by both name {}", printable(&self.x)));
        }
        Ok(())
    }

    /// Finds the metrics by their names, and derives the speedups that the files lack.
    fn choose_metrics(&self, request: &Request, files: &mut [File]) -> Result<Vec<String>, Error> {
        let known = |files: &[File]| {
            let rows = files
                .iter()
                .flat_map(File::chosen)
                .flat_map(|one| &one.rows);
            Vec::from_iter(rows.map(|row| &row.metric).unique().cloned())
        };
        let stored = known(files);
        let usual = match (&request.baseline, self.is_course) {
            (Some(_), _) => names::SPEEDUP,
            (_, true) => names::LOSS,
            _ if stored.iter().any(|metric| metric == names::TIME) => names::TIME,
            _ => stored.first().map_or(names::TIME, String::as_str),
        };
        let asked = match request.y.is_empty() {
            true => vec![usual.to_owned()],
            false => request.y.clone(),
        };
        let ratio = plain(&asked[0]);
        let fewest_ranks = || {
            let ranks = values(files, names::RANKS).into_iter();
            let fewest = ranks.min_by_key(|ranks| ranks.as_f64().map(|ranks| ranks as u64))?;
            let is_wanted = self.x == names::RANKS && !stored.contains(&ratio);
            is_wanted.then(|| Case::new().with(names::RANKS, fewest))
        };
        let baseline = request.baseline.clone().or_else(fewest_ranks);
        match (ratios::numerator(&ratio), baseline) {
            (Some(metric), Some(baseline)) => {
                for file in &mut *files {
                    ratios::rebase(&mut file.source.results, &baseline, metric)?;
                    file.summary = Summary::of(&file.source.results);
                }
            }
            (None, _) if request.baseline.is_some() => {
                return refuse("--baseline needs a ratio, such as --y speedup".to_owned());
            }
            _ => {}
        }
        let known = known(files);
        let find = |name: &String| {
            let alike = known.iter().filter(|metric| plain(metric) == plain(name));
            let found = alike.max_by_key(|metric| *metric == name).cloned();
            let hint = match ratios::numerator(&plain(name)) {
                Some(_) => ". --baseline KEY=VALUE gives speedups",
                None => "",
            };
            let list = Some(known.join(", ")).filter(|list| !list.is_empty());
            let list = list.unwrap_or("none".to_owned());
            let message =
                format!("no chosen case has the metric `{name}`; there are: {list}{hint}");
            found.ok_or_else(|| Error::Request(printable(&message)))
        };
        asked.iter().map(find).collect()
    }

    fn place(&mut self, files: &[File], keys: &[String], metrics: &[String]) -> Result<(), Error> {
        let mut baselines = Vec::new();
        for file in files {
            let (results, observed) = (&file.source.results, observations(&file.source.results));
            let speedups = results.contrasts.iter();
            let speedups = speedups.filter(|contrast| contrast.kind == ContrastKind::Speedup);
            let bases: HashSet<_> = speedups.map(|one| &one.baseline).collect();
            let own = |one: &Outcome| (file.keys(one, keys), bases.contains(&one.case));
            self.all_cases.extend(file.summary.outcomes().map(own));

            let rows = file.rows(metrics, &self.x);
            let differs = |part: fn(&(Row, Option<String>)) -> String| {
                let parts = rows
                    .iter()
                    .map(|one| ((&one.0.case, &one.0.metric), part(one)));
                !parts.unique().map(|(figure, _)| figure).all_unique()
            };
            let has_several_baselines = differs(|(_, name)| name.iter().join(""));
            let has_mixed_evidence = differs(|(row, _)| row.own_evidence.to_string());
            for (row, baseline) in rows {
                let outcome = file.summary.outcome(&row.case).expect("it has a row");
                let mut keys = file.keys(outcome, keys);
                let extras = [
                    (METRIC, (metrics.len() > 1).then(|| row.metric.clone())),
                    (OVER, baseline.clone().filter(|_| has_several_baselines)),
                    (
                        EVIDENCE,
                        has_mixed_evidence.then(|| row.own_evidence.to_string()),
                    ),
                ];
                for (key, value) in extras {
                    value.into_iter().for_each(|value| keys.set(key, value));
                }
                let (x, points) = match self.is_course {
                    true => (Some(0.into()), self.course(&row, &observed[&row.case])),
                    false => {
                        let x = file.value(outcome, &self.x);
                        let place = x.as_ref().and_then(Value::as_f64).unwrap_or(0.0);
                        (x, vec![Point::of(place, &row)])
                    }
                };
                if let Some(x) = x.filter(|_| !points.is_empty()) {
                    baselines.extend(baseline);
                    let item = Figure { row, points };
                    self.figures.push(Placed { x, keys, item });
                }
            }
        }
        if [names::RANKS, names::NODES].contains(&self.x.as_str()) {
            unround_sizes(&mut self.figures);
        }
        self.name_y(metrics, &baselines)
    }

    fn course(&self, row: &Row, observed: &[Observation<'_>]) -> Vec<Point> {
        let records = observed.iter().map(|(_, record)| record);
        let curves = records
            .filter(|record| record.status.counts())
            .filter(|record| record.evidence == row.evidence)
            .filter_map(|record| course::samples(record, &row.metric));
        let x: fn(&Sample) -> f64 = match self.x.as_str() {
            "step" => |sample| sample.step,
            _ => |sample| sample.seconds,
        };
        let point = |(x, y): (Estimate, Estimate)| Point {
            x,
            y,
            evidence: row.evidence,
        };
        let means = course::mean_curve(&curves.collect_vec(), x, MOST_COURSE_POINTS);
        means.into_iter().map(point).collect()
    }

    fn name_y(&mut self, metrics: &[String], baselines: &[String]) -> Result<(), Error> {
        let (asked, x) = (printable(&metrics.join(", ")), printable(&self.x));
        let rows = self.figures.iter().map(|placed| &placed.item.row);
        let units = rows.map(|row| printable(&row.unit)).unique().collect_vec();
        match &units[..] {
            [] if self.is_course => {
                return refuse(format!(
                    "{asked} is not recorded along a training run, as loss is, so it has no {x}"
                ));
            }
            [] => return refuse(format!("no case has both {asked} and {x}")),
            [_] => {}
            _ => {
                let units = units.join(" and ");
                return refuse(format!("one axis cannot show {asked} in {units}"));
            }
        }
        let name = match (metrics, units[0].as_str()) {
            ([_, _, ..], "s") => "time".to_owned(),
            _ => metrics.iter().map(|one| words::metric_name(one)).join(", "),
        };
        self.y_name = match baselines.iter().unique().collect_vec()[..] {
            [] => name,
            [only] => format!("{name} over {}", words::in_field_terms(only)),
            _ => format!("{name} over each case's baseline"),
        };
        Ok(())
    }

    /// A case that failed must not vanish from a figure unnoticed.
    fn warn_of_gaps(&mut self, files: &[File]) {
        let drawn = self.figures.iter().map(|placed| &placed.item.row.case);
        let drawn: HashSet<&Case> = drawn.collect();
        let chosen = || files.iter().flat_map(File::chosen);
        let keys = Keys::of(chosen().map(|outcome| &outcome.case));
        let troubled = chosen().filter(|outcome| !outcome.trouble().is_empty());
        for outcome in troubled.take(MOST_NAMED) {
            let has_point = drawn.contains(&outcome.case) && !outcome.rows.is_empty();
            let effect = match has_point {
                true => "its point is of the launches that count",
                false => "it has no point",
            };
            let (label, trouble) = (case_label(&keys, &outcome.case), outcome.trouble());
            self.warnings
                .push(format!("{label}: {trouble}, so {effect}"));
        }
        let absent = chosen().filter(|outcome| !drawn.contains(&outcome.case));
        if let count @ 1.. = absent.count() {
            self.warnings.push(format!(
                "the figure leaves out {} with no {} or no {}",
                units::count(count, "case"),
                self.y_name,
                printable(&self.x)
            ));
        }
    }
}

/// The distinct values of a key among the chosen cases.
fn values(files: &[File], key: &str) -> Vec<Value> {
    let of_file = |file: &File| Vec::from_iter(file.chosen().flat_map(|one| file.value(one, key)));
    files.iter().flat_map(of_file).unique().collect()
}

fn find_key(files: &[File], stated: &[String], name: &str) -> Result<String, Error> {
    let alike = stated.iter().filter(|key| plain(key) == plain(name));
    let spellings = [name.to_owned(), plain(name).replace('_', "-")];
    let mut spellings = spellings.into_iter().chain(alike.cloned());
    spellings
        .find(|key| !values(files, key).is_empty())
        .ok_or_else(|| {
            let varied = stated.iter().filter(|key| values(files, key).len() > 1);
            let hint = match varied.collect_vec() {
                varied if varied.is_empty() => format!("they have {}", stated.join(", ")),
                varied => format!("they differ in {}", varied.iter().join(", ")),
            };
            Error::Request(printable(&format!(
                "no chosen case has the key `{name}`; {hint}"
            )))
        })
}
