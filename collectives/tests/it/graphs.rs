//! Sparse graphs and gossip.

use dmlbench_collectives::{Collective, Graph, run_threads};

#[test]
fn spectral_gaps_match_values_computed_independently() {
    let table = [
        (8, [0.4, 0.5, 0.5]),
        (16, [0.3333, 0.1754, 0.4]),
        (64, [0.0326, 0.0365, 0.2857]),
    ];
    for (ranks, gaps) in table {
        for (graph, gap) in [Graph::Halton, Graph::HaltonWindow, Graph::HaltonChord]
            .iter()
            .zip(gaps)
        {
            assert!(
                (graph.spectral_gap(ranks) - gap).abs() < 1e-4,
                "{graph:?} on {ranks}"
            );
        }
    }
    assert_eq!(Graph::Halton.offsets(8), [4, 2, 6, 1]);
    assert_eq!(Graph::Expander(2).offsets(25), [1, 5]);
    assert_eq!(Graph::Expander(9).offsets(4), [1, 2, 3]);
}

#[test]
fn gossip_keeps_the_mean_and_contracts_by_the_gap() {
    const RANKS: usize = 8;
    for graph in [
        Graph::Chain,
        Graph::Expander(2),
        Graph::Halton,
        Graph::Complete,
    ] {
        let histories = run_threads(RANKS, |communicator| {
            let mut value = [(communicator.rank().pow(3) % 11) as f64];
            let mut history = vec![value[0]];
            for _ in 0..4 {
                communicator.run(
                    &Collective::mix(graph).average(),
                    value.as_mut_slice().into(),
                )?;
                history.push(value[0]);
            }
            Ok(history)
        })
        .unwrap();
        let mean = |step: usize| histories.iter().map(|h| h[step]).sum::<f64>() / RANKS as f64;
        let spread = |step: usize| {
            histories
                .iter()
                .map(|h| (h[step] - mean(0)).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        for step in 1..5 {
            assert!((mean(step) - mean(0)).abs() < 1e-12);
            assert!(spread(step) <= (1.0 - graph.spectral_gap(RANKS)) * spread(step - 1) + 1e-12);
        }
    }
}
