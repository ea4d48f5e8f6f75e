//! Ranks that fail, hang or disagree.

use std::time::Duration;

use dmlbench::reports::Status;
use itertools::Itertools;

use crate::sandbox::{Ran, Sandbox, eventually};

const TRANSPORTS: &[&str] = if cfg!(feature = "mpi") {
    &["threads", "mpi"]
} else {
    &["threads"]
};

fn faulty(transport: &str, fault: &str) -> Sandbox {
    let timeout = if fault == "hang" { "2s" } else { "5min" };
    Sandbox::with_suite(&format!(
        "launches = 2\ntimeout = '{timeout}'\n[[experiment]]\nworkload = 'probe'\ntransport = '{transport}'
        variants = [{{ iters = [2, 3] }}, {{ fault = '{fault}', faulty-rank = 1 }}]"
    ))
}

#[track_caller]
fn assert_prompt_and_single(ran: &Ran) {
    // Far from the timeout, and far from what a busy machine adds.
    assert!(ran.took < Duration::from_mins(1), "{ran:?}");
    assert_eq!(ran.stderr.matches("error:").count(), 1, "{}", ran.stderr);
}

fn assert_sweep_survives(fault: &str, status: Status, message: &str) {
    for transport in TRANSPORTS {
        let sandbox = faulty(transport, fault);
        let ran = sandbox
            .run("dmlbench run suite.toml --out r.h5")
            .fails(1, message);
        assert_prompt_and_single(&ran);
        let launches = sandbox.results("r.h5").launches;
        let records = launches.iter().flat_map(|launch| &launch.records);
        let outcomes =
            records.counts_by(|record| (record.case.get("fault").is_some(), record.status));
        assert_eq!(
            outcomes,
            [((false, Status::Ok), 4), ((true, status), 1)].into()
        );
        eventually("all ranks end", || sandbox.processes() == 0);
    }
}

#[test]
fn a_panic_fails_its_case_only() {
    assert_sweep_survives("panic", Status::Failed, "rank 1: panicked at");
}

#[test]
fn a_killed_rank_fails_its_case_only() {
    assert_sweep_survives("crash", Status::Failed, "ended with");
}

#[test]
fn a_hung_case_times_out() {
    assert_sweep_survives("hang", Status::TimedOut, "not finished after 2s");
}

#[cfg(feature = "mpi")]
mod launchers {
    use super::*;
    use crate::sandbox::mpirun;

    const SUITE: &str = "[[experiment]]\nworkload = 'probe'\niters = 2";

    #[test]
    fn a_panic_under_the_users_launcher_ends_all_ranks() {
        let ran = faulty("mpi", "panic").run(&format!("{} -n 2 dmlbench run suite.toml", mpirun()));
        assert_prompt_and_single(&ran.fails(1, "rank 1: panicked at"));
    }

    #[test]
    fn ranks_that_disagree_are_stopped() {
        let sandbox = Sandbox::with_suite(SUITE);
        sandbox.write("other.toml", SUITE.replace('2', "3"));
        let line = format!(
            "{} -n 1 dmlbench run suite.toml : -n 1 dmlbench run other.toml",
            mpirun()
        );
        assert_prompt_and_single(&sandbox.run(&line).fails(2, "ranks disagree on the case"));
    }

    #[test]
    fn separate_worlds_of_one_are_refused() {
        let message = "started 2 processes, but MPI sees a world of 1";
        let sandbox = Sandbox::with_suite(SUITE);
        sandbox.write(
            "foreign.sh",
            r#"shift 2; mkdir a b; TMPDIR=$PWD/a "$@" & TMPDIR=$PWD/b "$@"; wait"#,
        );
        let ran = sandbox.run("dmlbench run suite.toml --launcher 'sh foreign.sh'");
        assert_prompt_and_single(&ran.fails(2, message));

        let mut task = sandbox.command("dmlbench run suite.toml --out r.h5");
        task.env("SLURM_PROCID", "0")
            .env("SLURM_STEP_NUM_TASKS", "2");
        assert_prompt_and_single(&Ran::of(&mut task).fails(2, message));
    }

    #[test]
    fn a_launcher_that_does_not_work_is_named() {
        let sandbox = Sandbox::with_suite(SUITE);
        sandbox
            .run("dmlbench run suite.toml --launcher absent-mpirun")
            .fails(2, "cannot find the launcher `absent-mpirun`");
        sandbox.write("broken.sh", "echo no slots left; exit 7");
        sandbox
            .run("dmlbench run suite.toml --launcher 'sh broken.sh'")
            .fails(2, "no slots left");
    }
}

#[test]
fn a_missing_gpu_is_one_error_before_any_launch() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(
        "dmlbench train --device cuda --precision fp32,bf16 --transport threads --out r.h5",
    );
    let ran = Ran::of(command.env("CUDA_VISIBLE_DEVICES", "")).fails(2, "CUDA");
    assert_prompt_and_single(&ran);
    assert!(!sandbox.path("r.h5").exists());
}
