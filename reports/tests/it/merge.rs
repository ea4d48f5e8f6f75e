//! Joining files.

use dmlbench_reports::{Metric, Results, Summary};

use crate::support::{case, everything, times};

#[test]
fn merging_a_file_with_itself_changes_nothing() {
    assert_eq!(
        Results::merge([everything(), everything()]).unwrap(),
        everything()
    );
}

#[test]
fn launches_add_up_and_keep_their_provenance_and_suites() {
    let ring = case("ring");
    let part = |name: &str| {
        let mut part = times(name, &ring, &[1.0, 2.0]);
        part.provenance.insert("cpu".into(), name.into());
        part.provenance.insert("commit".into(), "abc".into());
        part.suite = format!("name = {name:?}");
        part
    };
    let two = Results::merge([part("a"), part("b")]).unwrap();
    let merged = Results::merge([part("c"), two, part("a")]).unwrap();
    assert_eq!(merged.provenance.keys().collect::<Vec<_>>(), ["commit"]);
    for launch in &merged.launches {
        assert_eq!(merged.fact(launch, "cpu"), Some(launch.run.as_str()));
    }
    assert_eq!((merged.suite.as_str(), merged.documents.len()), ("", 3));
    let summary = Summary::of(&merged);
    assert_eq!(summary.row(&ring, "time").unwrap().launches, 6);
    assert!(
        summary.warnings()[0]
            .text
            .contains("more than one kind of hardware")
    );
}

#[test]
fn conflicting_units_and_documents_are_refused() {
    let mut other = times("b", &case("ring"), &[1.0]);
    other.launches[0].records[0].metrics = vec![Metric::scalar("time", "cycles", 1.0)];
    let error = Results::merge([times("a", &case("ring"), &[1.0]), other]).unwrap_err();
    assert!(error.to_string().contains("cycles"), "{error}");

    let mut other = everything();
    other.documents["claims/a.toml"].push_str("changed = true");
    let error = Results::merge([everything(), other]).unwrap_err();
    assert!(error.to_string().contains("claims/a.toml"), "{error}");
}
