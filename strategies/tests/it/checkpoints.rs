//! Stopping and going on.

use std::path::Path;

use dmlbench_strategies::check;

use crate::runs::{Run, options, run, run_with};

fn resumed(ranks: usize, flags: &str, from: &Path) -> Run {
    let mut options = options(flags);
    options.resume_from = Some(from.into());
    run_with(ranks, options)
}

#[test]
fn a_resumed_synchronous_run_has_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let layouts = [
        (1, ""),
        (3, "--algo ring"),
        (4, "--algo ps --servers 1"),
        (3, "--strategy sfb"),
        (6, "--strategy hove --groups 3 --cuts 2"),
        (4, "--strategy hove --cuts 2 --sync-every 3"),
        (4, "--protocol gossip --sync-every 3"),
        (4, "--protocol asap"),
        (5, "--protocol server --servers 2 --weight-decay 0.01"),
        (4, "--protocol gradient-coding"),
        (3, "--model l2-mlr:11-5 --strategy sfb"),
        (
            2,
            "--model logistic:300 --data generated-sparse:230 --protocol server",
        ),
    ];
    for (ranks, flags) in layouts {
        let mut first_part = options(&format!("{flags} --steps 5 --checkpoint-every 2"));
        first_part.checkpoint = Some(path.clone());
        run_with(ranks, first_part);
        let flags = format!("{flags} --steps 11");
        let (rest, undisturbed) = (resumed(ranks, &flags, &path), run(ranks, &flags));
        assert_eq!(rest.weights, undisturbed.weights, "{flags}");
        assert_eq!(rest.outcomes[0].loss[0].step, 6);
    }
}

/// Files of format 1 must stay readable, on any layout. This one is of step 3.
#[test]
fn a_stored_checkpoint_resumes() {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-1.safetensors");
    let flags = "--model mlp:4-3-2 --steps 6";
    let undisturbed = run(1, flags);
    for (ranks, layout) in [
        (1, ""),
        (2, "--strategy horizontal"),
        (3, "--protocol server"),
    ] {
        resumed(ranks, &format!("{flags} {layout}"), &path)
            .assert_weights(&undisturbed.weights, layout);
    }

    let refusal = |more: &str, path: &Path| {
        let mut options = options(&format!("{flags} {more}"));
        options.resume_from = Some(path.into());
        check(&options, 1).unwrap_err().to_string()
    };
    assert!(refusal("--seed 1", &path).contains("written with --seed 0"));
    assert!(refusal("--model mlp:4-2", &path).contains("--model mlp:4-3-2"));
    assert!(refusal("--steps 3", &path).contains("it is at step 3"));
    let (mut bytes, newer) = (
        std::fs::read(&path).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let key = b"checkpoint\":\"";
    let version = bytes
        .windows(key.len())
        .position(|window| window == key)
        .unwrap()
        + key.len();
    bytes[version] = b'2';
    std::fs::write(&newer, &bytes).unwrap();
    assert!(refusal("", newer.path()).contains("it has format 2"));
}
