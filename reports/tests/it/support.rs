//! Builds results for tests.

use dmlbench_reports::{
    Case, Combine, Contrast, ContrastKind, Evidence, Launch, Metric, Prediction, Record, Results,
    Span, Status,
};
use rand::RngExt;
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

/// Text that must stay text wherever it goes.
pub(crate) const AWKWARD: &str = "=1+1 \"a\" 'b' $(c) |d|\n</title><script>alert(1)</script>";

pub(crate) fn case(algo: &str) -> Case {
    Case::new().with("algo", algo).with("ranks", 2)
}

pub(crate) fn timed(case: &Case, seconds: f64) -> Record {
    Record::new(case.clone(), Evidence::Measured).with(Metric::time(vec![vec![seconds]]))
}

/// One run, with a launch for each list of records.
pub(crate) fn run(name: &str, blocks: impl IntoIterator<Item = Vec<Record>>) -> Results {
    let mut results = Results::default();
    for (block, records) in (0..).zip(blocks) {
        let mut launch = Launch::new(format!("{name}-{block}"), name, block);
        launch.records = records;
        results.launches.push(launch);
    }
    results
}

/// One run of one case, with a launch for each time.
pub(crate) fn times(name: &str, case: &Case, seconds: &[f64]) -> Results {
    run(name, seconds.iter().map(|&time| vec![timed(case, time)]))
}

/// Asks for the speedup of one case over another.
pub(crate) fn against(mut results: Results, case: &Case, baseline: &Case) -> Results {
    let contrast = Contrast::new(ContrastKind::Speedup, case.clone(), baseline.clone());
    results.contrasts.push(contrast);
    results
}

/// A factor whose logarithm is normal around zero.
pub(crate) fn lognormal(random: &mut Pcg64, spread: f64) -> f64 {
    (spread * random.sample::<f64, _>(StandardNormal)).exp()
}

#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64) {
    let close = (actual - expected).abs() <= 1e-5 * expected.abs();
    assert!(close, "{actual} is not {expected}");
}

/// Results that use every part of the format. `tests/data/version-1.h5` holds exactly these.
pub(crate) fn everything() -> Results {
    let ring = case("ring")
        .with("bytes", 4096)
        .with("lr", 0.5)
        .with("overlap", true);
    let (mpi, odd) = (case("mpi").with("bytes", 4096), case(AWKWARD));
    let trained = |seconds: f64| {
        let loss = Metric::new("loss", "1", vec![vec![], vec![2.0, 1.0, 0.5]]);
        let mut record = Record::new(ring.clone(), Evidence::Emulated)
            .with(Metric::time(vec![vec![seconds, 3.0, 1.0], vec![1.0, 1.0]]))
            .with(loss.curve(vec![0.0, 5.0, 10.0], vec![0.0, 0.25, 0.5]))
            .with(Metric::new("staleness", "1", vec![vec![0.0, 1.0], vec![2.0]]).distribution())
            .with(
                Metric::new("bytes_sent", "B", vec![vec![8.0], vec![8.0]]).over_ranks(Combine::Sum),
            );
        record.oversubscribed = true;
        record.notes.insert("path".into(), "staged".into());
        record.timeline.push(Span {
            rank: 1,
            activity: "forward".into(),
            label: "0".into(),
            start: 0.25,
            end: 0.5,
        });
        record
    };
    let blocks = [
        vec![trained(2.0), timed(&mpi, 4.0), timed(&odd, 1.0)],
        vec![
            timed(&mpi, 6.0),
            trained(2.5),
            timed(&odd, 1.0).ended(Status::Failed, AWKWARD),
        ],
    ];
    let mut results = against(run("µ-run", blocks), &ring, &mpi);
    results.provenance.insert("cpu".into(), "Test CPU".into());
    results.launches[1]
        .provenance
        .insert("host".into(), "n2".into());
    results.suite = "launches = 2\n".into();
    results
        .documents
        .insert("claims/a.toml".into(), "id = \"a\"\n".into());
    results
        .predictions
        .push(Prediction::new(mpi.clone(), "time", 5.0));
    results.cases = vec![mpi, ring, case("unrun")];
    results
}
