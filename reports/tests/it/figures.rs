//! The report's figures: one look for an option, whole labels, and figures that stand alone.

use dmlbench_reports::{Case, Metric, Record, Report, Results, Span, SvgFile, names};
use itertools::Itertools;

use crate::support::{against, case, run, timed};

fn figures(results: &Results, kind: &str) -> Vec<String> {
    let mut report = Report::new("");
    report.add("a.h5", results);
    let figures = report.finish().figures.into_iter();
    let figures = figures.filter(|figure: &SvgFile| figure.file_name.contains(kind));
    figures.map(|figure| figure.svg).collect()
}

fn texts(svg: &str) -> Vec<&str> {
    let lines = svg.lines();
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('<'))
        .collect()
}

/// The colour and dashes of the line that stands before a label in the legend.
fn look<'a>(svg: &'a str, label: &str) -> &'a str {
    let before = svg.split_once(&format!("\n{label}\n")).expect(label).0;
    let line = before
        .lines()
        .rfind(|line| line.contains(r#"stroke-width="3""#));
    line.unwrap().split(" points=").next().unwrap()
}

fn sweep(operation: &str, algos: &[&str]) -> Vec<Record> {
    let cases = algos.iter().cartesian_product([24, 3072, 393_216]);
    let sized = |algo: &str, bytes| {
        case(algo)
            .with("collective", operation)
            .with("bytes", bytes)
    };
    cases
        .map(|(algo, bytes)| timed(&sized(algo, bytes), 1.0))
        .collect()
}

#[test]
fn an_option_has_one_look_in_all_figures_and_dashes_of_its_own() {
    let records = [
        sweep("allreduce", &["ring", "tree", "ps"]),
        sweep("broadcast", &["ps", "tree"]),
    ];
    let [first, second] = &figures(&run("a", [records.concat()]), "latency")[..] else {
        panic!("there are two operations");
    };
    for algo in ["tree", "ps"] {
        assert_eq!(look(first, algo), look(second, algo));
    }
    let dashes = |algo| look(first, algo).split("stroke-dasharray").nth(1);
    assert!(["ring", "tree", "ps"].map(dashes).iter().all_unique());
}

#[test]
fn a_saved_figure_names_its_subject_and_its_baseline_and_marks_the_measured_sizes() {
    let records = sweep("allreduce", &["ring", "mpi"]);
    let mut results = run("a", [records.clone()]);
    for (own, base) in records[..3].iter().zip(&records[3..]) {
        results = against(results, &own.case, &base.case);
    }
    let svg = &figures(&results, "speedup")[0];
    for text in [
        "Speedup against size: allreduce · ranks=2",
        "speedup over mpi",
        "24 B",
        "3 KiB",
        "384 KiB",
    ] {
        assert!(texts(svg).contains(&text), "{text}: {:?}", texts(svg));
    }
    let ranking = &figures(&results, "ranking")[0];
    assert!(texts(ranking).join(" ").contains("allreduce"));
}

#[test]
fn long_labels_keep_the_words_in_which_they_differ() {
    let filler = "--some flag ".repeat(15);
    let names = ["alpha", "omega"].map(|word| format!("{filler}{word} {filler}"));
    let results = run("a", [sweep("allreduce", &[&names[0], &names[1]])]);
    for svg in figures(&results, "") {
        assert!(svg.contains("alpha") && svg.contains("omega"), "{svg}");
    }
}

fn step(strategy: &str, seconds: f64) -> Record {
    let span = |(index, activity): (u32, &str)| Span {
        rank: 0,
        activity: activity.into(),
        label: String::new(),
        start: f64::from(index) * seconds / 4.0,
        end: f64::from(index + 1) * seconds / 4.0,
    };
    let mut record = timed(&Case::new().with("strategy", strategy), seconds).with(Metric::scalar(
        names::TIME_SPLIT[1],
        "s",
        seconds,
    ));
    record.timeline = (0..)
        .zip(["forward", "transfer", "sync", "wait"])
        .map(span)
        .collect();
    record
}

#[test]
fn timelines_share_their_scale_and_their_words_with_the_split_of_a_step() {
    let results = run("a", [vec![step("vertical", 1.0), step("horizontal", 4.0)]]);
    let timelines = figures(&results, "timeline");
    assert_eq!(timelines.len(), 2);
    for lines in timelines.iter().map(|svg| texts(svg)) {
        assert!(
            ["4 s", "communication", "waiting"]
                .iter()
                .all(|text| lines.contains(text)),
            "{lines:?}"
        );
        assert!(!lines.contains(&"sync") && !lines.contains(&"transfer"));
    }
    let split = &figures(&results, "where-a-steps")[0];
    assert!(split.contains("pipeline parallel (horizontal)") && split.contains("url(#hatch-1)"));
}

#[test]
fn every_number_that_was_swept_is_an_axis() {
    let cases = itertools::iproduct!(["ring", "tree"], [1, 2, 4], [32, 64]);
    let cases =
        cases.map(|(algo, ranks, batch)| case(algo).with("ranks", ranks).with("batch", batch));
    let results = run("a", [cases.map(|case| timed(&case, 1.0)).collect()]);
    for (kind, curve) in [
        ("against-ranks", "tree batch=64"),
        ("against-batch", "tree ranks=4"),
    ] {
        assert!(
            texts(&figures(&results, kind)[0]).contains(&curve),
            "{kind}"
        );
    }
}
