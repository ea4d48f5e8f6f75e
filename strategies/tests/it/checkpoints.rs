//! Stopping and going on.

use std::path::{Path, PathBuf};

use dmlbench_kernels::DeviceKind::Cpu;
use dmlbench_strategies::data::Source;
use dmlbench_strategies::{Options, check};

use crate::runs::{Run, attempt, options, run, run_with};

pub(crate) fn resumed(ranks: usize, flags: &str, from: &Path) -> Run {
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
        (1, "--model metric:8-3"),
        (3, "--model metric:8-3 --no-shuffle"),
        (2, "--eval-every 4 --target-loss 1e-9"),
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
        let tests = |run: &Run| {
            let later = run.outcomes[0]
                .test_loss
                .iter()
                .filter(|test| test.step > 5);
            Vec::from_iter(later.map(|test| (test.step, test.value)))
        };
        assert_eq!(tests(&rest), tests(&undisturbed), "{flags}");
    }
}

/// Of `mlp:4-3-2` at step 3.
fn stored(format: u32) -> PathBuf {
    let name = format!("tests/fixtures/checkpoint-{format}.safetensors");
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Files of every format must stay readable, on any layout.
#[test]
fn a_stored_checkpoint_resumes() {
    let path = stored(1);
    let flags = "--model mlp:4-3-2 --steps 6";
    let undisturbed = run(1, flags);
    for (ranks, layout) in [
        (1, ""),
        (2, "--strategy horizontal"),
        (3, "--protocol server"),
    ] {
        for format in [1, 2] {
            resumed(ranks, &format!("{flags} {layout}"), &stored(format))
                .assert_weights(&undisturbed.weights, layout);
        }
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
    bytes[version] = b'3';
    std::fs::write(&newer, &bytes).unwrap();
    assert!(refusal("", newer.path()).contains("it has format 3"));
}

/// Why both the check and two ranks that were not checked refuse to train.
fn refusals(options: &Options) -> [String; 2] {
    [
        check(options, 2).unwrap_err().to_string(),
        attempt(Cpu, 2, options).unwrap_err(),
    ]
}

#[test]
fn every_flipped_bit_is_refused() {
    let (bytes, copy) = (
        std::fs::read(stored(2)).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let (mut options, path) = (
        options("--model mlp:4-3-2 --steps 6"),
        copy.path().join("c"),
    );
    options.resume_from = Some(path.clone());
    std::fs::write(&path, &bytes).unwrap();
    check(&options, 1).unwrap();
    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        std::fs::write(&path, damaged).unwrap();
        assert!(check(&options, 1).is_err(), "bit {bit}");
    }
    for refusal in refusals(&options) {
        assert!(refusal.contains("it is damaged: its checksum"), "{refusal}");
    }
}

#[test]
fn a_checkpoint_resumes_only_on_its_own_data() {
    let folder = tempfile::tempdir().unwrap();
    let [checkpoint, data, moved] = ["c", "d.csv", "e.csv"].map(|name| folder.path().join(name));
    let text = "0.5,-1,0\n1,0.3,1\n-0.2,0.4,0\n";
    std::fs::write(&data, text).unwrap();
    let mut options = options("--model mlp:2-2 --batch 2 --steps 2");
    (options.data, options.checkpoint) = (Source::Path(data.clone()), Some(checkpoint));
    run_with(1, options.clone());
    (options.resume_from, options.steps) = (options.checkpoint.take(), 4);

    std::fs::write(&data, text.replace("0.3", "0.4")).unwrap();
    for other in [Source::Path(data), "generated:3".parse().unwrap()] {
        options.data = other;
        for refusal in refusals(&options) {
            assert!(refusal.contains("d.csv\" (3 rows, checksum"), "{refusal}");
        }
    }
    std::fs::write(&moved, text.replace(',', "\t")).unwrap();
    options.data = Source::Path(moved);
    check(&options, 2).unwrap();
    run_with(2, options);
}
