//! The order of batches, what a rank holds, and the generator.

use std::ops::Range;

use super::readers::contents;
use crate::data::{Dataset, Request, Source};
use crate::model::Model;

fn generated(source: &str, batch: usize, slots: Range<usize>, shuffle: bool) -> Dataset {
    let source: Source = source.parse().unwrap();
    let model: Model = "mlp:40-3".parse().unwrap();
    let mut request = Request::new(&source, &model, batch);
    (request.slots, request.shuffle) = (slots, shuffle);
    request.load().unwrap()
}

fn batch(data: &Dataset, step: usize, slots: Range<usize>) -> (Vec<f32>, Vec<i32>) {
    let (mut features, mut labels) = (vec![0.0; 40 * slots.len()], vec![0; slots.len()]);
    data.fill(step, slots, &mut features, &mut labels);
    (features, labels)
}

#[test]
fn a_rank_sees_its_slots_of_the_same_batches() {
    for source in [
        "generated:1003",
        "generated:50",
        "generated:3",
        "generated-sparse:1003",
    ] {
        for shuffle in [true, false] {
            let whole = generated(source, 7, 0..7, shuffle);
            let part = generated(source, 7, 2..5, shuffle);
            for step in 0..400 {
                assert_eq!(batch(&part, step, 2..5), batch(&whole, step, 2..5));
            }
        }
    }
}

#[test]
fn a_rank_holds_only_its_share() {
    assert_eq!(
        generated("generated:1000", 8, 2..4, true).train().len(),
        250
    );
    assert_eq!(generated("generated:1000", 8, 0..0, false).train().len(), 0);
}

#[test]
fn each_epoch_visits_every_row_once_in_a_new_order() {
    for rows in [40, 1000] {
        let data = generated(&format!("generated:{rows}"), 8, 0..8, true);
        let epoch = |epoch: usize| -> Vec<usize> {
            let drawn = epoch * rows..(epoch + 1) * rows;
            drawn.map(|n| data.row(n / 8, n % 8)).collect()
        };
        assert_ne!(epoch(0), epoch(1));
        for mut order in [epoch(0), epoch(1)] {
            assert!(!order.is_sorted());
            order.sort_unstable();
            assert!(order.into_iter().eq(0..rows));
        }
    }
}

#[test]
fn without_shuffling_rows_follow_the_file() {
    let data = generated("generated:10", 4, 0..4, false);
    assert_eq!([0, 1, 2, 3].map(|slot| data.row(2, slot)), [8, 9, 0, 1]);
}

#[test]
fn generated_classes_can_be_told_apart() {
    let data = generated("generated:2000", 1, 0..1, true);
    let (features, labels) = contents(data.train());
    let mut sums = [[0.0; 40]; 3];
    for (row, &label) in features.chunks(40).zip(&labels) {
        sums[label as usize]
            .iter_mut()
            .zip(row)
            .for_each(|(sum, x)| *sum += x);
    }
    let (features, labels) = contents(data.test().unwrap());
    let correct = features.chunks(40).zip(&labels).filter(|(row, label)| {
        let score = |sum: &[f32; 40]| sum.iter().zip(*row).map(|(a, b)| a * b).sum::<f32>();
        sums.iter()
            .all(|other| score(other) <= score(&sums[**label as usize]))
    });
    assert!(correct.count() * 10 > labels.len() * 9);
}
