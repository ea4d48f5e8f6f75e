//! `submit` and `status` at sites with variables, rules and outages of their own.

use super::THREADS;
use super::site::{Site, assert_has};

const SUBMIT: &str = "dmlbench submit suite.toml --out r.h5 --launches 1";

/// A site whose sbatch runs `rule`, and then numbers the jobs from 1, with `suffix` after each.
fn site(rule: &str, suffix: &str) -> Site {
    let site = Site::with_suite(THREADS);
    let accept = "[[ $* = *--test-only* ]] && exit; echo >>jobs";
    site.program(
        "sbatch",
        &format!("{rule}\n{accept}; echo \"$(wc -l <jobs){suffix}\""),
    );
    site
}

#[test]
fn flags_beat_the_environment_and_an_outer_job_is_left_behind() {
    let site = site("", "");
    let variables = "SBATCH_PARTITION=debug SBATCH_TIMELIMIT=1 SBATCH_EXPORT=NONE SBATCH_WAIT=1 \
        SBATCH_ARRAY_INX=7 SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_MEM_PER_CPU=100 PMIX_RANK=0 \
        SLURM_CPU_BIND=mask_cpu:0x1 SLURM_CONF=site.conf";
    site.run(variables, &format!("{SUBMIT} --partition gpu --time 30"))
        .ok();
    let calls = site.calls("sbatch");
    assert_has(
        &calls[0],
        "--partition=gpu --time=00:30:00 --export=ALL --array=0",
    );
    assert_has(
        &calls[1],
        "--partition=gpu --time=00:10:00 --dependency=afterany:1",
    );
    assert_eq!(
        site.reached("sbatch", variables).join(" "),
        "SBATCH_PARTITION=debug SBATCH_TIMELIMIT=1 SBATCH_EXPORT=NONE SLURM_CONF=site.conf"
    );
}

#[test]
fn the_merging_job_follows_the_rules_of_the_site() {
    let demand = |option| format!("[[ $* = *{option}* ]] || {{ echo rule >&2; exit 1; }}");
    let flags = "--constraint cpu --directive '--reservation talk' --gpus-per-node 2";
    for (option, has_gpus) in [
        ("--constraint=cpu", false),
        ("--reservation", false),
        ("--gpus-per-node", true),
    ] {
        let site = site(&demand(option), "");
        let text = site.run("", &format!("{SUBMIT} {flags}")).ok();
        assert!(text.contains("and job 2 to merge"), "{text}");
        assert_eq!(site.calls("sbatch")[1].contains("--gpus"), has_gpus);
    }
    let one_job_only = site(&demand("--array"), "");
    one_job_only
        .run("", SUBMIT)
        .fails(0, "no job will merge its launches");
    one_job_only.program("squeue", "echo 1 0 RUNNING");
    assert!(
        one_job_only
            .run("", "dmlbench status")
            .ok()
            .contains("1 running")
    );
}

#[test]
fn jobs_are_followed_on_their_own_cluster_whatever_squeue_is_set_to_show() {
    let site = site("", ";far");
    site.run("", &format!("{SUBMIT} --clusters near,far")).ok();
    let collect = &site.calls("sbatch")[1];
    assert!(
        collect.ends_with("--clusters=far collect.sbatch "),
        "{collect}"
    );
    site.program(
        "squeue",
        "[[ $* = *--clusters=far* && -z $SQUEUE_PARTITION$SLURM_CLUSTERS ]] || exit 0
        echo CLUSTER: far; echo 1 0 RUNNING",
    );
    let variables = "SQUEUE_PARTITION=debug SLURM_CLUSTERS=near";
    assert!(
        site.run(variables, "dmlbench status")
            .ok()
            .contains("1 running")
    );
    site.run(variables, &format!("{SUBMIT} --resume"))
        .fails(2, "`scancel --clusters=far 1`");
}

#[test]
fn an_squeue_that_fails_is_asked_again_and_never_taken_for_an_empty_queue() {
    let site = site("", "");
    let outage = "echo slurm_load_jobs error: Socket timed out >&2; exit 1";
    let binary = shlex::try_quote(crate::sandbox::BINARY).unwrap();
    site.program(
        "squeue",
        &format!("[ -e once ] || {{ touch once; {outage}; }}; {binary} resume r.h5 &>/dev/null"),
    );
    let ran = site
        .run("", &format!("{SUBMIT} --wait"))
        .fails(0, "trying again");
    assert!(ran.stdout.contains("r.h5: 1 done"), "{ran:?}");
    assert!(ran.stdout.contains("Results are in r.h5."), "{ran:?}");

    let other = SUBMIT.replace("r.h5", "other.h5");
    site.run("", &other).ok();
    site.program("squeue", outage);
    let ran = site
        .run("", "dmlbench status other.h5")
        .fails(3, "Socket timed out");
    assert!(ran.stdout.contains("1 unknown"), "{ran:?}");
    site.run("", &format!("{other} --resume"))
        .fails(2, "Socket timed out");
    assert_eq!(site.calls("sbatch").len(), 4);
}
