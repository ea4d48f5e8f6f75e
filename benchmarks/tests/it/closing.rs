//! How commands end: the answer, the file, and a next command that works when pasted.

use dmlbench_reports::{Overwrite, Summary};

use crate::sandbox::{Ran, Sandbox};

const SIMULATED: &str = "dmlbench collective --transport simulated --link 1Gbit,50us --ranks 8 \
                         --algo ring,tree --baseline algo=tree --launches 2";
/// Prints 1 and 1.5 in turn, starting with the one that its argument chooses.
const SEESAW: &str = r#"count=$(cat "$1.count" 2>/dev/null || echo "$1")
echo $((count + 1)) >"$1.count"
echo "took 1.$((count % 2 * 5))""#;

/// Pastes the last line of some output into a shell.
#[track_caller]
pub(crate) fn paste(sandbox: &Sandbox, output: &str) -> Ran {
    let (before, line) = output.trim_end().rsplit_once('\n').unwrap();
    assert!(
        before.ends_with(':') && before.contains("Next, "),
        "{output}"
    );
    Ran::of(sandbox.command("sh -c").arg(line))
}

#[track_caller]
fn assert_says(text: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(text.contains(wanted), "no `{wanted}` in:\n{text}");
    }
}

#[test]
fn a_run_ends_with_its_winner_and_show_prints_it_all_again() {
    let sandbox = Sandbox::new();
    let file = r#"-it's $(here).h5"#;
    let mut run = sandbox.command(&format!("{SIMULATED} --bytes 1M,16M --quiet"));
    let text = Ran::of(run.arg(format!("--out={file}"))).ok();
    assert_says(
        &text,
        &[
            "For allreduce, ring is fastest: ",
            "× over tree (clear winner; simulated, 2 launches).",
            &format!("Results are in {file}."),
        ],
    );
    assert_eq!(
        Ran::of(sandbox.command("dmlbench show --").arg(file)).ok(),
        text
    );

    let report = paste(&sandbox, &text).ok();
    let answer = text.lines().find(|line| line.contains("is fastest"));
    assert_eq!(report.lines().next(), answer);
    assert!(sandbox.path("-it's $(here).html").is_file());
    assert!(paste(&sandbox, &report).ok().starts_with("workload,"));
}

#[test]
fn without_a_file_the_next_command_keeps_one_and_a_machine_format_stays_clean() {
    let sandbox = Sandbox::new();
    sandbox.write("collective.h5", "precious");
    let ran = sandbox.run(&format!("{SIMULATED} --bytes 1M --format osu"));
    assert!(!ran.stdout.contains("Next") && !ran.stdout.contains("fastest"));
    assert_says(&ran.stderr, &["is fastest", "Nothing was saved."]);
    paste(&sandbox, &ran.stderr).ok();
    assert_eq!(sandbox.results("collective-2.h5").launches.len(), 2);
}

#[test]
fn where_more_launches_would_decide_the_next_command_runs_them() {
    let sandbox = Sandbox::new();
    sandbox.write("s.sh", SEESAW);
    let line = "dmlbench time 'sh s.sh 0' 'sh s.sh 1' --pattern 'took (\\S+)' --launches=1";
    let first = sandbox.run(line).ok();
    assert_says(&first, &["may be fastest", "no interval"]);
    let second = paste(&sandbox, &first).ok();
    assert_eq!(sandbox.results("time.h5").launches.len(), 5);
    assert_says(
        &second,
        &["too close to call", "rerun time.h5 --allow-commands"],
    );

    // Whoever only reads the file is not handed a line that runs its commands.
    let shown = sandbox.run("dmlbench show time.h5").ok();
    assert_says(&shown, &["if you trust the file"]);
    assert!(!shown.lines().last().unwrap().contains("allow"), "{shown}");

    paste(&sandbox, &second).ok();
    assert!(sandbox.results("time-2.h5").launches.len() >= 10);
}

/// Runs one simulated case, and returns its time, which is the same in every launch.
fn steady(sandbox: &Sandbox, launches: usize, file: &str) -> f64 {
    let case = "collective --transport simulated --link 1Gbit --algo ring --bytes 1M";
    sandbox
        .run(&format!(
            "dmlbench {case} --launches {launches} --out {file}"
        ))
        .ok();
    let summary = Summary::of(&sandbox.results(file));
    let time = summary.rows().find(|row| row.metric == "time");
    time.unwrap().estimate.value
}

/// As `steady`, with three launches that noise has spread by 10%.
fn noisy(sandbox: &Sandbox, file: &str) -> f64 {
    let time = steady(sandbox, 3, file);
    let mut results = sandbox.results(file);
    for (launch, factor) in results.launches.iter_mut().zip([0.9, 1.0, 1.1]) {
        let metrics = launch.records[0].metrics.iter_mut();
        let samples = metrics
            .filter(|one| one.name == "time")
            .flat_map(|one| &mut one.samples);
        samples.flatten().for_each(|sample| *sample *= factor);
    }
    results.write(sandbox.path(file), Overwrite::Yes).unwrap();
    time
}

#[test]
fn an_undecided_comparison_reruns_the_new_side_if_the_base_has_launches_enough() {
    let sandbox = Sandbox::new();
    noisy(&sandbox, "new.h5");
    steady(&sandbox, 3, "short.h5");
    steady(&sandbox, 30, "base.h5");
    let compare = |base| {
        let line = format!("dmlbench compare {base} new.h5 --threshold 12%");
        sandbox.run(&line).fails(3, "").stdout
    };
    let text = compare("short.h5");
    assert_says(&text, &["launches of each side", "report short.h5 new.h5"]);
    let text = compare("base.h5");
    assert_says(
        &text,
        &[
            "rerun new.h5 --launches ",
            "compare base.h5 new-2.h5 --threshold",
        ],
    );
    assert_says(
        &paste(&sandbox, &text).ok(),
        &["Results are in base.h5 and new-2.h5."],
    );
    assert!(sandbox.results("new-2.h5").launches.len() > 3);
}

#[test]
fn an_undecided_check_reruns_the_file_and_holds_the_new_one_against_the_same_terms() {
    let sandbox = Sandbox::new();
    let limit = 1.1 * noisy(&sandbox, "r.h5");
    let line = format!("dmlbench check r.h5 --require 'time <= {limit}s'");
    let text = sandbox.run(&line).fails(3, "").stdout;
    assert_says(
        &text,
        &["rerun r.h5 --launches ", "check r-2.h5 --require 'time <= "],
    );
    assert_says(&paste(&sandbox, &text).ok(), &["report r-2.h5 --require"]);
    assert!(sandbox.results("r-2.h5").launches.len() > 3);
}

#[test]
fn a_failure_comes_before_the_winner_and_the_next_command_tries_it_again() {
    let sandbox = Sandbox::new();
    let line = "dmlbench time 'echo took 1' 'echo took 2' 'cat late' --pattern 'took (\\S+)' \
                --launches 2 --out r.h5";
    let text = sandbox.run(line).fails(1, "").stdout;
    let place = |words| {
        text.find(words)
            .unwrap_or_else(|| panic!("{words}: {text}"))
    };
    assert!(place("Failed: 1 of 3 cases") < place("echo took 1 is fastest"));
    sandbox.write("late", "took 3");
    assert!(!paste(&sandbox, &text).ok().contains("Failed"));
}

#[test]
fn an_undecided_gate_goes_on_and_its_report_opens_with_the_regression() {
    let sandbox = Sandbox::new();
    let line = "dmlbench gate --base 'echo took 1' --new 'echo took 3' --pattern 'took (\\S+)' \
                --max-launches 2 --force";
    let text = sandbox
        .run(&format!("{line} --out g.h5"))
        .fails(3, "")
        .stdout;
    let text = paste(&sandbox, &text).fails(1, "").stdout;
    assert_says(&text, &["Failed: 1 regressed", "from 1 s to 3 s, +200.0%"]);
    assert_eq!(sandbox.run("dmlbench show g.h5").ok(), text);
    let report = paste(&sandbox, &text);
    assert_eq!(report.stderr, "");
    assert!(report.ok().starts_with("Failed: 1 regressed"));
}

#[test]
fn surveys_checks_histories_imports_and_tunings_end_with_a_command_that_works() {
    let sandbox = Sandbox::new();
    let log = "# OSU MPI Bandwidth Test v7.3\n# Size Bandwidth (MB/s)\n8 20.00\n4096 900.00\n";
    sandbox.write("osu.log", log);
    let survey = "fabric --transport simulated --ranks 16 --fault 5=50% --launches 2";
    for (line, code, answer) in [
        (
            &*format!("{survey} --out f.h5"),
            1,
            "of the healthy bandwidth",
        ),
        (
            "check f.h5 --require 'suspects = 0'",
            1,
            "suspects is 1, and the limit 0",
        ),
        (
            "import osu.log --out o.h5",
            0,
            "peaks at 900 MB/s, at 4 KiB",
        ),
        ("merge o.h5 f.h5 --out m.h5", 0, "Suspects among 16 nodes"),
        ("collect f.h5", 0, "1 slow node"),
        ("resume f.h5", 0, "1 slow node"),
        ("rerun f.h5 --out f2.h5", 0, "1 slow node"),
        ("history f.h5 f2.h5", 3, "Undecided"),
        (
            "tune --bytes 64 --transport threads --algo ring --launches 2 -n 2",
            0,
            "the built-in choice",
        ),
    ] {
        let text = sandbox
            .run(&format!("dmlbench {line}"))
            .fails(code, "")
            .stdout;
        assert_says(&text, &[answer]);
        paste(&sandbox, &text).ok();
    }
}

#[test]
fn an_option_at_its_default_has_a_name_and_a_lone_case_says_how_it_ended() {
    let sandbox = Sandbox::new();
    let train = "dmlbench train --transport threads --model mlp:8-8-2 --steps 9 --launches 1";
    let text = sandbox.run(&format!("{train} --zero 0,1")).ok();
    assert_says(&text, &["may be fastest", "zero=0", "zero=1"]);
    let text = sandbox.run(train).ok();
    assert_says(&text, &["A step takes ", "% compute", "--launches 5"]);
    let text = sandbox.run(&format!("{train} --lr 1e30")).ok();
    assert_says(&text, &["\nDiverged in 1 of 1 launch: ", "a lower --lr"]);
}

#[test]
fn only_takes_a_list_and_keeps_the_commas_of_a_value() {
    let sandbox = Sandbox::new();
    let sweep = "--link 1Gbit --link 10Gbit,5us --algo ps --bytes 1M --out r.h5";
    sandbox.run(&format!("{SIMULATED} {sweep}")).ok();
    for (only, rows) in [
        ("algo=ring,ps", 6),
        ("link=1Gbit,50us", 3),
        ("link=1Gbit,10Gbit,5us", 6),
    ] {
        let line = format!("dmlbench export r.h5 --format csv --metric time --only {only}");
        assert_eq!(sandbox.run(&line).ok().lines().count(), 1 + rows, "{only}");
    }
}

#[test]
fn a_wide_table_fits_a_hundred_columns_or_the_width_asked_for() {
    let sandbox = Sandbox::new();
    let sweep = "--algo halving-doubling --link 10Gbit,5us --ranks 64 --bytes 64,16M";
    let line = format!("{SIMULATED} {sweep} --datatype float,double --out r.h5");
    let text = sandbox.run_narrow(&line).ok();
    let (tables, _) = text.split_once("\n\nOf ").unwrap();
    assert!(
        tables.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
    let narrow = Ran::of(sandbox.command("dmlbench show r.h5").env("COLUMNS", "60")).ok();
    let mut lines = narrow.lines().rev().skip(1);
    assert!(lines.all(|line| line.chars().count() <= 60), "{narrow}");
    assert_says(&narrow, &["Left out to fit: ", "halving-doubling"]);
}

#[test]
fn another_tool_s_words_get_a_line_that_works() {
    let sandbox = Sandbox::new();
    let dry = "--transport threads --dry-run";
    for (line, wanted) in [
        (&*format!("train --world-size 4 {dry}"), "--ranks 4"),
        (&format!("train --batch_size=64 {dry}"), "--batch 64"),
        (
            &format!("train --pp 2 {dry}"),
            "--strategy pipeline --stages 2",
        ),
        (&format!("study lasso --nproc 3 {dry}"), "--ranks 3"),
        (
            &format!("allreduce --bytes 8 {dry}"),
            "collective allreduce --bytes 8",
        ),
        (
            &format!("all_gather_perf -b 8 -e 8 {dry}"),
            "collective all_gather_perf",
        ),
        (&format!("lasso {dry}"), "study lasso"),
    ] {
        let hint = sandbox.run(&format!("dmlbench {line}")).fails(2, wanted);
        let last = hint.stderr.lines().last().unwrap();
        Ran::of(sandbox.command("sh -c").arg(last)).ok();
    }
    sandbox.run(&format!("{SIMULATED} --out r.h5")).ok();
    sandbox.write(
        "s.toml",
        "[[experiment]]\nworkload = 'train'\nworld_size = 2",
    );
    for (line, wanted) in [
        ("train --strategy ddp", "`--strategy data`"),
        ("train --strategy FSDP", "--zero 3"),
        ("train --gpus 8", "train --device cuda --ranks 8"),
        ("train --backend nccl", "--device cuda --algo nccl"),
        ("collective --backend gloo", "--transport mpi"),
        ("train --device gpu", "--device cuda"),
        ("run --world-size 4", "`ranks` (4)"),
        ("run s.toml", "here that is `ranks`"),
        ("plan --cluster h100 --nodes 2", "tip: --model: "),
        ("run r.h5", "rerun r.h5"),
        ("r.h5", "show r.h5"),
        ("report s.toml", "run s.toml --out s.h5"),
        ("train --stpes 3", "'--steps'"),
    ] {
        sandbox.run(&format!("dmlbench {line}")).fails(2, wanted);
    }
    let unlike = sandbox.run("dmlbench resume r.h5 --unless").fails(2, "");
    assert!(!unlike.stderr.contains("--launcher"), "{unlike:?}");
}
