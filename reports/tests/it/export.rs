//! The formats that other tools read.

use dmlbench_reports::{Case, Error, ExportOptions, Format, Results};
use serde_json::{Value, json};

use crate::support::{AWKWARD, against, assert_close, case, everything, run, timed, times};

fn export(results: &Results, format: Format, metric: Option<&str>) -> Result<String, Error> {
    let mut options = ExportOptions::default();
    options.metric = metric.map(str::to_owned);
    dmlbench_reports::export(results, format, &options)
}

fn parsed(format: Format, metric: Option<&str>) -> Value {
    serde_json::from_str(&export(&everything(), format, metric).unwrap()).unwrap()
}

#[test]
fn json_has_the_promised_fields() {
    let rows = parsed(Format::Json, None);
    let find = |metric: &str| {
        let mut rows = rows.as_array().unwrap().iter();
        rows.rfind(|row| row["metric"] == metric).expect(metric)
    };
    let expected = json!({
        "case": {"algo": AWKWARD, "ranks": 2}, "metric": "time", "unit": "s", "estimate": 1.0,
        "lower": null, "upper": null, "launches": 1, "evidence": "measured",
        "oversubscribed": false, "status": "failed",
    });
    assert_eq!(find("time"), &expected);
    assert_eq!(find("speedup")["baseline"]["algo"], "mpi");
    assert_eq!(find("bytes_sent")["estimate"], 16.0);
    assert_eq!(find("failed_launches")["message"], AWKWARD);
    assert_eq!(find("predicted_time")["evidence"], "simulated");
}

#[test]
fn csv_keeps_formulas_and_line_breaks_as_text() {
    let text = export(&everything(), Format::Csv, Some("time")).unwrap();
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    assert_eq!(&reader.headers().unwrap()[0], "algo");
    let algos: Vec<String> = reader
        .records()
        .map(|line| line.unwrap()[0].to_owned())
        .collect();
    let inert = format!("'{AWKWARD}");
    assert_eq!(algos, ["mpi", "ring", &inert, &inert]);
}

#[test]
fn bencher_gets_nanoseconds_and_names_within_its_limit() {
    let benchmarks = parsed(Format::Bmf, None);
    let latency = &benchmarks["algo=mpi bytes=4096 ranks=2"]["latency"];
    assert_close(latency["value"].as_f64().unwrap(), 24_f64.sqrt() * 1e9);
    assert!(latency["lower_value"].as_f64() < latency["value"].as_f64());

    let long = export(
        &times("a", &case(&"é".repeat(900)), &[1.0]),
        Format::Bmf,
        None,
    )
    .unwrap();
    let long: serde_json::Map<String, Value> = serde_json::from_str(&long).unwrap();
    assert!((1000..=1024).contains(&long.keys().next().unwrap().len()));
}

#[test]
fn the_github_action_gets_one_metric_to_a_file() {
    let times = parsed(Format::Gha, None);
    assert_eq!(times.as_array().unwrap().len(), 3);
    assert_eq!(
        (&times[2]["unit"], &times[2]["value"]),
        (&json!("us"), &json!(1e6))
    );
    let speedups = parsed(Format::Gha, Some("speedup"));
    assert_eq!(speedups.as_array().unwrap().len(), 1);
    let error = export(&everything(), Format::Gha, Some("tiem")).unwrap_err();
    assert!(error.to_string().contains("there are: time"), "{error}");
}

#[test]
fn markdown_keeps_markup_as_text() {
    let text = export(&everything(), Format::Markdown, None).unwrap();
    assert!(text.contains(r"\|d\|\\n\</title\>\<script\>"), "{text}");
    assert!(!text.contains("<script>"));
}

#[test]
fn the_methods_keep_values_with_commas_apart() {
    let linked = |link| timed(&case("ring").with("link", link), 1.0);
    let results = run("a", [vec![linked("1Gbit,50us"), linked("10Gbit,5us")]]);
    let text = export(&results, Format::Methods, None).unwrap();
    assert!(text.contains("link (1Gbit,50us; 10Gbit,5us)"), "{text}");
}

#[test]
fn the_trace_is_in_microseconds() {
    let events = parsed(Format::Trace, None);
    let bar = events.as_array().unwrap().last().unwrap();
    assert_eq!(
        (&bar["ph"], &bar["name"]),
        (&json!("X"), &json!("forward 0"))
    );
    assert_eq!((&bar["ts"], &bar["dur"]), (&json!(250e3), &json!(250e3)));
    assert!(export(&times("a", &case("ring"), &[1.0]), Format::Trace, None).is_err());
}

#[test]
fn a_baseline_is_named_by_its_default_but_a_tracked_series_keeps_its_name() {
    let (mut base, split) = (case("ring"), case("ring").with("tensor-parallel", 2));
    base.set_defaults(&Case::new().with("tensor-parallel", 1));
    let records = [&base, &split].map(|case| timed(case, 1.0));
    let results = against(run("a", [records.to_vec()]), &split, &base);
    let text = |format| export(&results, format, None).unwrap();
    assert!(text(Format::Markdown).contains("speedup over tensor-parallel=1"));
    assert!(text(Format::Methods).contains("Speedups are over tensor-parallel=1."));
    assert!(text(Format::Bmf).contains("over default)"));
}
