//! Reading suites, and the cases that they come to.

use crate::sandbox::Sandbox;

const PROBE: &str = "[[experiment]]\nworkload = \"probe\"\ntransport = \"threads\"\n";

fn cases(suite: impl AsRef<[u8]>) -> Vec<String> {
    let sandbox = Sandbox::new();
    sandbox.write("suite.toml", suite);
    let listing = sandbox.run("dmlbench run suite.toml --dry-run").ok();
    let cases = listing
        .lines()
        .filter_map(|line| line.strip_prefix("  workload=probe "));
    cases
        .map(|case| case.replace(" device=cpu transport=threads", ""))
        .collect()
}

#[test]
fn a_matrix_is_crossed_with_its_variants_less_its_exclusions() {
    let suite = format!(
        "{PROBE}iters = {{ from = 2, to = 9, factor = 2 }}
        variants = [{{ ranks = 1 }}, {{ ranks = 3, pause = [\"1ms\", 0] }}]
        exclude = [{{ iters = [4, 8], ranks = 3 }}]"
    );
    let expected = [
        "iters=2 ranks=1",
        "iters=4 ranks=1",
        "iters=8 ranks=1",
        "pause=0.001 iters=2 ranks=3",
        "iters=2 ranks=3",
    ];
    assert_eq!(cases(suite), expected);
}

#[test]
fn a_baseline_outside_the_matrix_is_added() {
    let suite = format!("{PROBE}iters = 7\nbaseline = {{ iters = 3 }}");
    assert_eq!(cases(suite), ["iters=7 ranks=2", "iters=3 ranks=2"]);
}

#[test]
fn a_suite_reads_the_same_however_it_was_saved() {
    let clean = format!("{PROBE}faulty-rank = 1\npause = \"2ms\"\n");
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let typed = "[Defaults]\nTransport = 'Threads'\n[Experiment]\nWorkload = 'Probe'\nFaulty_Rank = '1'\npause = 2e-3";
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16,
        typed.into(),
    ] {
        assert_eq!(cases(variant), cases(&clean));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (tail, message) in [
        (
            "rnaks = 2",
            "suite.toml:4: unknown key `rnaks`; did you mean `ranks`?",
        ),
        (
            "fault = \"pannic\"",
            "suite.toml:4: fault: unknown fault `pannic`; did you mean `panic`?",
        ),
        (
            "ranks = 1.5",
            "suite.toml:4: ranks: `1.5` is not a whole number",
        ),
        ("ranks = 0", "0 is not in 1..="),
        ("ranks = []", "suite.toml:4: `ranks` has no values"),
        (
            "launches = 3",
            "suite.toml:4: `launches` belongs at the top",
        ),
        ("pause = \"soon\"", "`soon` is not a time"),
        ("link = \"fast\"", "invalid value 'fast'"),
        ("ranks = [1, 2", "suite.toml:4: not valid TOML"),
        (
            "iters = { from = 0, to = 8, factor = 2 }",
            "suite.toml:4: a range needs",
        ),
        ("scaling = \"strong\"", "needs several values of `ranks`"),
        ("faulty-rank = 2", "there is no rank 2 among 2"),
        (
            "[defaults]\npuase = 1",
            "suite.toml:5: unknown key `puase`; did you mean `pause`?",
        ),
        (
            "[slurm]\npartiton = 'a'",
            "suite.toml:5: unknown key `partiton`; did you mean `partition`?",
        ),
        ("[slurm]\ntime = '1:2:3:4'", "suite.toml:5: invalid value"),
    ] {
        let sandbox = Sandbox::with_suite(&format!("{PROBE}{tail}"));
        sandbox
            .run("dmlbench run suite.toml --out r.h5")
            .fails(2, message);
        assert!(!sandbox.path("r.h5").exists());
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let wide = "{ from = 1, to = 1000, step = 1 }";
    for (suite, message) in [
        (
            format!("{PROBE}iters = {wide}\nranks = {wide}"),
            "past the limit of 100000",
        ),
        (
            format!("{PROBE}iters = {{ from = 1, to = 9e14, step = 1 }}"),
            "past the limit of 100000",
        ),
        (format!("{PROBE}ranks = 5000"), "past the limit of 1024"),
        (
            format!("launches = 1000000\n{PROBE}"),
            "is not in 1..=10000",
        ),
        (
            format!("{PROBE}ranks = {}", "[".repeat(100_000)),
            "not valid TOML",
        ),
        ("#".repeat(5 << 20), "past the limit of 4 MiB"),
    ] {
        Sandbox::with_suite(&suite)
            .run("dmlbench run suite.toml")
            .fails(2, message);
    }
}

#[cfg(feature = "mpi")]
#[test]
fn every_shipped_suite_is_valid() {
    let sandbox = Sandbox::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/suites")).unwrap() {
        let path = entry.unwrap().path();
        let ran = crate::sandbox::Ran::of(sandbox.command("dmlbench run --dry-run").arg(&path));
        if ran.code != Some(0) && ran.stderr.contains("/usr/share/datasets") {
            eprintln!("skipped {}: its data set is not installed", path.display());
        } else {
            ran.ok();
        }
    }
}

#[test]
fn a_key_is_one_key_under_all_its_names() {
    let suite = |defaults: &str, own: &str| {
        let text =
            format!("[defaults]\n{defaults}\n[[experiment]]\nworkload = 'collective'\n{own}");
        Sandbox::with_suite(&text).run("dmlbench run suite.toml --dry-run")
    };
    let listing = suite("warmup = 7", "warmup_iters = 9").ok();
    assert!(
        listing.contains("=9 ") && !listing.contains("=7 "),
        "{listing}"
    );
    suite("", "warmup = 7\nwarmup_iters = 9").fails(2, "is set twice");
}

#[test]
fn another_encoding_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("suite.toml", b"launches = 2\n# 50 \xb5s\n");
    sandbox
        .run("dmlbench run suite.toml")
        .fails(2, "suite.toml:2: this is not UTF-8");
}
