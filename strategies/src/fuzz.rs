//! Seeded mutation of everything that this crate parses.
//!
//! `DMLBENCH_FUZZ_ROUNDS` makes a longer run of each test, and `DMLBENCH_FUZZ_SEED` another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use clap::Parser;
use dmlbench_collectives::run_threads;
use dmlbench_kernels::{DeviceOptions, open};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::data::{Request, Source};
use crate::model::Model;
use crate::{Options, PerStage, check, train, weights};

const NUMBERS: &str = "0 0 1 1 2 2 3 4 5 7 8 16 -1 0.5 1e39 nan 255 4097 2147483647 2147483648 \
                       4294967296 9223372036854775808 18446744073709551615";
const MARKS: &[u8] = b"019,;:|/=\t\n\r \"\\#.ex-+[]{}\0\x08\x0d\x7f\xff";

/// Changes one place: a number, a mark, or a range that is dropped or comes from elsewhere.
fn mutate(bytes: &mut Vec<u8>, numbers: &[&str], random: &mut Pcg64Mcg) {
    let mut range = |longest: usize| {
        let start = random.random_range(0..=bytes.len());
        start..bytes.len().min(start + random.random_range(0..=longest))
    };
    let (short, long) = (range(2), range(24));
    let (place, piece) = match random.random_range(0..10) {
        0..4 => {
            let is_digit = |&at: &usize| bytes[at].is_ascii_digit();
            let start = (short.start..bytes.len())
                .find(is_digit)
                .unwrap_or(short.start);
            let end = start + (start..bytes.len()).take_while(is_digit).count();
            (
                start..end,
                numbers.choose(random).unwrap().as_bytes().to_vec(),
            )
        }
        4..7 => (short, vec![*MARKS.choose(random).unwrap()]),
        7 => (short, vec![random.random()]),
        8 => (short, bytes[long].to_vec()),
        _ => (long, Vec::new()),
    };
    bytes.splice(place, piece);
}

/// `read` says whether it accepted a damaged copy of an original. It must never panic.
fn fuzz(originals: &[impl AsRef<[u8]>], mut read: impl FnMut(&[u8]) -> bool) {
    let setting = |name: &str, default: u64| {
        let text = std::env::var(format!("DMLBENCH_FUZZ_{name}"));
        text.map_or(default, |text| text.parse().unwrap())
    };
    let (rounds, numbers) = (setting("ROUNDS", 1000), Vec::from_iter(NUMBERS.split(' ')));
    let (mut random, mut accepted) = (Pcg64Mcg::seed_from_u64(setting("SEED", 1)), 0);
    assert!(originals.iter().all(|original| read(original.as_ref())));
    for round in 0..rounds {
        let mut bytes = originals.choose(&mut random).unwrap().as_ref().to_vec();
        for _ in 0..*[1, 1, 1, 2, 3, 6].choose(&mut random).unwrap() {
            mutate(&mut bytes, &numbers, &mut random);
        }
        match catch_unwind(AssertUnwindSafe(|| read(&bytes))) {
            Ok(outcome) => accepted += u64::from(outcome),
            Err(_) => panic!("in round {round}, on b\"{}\"", bytes.escape_ascii()),
        }
    }
    assert!(accepted > 0 && accepted < rounds, "{accepted} of {rounds}");
}

/// What the check accepts must load, and give finite features and classes of the model.
fn read_data(path: &Path) -> bool {
    let (source, model) = (Source::Path(path.into()), "mlp:2-4".parse().unwrap());
    let mut request = Request::new(&source, &model, 3);
    request.slots = 1..3;
    if request.check().is_err() {
        return false;
    }
    let (data, mut features, mut labels) = (request.load().unwrap(), [0.0_f32; 4], [0; 2]);
    for step in 0..data.train().total() {
        data.fill(step, 1..3, &mut features, &mut labels);
        assert!(features.iter().all(|value| value.is_finite()));
        assert!(labels.iter().all(|label| (0..4).contains(label)));
    }
    true
}

fn fuzz_data(originals: &[impl AsRef<[u8]>]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(originals, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        read_data(file.path())
    });
}

#[test]
fn csv() {
    fuzz_data(&[
        "a,b,label\n0.5,-1,10\n2,0,9\n0,1e-2,10\n",
        "\u{feff}Survey\r\n;Label;a;b\r\n0;\"cat; wild\";0,5;1\r\n;;;\r\n1;dog;2;3\r\n",
        "# a b label\n1  2 0\n3 4  1\n",
        "1\t2\t0\r3\t4\t1",
    ]);
}

#[test]
fn libsvm() {
    fuzz_data(&[
        "+1 1:0.5 2:-1\n-1 1:2\n1 2:0.01\n",
        "# made by a tool\n1 qid:3 1:-1 0:.5 # first\n0\n2.0\t1:1e-2",
    ]);
}

#[test]
fn idx() {
    let folder = tempfile::tempdir().unwrap();
    let [images, labels] = ["images", "labels"].map(|name| folder.path().join(name));
    let clean_labels: &[u8] = b"\0\0\x08\x01\0\0\0\x02\x07\x03";
    let clean_images: [&[u8]; 3] = [
        b"\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02abcd",
        b"\0\0\x0b\x02\0\0\0\x02\0\0\0\x02abcdefgh",
        b"\0\0\x0d\x02\0\0\0\x02\0\0\0\x02?\x80\0\0?\x80\0\0\x7f\0\0\0\xbf\x80\0\0",
    ];
    let read = |pixels: &[u8], classes: &[u8]| {
        std::fs::write(&images, pixels).unwrap();
        std::fs::write(&labels, classes).unwrap();
        read_data(&images)
    };
    fuzz(&clean_images, |bytes| read(bytes, clean_labels));
    fuzz(&[clean_labels], |bytes| read(clean_images[0], bytes));
}

#[test]
fn sources_and_stages() {
    fuzz(&["generated:100", "generated-sparse:7"], |bytes| {
        let source = String::from_utf8_lossy(bytes).parse::<Source>().ok();
        let printed = source
            .as_ref()
            .map(|source| source.to_string().parse().unwrap());
        assert_eq!(source, printed);
        source.is_some()
    });
    let mut options = options("--model mlp:2-2-2-2-2 --strategy horizontal");
    fuzz(&["1/2/3"], |bytes| {
        options.cuts = String::from_utf8_lossy(bytes).parse::<PerStage>().ok();
        options.cuts.is_some() && check(&options, 4).is_ok()
    });
}

fn options(flags: &str) -> Options {
    let base = "train --data generated:8 --batch 2 --warmup 0 --steps 2";
    Options::parse_from(base.split(' ').chain(flags.split_whitespace()))
}

fn run(options: &Options, ranks: usize) -> Result<(), String> {
    let outcomes = run_threads(ranks, |comm| {
        Ok(train(
            options,
            comm,
            &mut *open(&DeviceOptions::default())?,
        )?)
    });
    outcomes.map(drop).map_err(|error| error.to_string())
}

/// A model that is accepted must train, if it is small enough to try.
#[test]
fn models() {
    let originals = [
        "mlp:7-3-2",
        "svm:10",
        "metric:5-2",
        "l2-mlr:5-2",
        "input 3x9x8; conv 3 stride 2 pad 1 channels 4; maxpool 2; relu; dense 5",
        "input 2x5x5\nmaxpool 3 stride 1 # first\nconv 2x2, 3 channels\nflatten\ndense 2",
    ];
    let mut options = options("");
    fuzz(&originals, |bytes| {
        let Ok(model) = String::from_utf8_lossy(bytes).parse::<Model>() else {
            return false;
        };
        assert_eq!(
            model.to_string().parse::<Model>().unwrap().layers(),
            model.layers()
        );
        let size = model.parameters() + model.summed_inputs(0..model.layers().len());
        options.model = model;
        if check(&options, 1).is_ok() && size < 10_000 {
            run(&options, 1).unwrap();
        }
        true
    });
}

/// Damages the header of a file, whose length is kept right, and then any of its bytes.
fn fuzz_safetensors(path: &Path, mut read: impl FnMut() -> bool) {
    let original = std::fs::read(path).unwrap();
    let (length, rest) = original.split_first_chunk().unwrap();
    let (header, values) = rest.split_at(u64::from_le_bytes(*length) as usize);
    // Its metadata is written in any order, and a seed must give one sequence of inputs.
    let header = serde_json::from_slice::<serde_json::Value>(header).map(|mut header| {
        // A checksum would refuse all damage, and hide the checks that format 1 relies on.
        let metadata = header["__metadata__"].as_object_mut().unwrap();
        if metadata.remove("crc32").is_some() {
            metadata["dmlbench-checkpoint"] = "1".into();
        }
        header.sort_all_objects();
        header.to_string().replace("momentum_buffer", "velocity")
    });
    let header = header.unwrap();
    let file = |header: &[u8]| [&(header.len() as u64).to_le_bytes(), header, values].concat();
    let mut read = |bytes: &[u8]| {
        std::fs::write(path, bytes).unwrap();
        read()
    };
    fuzz(&[&header], |header| read(&file(header)));
    fuzz(&[file(header.as_bytes())], read);
}

#[test]
fn safetensors() {
    let model: Model = "input 2x3x3; conv 2 channels 2; relu; dense 3"
        .parse()
        .unwrap();
    let (file, mut values) = (
        tempfile::NamedTempFile::new().unwrap(),
        vec![1.5; model.parameters()],
    );
    weights::save(file.path(), &model, &values).unwrap();
    fuzz_safetensors(file.path(), || {
        let accepted = weights::load(file.path(), &model, 0..2, &mut values).is_ok();
        assert!(!accepted || values.iter().all(|value| value.is_finite()));
        accepted
    });
}

/// A checkpoint that passes the check must resume, or be named as the cause.
#[test]
fn checkpoints() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let name = file.path().display().to_string();
    for flags in [
        "--model mlp:2-3-2-2 --strategy horizontal",
        "--model l2-mlr:2-2",
    ] {
        let mut options = options(flags);
        options.cuts = Some(PerStage(vec![1]));
        options.checkpoint = Some(file.path().into());
        run(&options, 2).unwrap();
        (options.resume_from, options.steps) = (options.checkpoint.take(), 3);
        options.cuts = None;
        fuzz_safetensors(file.path(), || {
            let checked = check(&options, 2).map_err(|error| error.to_string());
            let Err(cause) = checked.and_then(|()| run(&options, 2)) else {
                return true;
            };
            // Duals that no longer add up to the weights are found out at the end.
            assert!(
                cause.contains(&name) || cause.contains("dual objective"),
                "{cause}"
            );
            false
        });
    }
}
