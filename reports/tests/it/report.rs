//! The HTML report: what it claims, which figures it draws, and that text stays text.

use dmlbench_reports::{
    Case, Contrast, ContrastKind, Evidence, Metric, Page, Record, Report, Results, Span, Status,
    Summary, names,
};

use crate::support::{AWKWARD, against, case, everything, run, timed, times};

fn page(files: &[&Results]) -> Page {
    let mut report = Report::new(AWKWARD);
    files
        .iter()
        .for_each(|results| report.add(AWKWARD, results));
    report.finish()
}

/// The words of the opening section, without its markup.
fn answer(results: &Results) -> String {
    let html = page(&[results]).html;
    let section = html.split("<section").nth(1).unwrap();
    let texts = section.split('<').filter_map(|part| part.split_once('>'));
    texts.map(|(_, text)| text).collect()
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no `{wanted}` in: {text}");
}

/// Four launches of each case. Neighbouring cases wobble in opposite directions.
fn wobbling(cases: &[(Case, f64)]) -> Results {
    let block = |block: usize| {
        let record = |(index, (case, seconds)): (usize, &(Case, f64))| {
            timed(case, seconds * [1.02, 1.0 / 1.02][(block + index) % 2])
        };
        cases.iter().enumerate().map(record).collect()
    };
    run("a", (0..4).map(block))
}

#[test]
fn it_opens_with_the_winner_and_how_sure_that_is() {
    let (ring, tree, mpi) = (case("ring"), case("tree"), case("mpi"));
    let contest = |tree_seconds| {
        let results = wobbling(&[
            (ring.clone(), 1.0),
            (tree.clone(), tree_seconds),
            (mpi.clone(), 2.0),
        ]);
        answer(&against(against(results, &ring, &mpi), &tree, &mpi))
    };
    assert_says(
        &contest(1.5),
        "ring is fastest: 2.00× over mpiclear winner measured 4 launches",
    );
    assert_says(
        &contest(1.01),
        "ring may be fastest: 2.00× over mpitoo close to call",
    );
    assert_says(&contest(1.01), "cannot tell it from tree.");
}

#[test]
fn options_that_differ_in_several_keys_are_named_without_defaults_or_nested_commas() {
    let option = |strategy: &str, keys: &[(&str, i32)]| {
        let case = Case::new().with("strategy", strategy);
        let mut case = (keys.iter()).fold(case, |case, (key, value)| case.with(*key, *value));
        case.set_defaults(&Case::from_iter([("zero", 0), ("tensor-parallel", 1)]));
        case
    };
    let contest = |options: &[Case]| {
        let times = options.iter().cloned().zip([1.0, 1.001, 1.002, 1.003]);
        let mut results = wobbling(&times.collect::<Vec<_>>());
        // Noise in the first option alone leaves it too close to all others.
        results.launches[0].records[0] = timed(&options[0], 0.5);
        let ask = |results, case| against(results, case, &options[1]);
        options.iter().fold(results, ask)
    };
    let mut options = [
        option("vertical", &[("zero", 1), ("tensor-parallel", 2)]),
        option("vertical", &[]),
        option("vertical", &[("zero", 3)]),
        option("horizontal", &[]),
    ];
    let results = contest(&options);
    let text = answer(&results);
    assert_says(&text, "vertical zero=1 tensor-parallel=2 may be fastest");
    assert_says(
        &text,
        "tell it from vertical, vertical zero=3 and horizontal.",
    );
    assert_says(&text, "data parallel (vertical) zero=3");
    let warned = Summary::of(&results).warnings().remove(0).cases;
    assert_says(&warned[0], "strategy=vertical zero=1 tensor-parallel=2: ");
    assert!(!text.contains("zero=0") && !text.contains("tensor-parallel=1"));

    options[3].set("link", "1Gbit,50us");
    assert_says(
        &answer(&contest(&options)),
        "from vertical; vertical zero=3; and horizontal link=1Gbit,50us.",
    );
    // An option that has nothing but defaults is named by them.
    let zeros = [option("vertical", &[]), option("vertical", &[("zero", 1)])];
    assert_says(&answer(&contest(&zeros)), "zero=0 may be fastest");
}

/// The ids of the page's parts, in order.
fn parts(page: &Page) -> Vec<&str> {
    let parts = page.html.split("<section id=\"").skip(1);
    parts.filter_map(|part| part.split('"').next()).collect()
}

fn nights(nights: &[&Results]) -> Page {
    let mut report = Report::new("");
    for (number, results) in (1..).zip(nights) {
        report.add(format!("night{number}.h5"), results);
    }
    report.finish()
}

#[test]
fn the_gravest_news_comes_first_on_the_page_and_in_the_terminal() {
    let night = |slowdown: f64| wobbling(&[(case("ring"), slowdown), (case("mpi"), 9.0)]);
    let (sound, slow) = (night(1.0), night(3.0));
    assert_eq!(
        parts(&nights(&[&sound, &sound]))[..2],
        ["answer", "changes"]
    );

    // The last two files agree, and there are too few for a history.
    let page = nights(&[&sound, &slow, &slow]);
    assert_eq!(parts(&page)[..2], ["changes", "answer"]);
    let first = &page.conclusion.statements[0];
    assert_says(&first.headline, "Failed: 1 regressed");
    assert_says(&first.details[0], "algo=ring: from 1 s to 3.00 s, +200.0%");
    assert_says(
        &first.details[1],
        "Since night2.h5; the last file without it is night1.h5",
    );
    assert!(
        first
            .details
            .iter()
            .all(|detail| page.html.contains(detail))
    );

    let mut broken = slow.clone();
    broken.launches[0].records[1].status = Status::Failed;
    let page = nights(&[&sound, &broken]);
    assert_eq!(parts(&page)[..3], ["trouble", "changes", "answer"]);
    let (header, _) = page.html.split_once("<main>").unwrap();
    assert_says(header, "1 of 2 cases ended with an error");
    assert_says(header, "1 regressed");
    assert_says(&page.html, r#"<tr class="grave"><td>mpi"#);
}

#[test]
fn an_option_that_the_newest_file_lacks_is_marked_as_old() {
    let both = wobbling(&[(case("ring"), 1.0), (case("mpi"), 2.0)]);
    let html = nights(&[&both, &wobbling(&[(case("mpi"), 2.0)])]).html;
    assert_says(&html, "<b>ring (old)</b> is fastest");
    assert_says(&html, "marked as old is from night1.h5");
}

#[test]
fn a_lead_that_reads_as_none_is_a_tie() {
    for evidence in [Evidence::Simulated, Evidence::Measured] {
        let records = [("ring", 1.0), ("mpi", 1.001)].map(|(algo, seconds)| {
            Record::new(case(algo), evidence).with(Metric::time(vec![vec![seconds]]))
        });
        let launches = if evidence == Evidence::Measured { 3 } else { 1 };
        let text = answer(&run("a", vec![records.to_vec(); launches]));
        assert_says(&text, "ring ties with mpi, at 1.00×a tie");
    }
}

#[test]
fn a_log_of_nccl_tests_gives_each_operation_s_peak_and_no_contest() {
    let record = |(operation, placement, (bytes, rate))| {
        let case = Case::new()
            .with("collective", operation)
            .with("placement", placement);
        let rate = rate + if placement == "in-place" { 1e9 } else { 0.0 };
        timed(&case.with("bytes", bytes), f64::from(bytes) / rate)
            .with(Metric::scalar("busbw", "B/s", rate))
    };
    let sizes = [(1 << 10, 1e9), (1 << 20, 230e9), (1 << 30, 200e9)];
    let rows = itertools::iproduct!(
        ["allreduce", "allgather"],
        ["in-place", "out-of-place"],
        sizes
    );
    let text = answer(&run("a", [rows.map(record).collect()]));
    let peak = "bus bandwidth peaks at 231 GB/s, at 1 MiB, in-place";
    assert_eq!(text.matches(peak).count(), 2, "{text}");
    assert!(!text.contains("fastest"), "{text}");
}

#[test]
fn a_card_says_what_auto_chose_and_where_that_holds() {
    let cases = itertools::iproduct!([("auto", 1.0), ("ring", 2.0)], [8, 64, 512]);
    let cases = cases.map(|((algo, time), bytes)| (case(algo).with("bytes", bytes), time));
    let mut results = wobbling(&cases.collect::<Vec<_>>());
    for record in results.launches.iter_mut().flat_map(|one| &mut one.records) {
        let is_small = record.case.number("bytes") < Some(512.0);
        let chosen = if is_small { "shm" } else { "ring" };
        record.notes.insert("algorithm".into(), chosen.into());
    }
    assert_says(
        &answer(&results),
        "auto chose shm from 8 B and ring from 512 B. shm is shared memory: this holds inside a node",
    );
}

#[test]
fn a_card_says_why_its_winner_wins_and_explains_each_term_once() {
    let step = |strategy: &str, parts: [f64; 3]| {
        let whole = timed(&Case::new().with("strategy", strategy), parts.iter().sum());
        let parts = names::TIME_SPLIT.into_iter().zip(parts);
        parts.fold(whole, |record, (name, part)| {
            record.with(Metric::scalar(name, "s", part))
        })
    };
    let launch = vec![
        step("vertical", [4.0, 9.0, 0.0]),
        step("horizontal", [4.0, 1.0, 3.0]),
    ];
    let results = run("a", [launch.clone(), launch]);
    let text = answer(&results);
    assert_says(
        &text,
        "It wins by less communication (1 s a step against 9 s), despite more waiting (3 s a step",
    );
    assert_says(&text, "horizontal: pipeline parallel.");
    assert_eq!(page(&[&results]).html.matches("<dfn>horizontal").count(), 1);
}

#[test]
fn a_row_with_a_warning_is_marked() {
    let html = page(&[&times("a", &case("ring"), &[1.0, 1.5])]).html;
    assert_says(&html, r#"<tr class="doubtful">"#);
    assert_says(&html, "<td>wide</td>");
}

#[test]
fn a_sweep_names_only_the_crossovers_that_are_clear() {
    let sweep = |tree: [f64; 3]| {
        let sizes = [8, 1024, 65536].into_iter().zip(tree);
        let cases = sizes.flat_map(|(bytes, seconds)| {
            [("ring", 1.0), ("tree", seconds)]
                .map(|(algo, time)| (case(algo).with("bytes", bytes), time))
        });
        answer(&wobbling(&cases.collect::<Vec<_>>()))
    };
    assert_says(
        &sweep([0.5, 0.99, 16.0]),
        "ring overtakes tree between 8 B and 64 KiB",
    );
    assert_says(
        &sweep([0.5, 0.99, 16.0]),
        "ring is fastest: 1.99× over tree",
    );
    assert_says(&sweep([0.5, 0.99, 16.0]), "clearly beaten at 8 B");
    assert!(!sweep([0.99, 2.0, 2.0]).contains("overtakes"));
}

fn trained(staleness: i64, step: f64, steps: f64) -> Record {
    let loss = Metric::new(names::LOSS, "1", vec![vec![2.0, 1.0, 0.5]]);
    let mut record = timed(&case("ring").with("staleness", staleness), step)
        .with(loss.curve(
            vec![0.0, steps / 2.0, steps],
            vec![0.0, step * steps / 2.0, step * steps],
        ))
        .with(Metric::scalar(names::TIME_TO_TARGET, "s", step * steps))
        .with(Metric::scalar(names::STEPS_TO_TARGET, "1", steps))
        .with(Metric::scalar(names::TIME_SPLIT[0], "s", step))
        .with(Metric::new("staleness", "1", vec![vec![0.0, staleness as f64]]).distribution());
    record.timeline.push(Span {
        rank: 0,
        activity: AWKWARD.into(),
        label: AWKWARD.into(),
        start: 0.0,
        end: step,
    });
    record
}

/// Staleness 4 has the quickest steps, and staleness 8 diverges once.
fn stale_training() -> Results {
    let block = |block| {
        let status = if block == 0 {
            Status::Diverged
        } else {
            Status::Ok
        };
        vec![
            trained(0, 1.0, 100.0),
            trained(4, 0.5, 400.0),
            trained(8, 0.1, 10.0).ended(status, ""),
        ]
    };
    let results = run("a", (0..3).map(block));
    let with = |staleness| case("ring").with("staleness", staleness);
    against(against(results, &with(4), &with(0)), &with(8), &with(0))
}

#[test]
fn time_to_target_decides_and_a_diverged_option_cannot_win() {
    let text = answer(&stale_training());
    assert_says(
        &text,
        "staleness=0 is first to the target: 2.00× over staleness=4",
    );
    assert_says(
        &text,
        "staleness=8: diverged in 1 of 3 launches, so it is not ranked",
    );
}

#[test]
fn every_kind_of_figure_is_drawn_with_its_evidence() {
    let (two, four) = (case("tree"), case("tree").with("ranks", 4));
    let mut scaling = wobbling(&[(two.clone(), 1.0), (four.clone(), 0.6)]);
    scaling
        .launches
        .iter_mut()
        .for_each(|launch| launch.records[1].evidence = Evidence::Oversubscribed);
    scaling
        .contrasts
        .push(Contrast::new(ContrastKind::StrongScaling, four, two));
    let sweep = wobbling(&[8, 64].map(|bytes| (case("ps").with("bytes", bytes), 1.0)));
    let page = page(&[&everything(), &sweep, &sweep, &scaling, &stale_training()]);
    for kind in [
        "ranking",
        "latency",
        "bandwidth",
        "speedup-against-ranks",
        "efficiency",
        "loss",
        "where-a-steps",
        "throughput",
        "distribution-of-staleness",
        "timeline",
        "predicted",
        "time-over",
    ] {
        assert!(
            page.figures
                .iter()
                .any(|figure| figure.file_name.contains(kind)),
            "{kind}"
        );
    }
    for figure in &page.figures {
        let labelled = ["measured", "emulated"]
            .iter()
            .any(|evidence| figure.svg.contains(evidence));
        // What is saved is the page's figure, between a title and a remark.
        let inner = figure.svg.split_once(")\">").unwrap().1;
        assert!(
            labelled && page.html.contains(inner.split("</g>").next().unwrap()),
            "{}",
            figure.file_name
        );
    }
    assert_says(&page.html, "measured; hollow: oversubscribed");
}

#[test]
fn names_stay_text_and_nothing_is_fetched() {
    let mut results = Results::merge([everything(), stale_training()]).unwrap();
    results.provenance.insert(AWKWARD.into(), AWKWARD.into());
    results.documents.insert(AWKWARD.into(), AWKWARD.into());
    let html = page(&[&results, &results]).html;
    assert!(!html.contains("<script") && html.contains("&lt;script&gt;"));
    assert_eq!(html.matches("</title>").count(), 1);
    let mut links = html.split("href=\"").skip(1);
    assert!(links.all(|link| link.starts_with('#') || link.starts_with("data:image/svg+xml")));
    assert!(!html.contains("src="));
}

#[test]
fn degenerate_results_still_give_a_page() {
    assert_says(&answer(&Results::default()), "no cases");
    assert_says(&answer(&times("a", &case("ring"), &[2.0])), "time: 2 s");
    let values = [
        0.0,
        -1.0,
        1e-300,
        1e-12,
        1.0,
        1e300,
        f64::MAX,
        f64::NAN,
        f64::INFINITY,
    ];
    for (first, second) in itertools::iproduct!(values, values) {
        let block = |seconds: f64| {
            let sweep = [0, 8, 64].map(|bytes| timed(&case("ps").with("bytes", bytes), seconds));
            sweep
                .into_iter()
                .chain([trained(1, seconds, first), trained(2, second, seconds)])
                .collect()
        };
        let results = run("a", [block(first), block(second)]);
        assert!(
            page(&[&results, &results])
                .figures
                .iter()
                .all(|figure| !figure.svg.contains("NaN"))
        );
    }
}
