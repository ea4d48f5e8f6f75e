//! Damaged suites, which reach the readers of sizes, rates and times too.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Plan, Suite};
use crate::Harness;

const ORIGINAL: &str = r#"launches = 3
relative-precision = "2%"
timeout = "1h 30m"
[defaults]
transport = "threads"
link = "1Gbit,50us"
[slurm]
time = "1-2:30"
[[experiment]]
workload = "collective"
bytes = ["1.5M", { from = 8, to = "1K", factor = 16 }]
ranks = [1, 2]
scaling = "weak"
exclude = [{ bytes = 8, ranks = 2 }]
baseline = { algo = "ring" }
[[experiment]]
workload = "probe"
variants = [{ pause = "0.5ms", predicted = 1e-3 }, { iters = 0x10 }]
"#;

const PIECES: [&str; 30] = [
    "0",
    "1",
    "9",
    "-",
    "+",
    ".",
    ",",
    ":",
    "e",
    "e308",
    "_",
    " ",
    "\n",
    "\"",
    "[",
    "]",
    "{",
    "}",
    "=",
    "%",
    "K",
    "G",
    "µ",
    "\\u0000",
    "nan",
    "inf",
    "ns",
    "years",
    "9223372036854775807",
    "18446744073709551615",
];

/// `DMLBENCH_FUZZ_ROUNDS` makes a longer run of it.
#[test]
fn a_damaged_suite_is_refused_or_survives_being_stored() {
    let rounds = std::env::var("DMLBENCH_FUZZ_ROUNDS").map_or(2000, |n| n.parse().unwrap());
    let harness = Harness::new();
    let read = |text: &str| {
        let suite = Suite::parse(text, "fuzz", &harness)?;
        Plan::unchecked(&suite, &harness).map(|plan| (suite.resolved(), plan))
    };
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    let digits = ORIGINAL
        .match_indices(char::is_numeric)
        .map(|(at, _)| at)
        .collect_vec();
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut text = ORIGINAL.to_owned();
        for _ in 0..random.random_range(1..4) {
            let near_a_number = digits.choose(&mut random).unwrap() + random.random_range(0..2);
            let anywhere = random.random_range(0..text.len());
            let start = text.floor_char_boundary(if random.random_bool(0.8) {
                near_a_number
            } else {
                anywhere
            });
            let end = text.floor_char_boundary(start + random.random_range(0..3));
            text.replace_range(start..end, PIECES.choose(&mut random).unwrap());
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&text)));
        if let Ok((stored, plan)) = outcome.unwrap_or_else(|_| panic!("a panic on:\n{text}")) {
            let (again, same) =
                read(&stored).unwrap_or_else(|error| panic!("{error:#} in:\n{stored}"));
            assert_eq!(
                (stored, plan.cases, plan.contrasts),
                (again, same.cases, same.contrasts)
            );
            accepted += 1;
        }
    }
    assert!(accepted > 0 && accepted < rounds);
}
