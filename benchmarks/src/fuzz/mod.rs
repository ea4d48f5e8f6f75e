//! Seeded damage to every kind of input that this crate and `dmlbench-reports` parse.
//!
//! `DMLBENCH_FUZZ_ROUNDS` makes a longer run of it, and `DMLBENCH_FUZZ_SEED` another.

mod definitions;
mod results;

use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

/// What is put into a text, parted by `|`.
const PIECES: &str = "|0|1|9|-|+|.|,|:|/|e|e308|e-320|_| |\t|\n|\r|\"|[|]|{|}|=|#|%|K|G|µ|\u{a0}|\\u0000|\
    nan|inf|ns|years|4294967295|9223372036854775807|18446744073709551615";

/// The rounds for a test whose input takes `cost` times as long to read as a suite.
fn rounds(cost: f64) -> usize {
    let usual = std::env::var("DMLBENCH_FUZZ_ROUNDS").map_or(1000.0, |n| n.parse().unwrap());
    (usual / cost) as usize
}

fn random() -> Pcg64 {
    let seed = std::env::var("DMLBENCH_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap());
    Pcg64::seed_from_u64(seed)
}

/// Changes a few characters, most of them in numbers, or drops, repeats or cuts short a line.
fn damage(text: &mut String, pieces: &[&str], random: &mut Pcg64) {
    let digits = text.bytes().positions(|byte| byte.is_ascii_digit());
    let at = match digits.collect_vec().choose(random) {
        Some(digit) if random.random_bool(0.7) => digit + random.random_range(0..2),
        _ => random.random_range(0..=text.len()),
    };
    let at = text.floor_char_boundary(at);
    let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    let end = text[at..].find('\n').map_or(text.len(), |end| at + end + 1);
    match random.random_range(0..20) {
        0 => text.replace_range(start..end, ""),
        1 => {
            let line = text[start..end].to_owned();
            text.insert_str(start, &line);
        }
        2 => text.replace_range(at..end, "\n"),
        _ => {
            let end = text.floor_char_boundary(at + random.random_range(0..3));
            text.replace_range(at..end, pieces.choose(random).unwrap());
        }
    }
}

/// Gives damaged copies of the originals to `read`, which says whether it accepts each.
fn fuzz(originals: &[&str], cost: f64, mut read: impl FnMut(&str) -> bool) {
    let (rounds, pieces, mut random) = (rounds(cost), PIECES.split('|').collect_vec(), random());
    assert!(originals.iter().all(|original| read(original)));
    let mut accepted = 0;
    for original in originals.iter().cycle().take(rounds) {
        let mut text = (*original).to_owned();
        for _ in 0..random.random_range(1..4) {
            damage(&mut text, &pieces, &mut random);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&text)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("it came from:\n{text}")));
    }
    assert!(accepted > 0 && accepted < rounds, "{accepted} of {rounds}");
}
