//! The training simulator against closed forms and the engine, and the search against brute force.

use clap::Parser;
use dmlbench_collectives::simulation::{Topology, Wire};
use dmlbench_kernels::DeviceKind::Cpu;
use dmlbench_strategies::simulation::graph_sgd::Scheme;
use dmlbench_strategies::simulation::{
    Candidate, Cluster, Compute, Kernel, Speed, search, simulate,
};
use dmlbench_strategies::{Options, Outcome, Strategy};
use itertools::iproduct;

use crate::runs::attempt;

const FOUR_EQUAL_LAYERS: &str = "--model mlp:512-512-512-512-512";

fn options(flags: &str) -> Options {
    Options::parse_from(format!("train {flags}").split(' '))
}

fn cluster(bandwidth: f64, flops: f64) -> Cluster {
    let mut cluster = Cluster::new(Topology::flat(Wire::new(bandwidth, 0.0)));
    cluster.compute = Compute::uniform(Speed {
        flops,
        ..Speed::FREE
    });
    cluster
}

fn outcomes(flags: &str, ranks: usize, cluster: &Cluster) -> Vec<Outcome> {
    let options = options(flags);
    simulate(&options, ranks, cluster, 0)
        .unwrap()
        .outcomes()
        .collect()
}

/// A step in the middle of the run, on the slowest rank.
fn step(flags: &str, ranks: usize, cluster: &Cluster) -> f64 {
    let middle = |outcome: Outcome| outcome.steps[outcome.steps.len() / 2].total;
    outcomes(flags, ranks, cluster)
        .into_iter()
        .map(middle)
        .fold(0.0, f64::max)
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, share: f64) {
    let error = (actual / expected - 1.0).abs();
    assert!(
        error <= share,
        "{actual} is not within {share} of {expected}"
    );
}

#[test]
fn a_vertical_step_is_its_kernels_and_its_ring() {
    let (flags, cluster) = (
        format!("{FOUR_EQUAL_LAYERS} --algo ring"),
        cluster(1e9, 1e10),
    );
    let model = options(&flags).model;
    let compute = 64.0 * model.training_flops() / 1e10;
    let ring = 1.5 * 4.0 * model.parameters() as f64 / 1e9;
    assert_near(
        step(&format!("{flags} --no-overlap"), 4, &cluster),
        compute + ring,
        0.001,
    );
    // Only the first layer's bucket starts after the backward pass.
    assert_near(step(&flags, 4, &cluster), compute + ring / 4.0, 0.001);
    assert_near(
        step(&format!("{flags} --straggler 3"), 4, &cluster),
        3.0 * compute + ring / 4.0,
        0.02,
    );
    assert_near(
        step(&format!("{flags} --input-rate 100"), 4, &cluster),
        0.64,
        0.001,
    );
}

#[test]
fn a_pipelines_bubble_is_as_the_schedule_says() {
    // The head has no input gradient, so stages are equal only if backward passes are free.
    let mut cluster = cluster(f64::INFINITY, 1e10);
    cluster.compute[Kernel::DenseWeights] = Speed::FREE;
    cluster.compute[Kernel::DenseInput] = Speed::FREE;
    let stage = 256.0 * 2.0 * 512.0 * 512.0 / 1e10;
    for (schedule, m) in iproduct!(["gpipe", "1f1b"], [4.0, 16.0]) {
        let flags = format!(
            "{FOUR_EQUAL_LAYERS} --strategy horizontal --schedule {schedule} --microbatches {m}"
        );
        assert_near(step(&flags, 4, &cluster), stage * (m + 3.0) / m, 0.001);
    }
    let flags = format!("{FOUR_EQUAL_LAYERS} --strategy horizontal --schedule pipedream");
    assert_near(step(&flags, 4, &cluster), stage, 0.001);
}

#[test]
fn the_simulator_sends_the_bytes_that_the_engine_sends() {
    let layouts = [
        "--strategy vertical",
        "--strategy sfb",
        "--strategy horizontal --cuts 1/2 --replicas 2/1/1 --microbatches 3",
        "--strategy horizontal --cuts 1/2/3 --schedule pipedream",
        "--strategy hove --groups 2 --cuts 2 --sync-every 2 --schedule gpipe",
        "--strategy vertical --algo ps --servers 1",
    ];
    for layout in layouts {
        let algo = if layout.contains("--algo") {
            ""
        } else {
            " --algo ring"
        };
        let flags =
            format!("--model mlp:9-20-30-12-4 --batch 50 --steps 4 --eval-every 0 {layout}{algo}");
        let real = attempt(Cpu, 4, &options(&flags));
        let bytes = |outcome: &Outcome| (outcome.pipeline_bytes, outcome.sync_bytes);
        let simulated = outcomes(&flags, 4, &cluster(1e9, 1e9));
        assert!(
            real.unwrap()
                .iter()
                .map(bytes)
                .eq(simulated.iter().map(bytes)),
            "{layout}"
        );
    }
}

#[test]
fn tuning_moves_layers_off_a_straggler() {
    let model = "--model mlp:64-64-64-64-64-64-64-64-64-64-64-64-64";
    let flags = format!("{model} --strategy horizontal --straggler 3 --steps 20");
    let cluster = cluster(1e10, 1e9);
    let tuned = step(&format!("{flags} --tune-every 2"), 3, &cluster);
    assert!(tuned < 0.7 * step(&flags, 3, &cluster));
}

#[test]
fn the_search_finds_the_best_layout_or_one_node() {
    let flags = format!("{FOUR_EQUAL_LAYERS} --batch 64");
    for bandwidth in [1e8, 1e9, 1e11] {
        let cluster = cluster(bandwidth, 1e10);
        let best = search(&options(&flags), &cluster, 4, 10).unwrap().remove(0);
        for (groups, microbatches, sfb) in iproduct!([1, 2, 4], [1, 4, 16], ["off", "on"]) {
            let other = format!(
                "{flags} --strategy hove --groups {groups} --microbatches {microbatches} --sfb {sfb}"
            );
            assert!(best.seconds < 1.01 * step(&other, 4, &cluster), "{other}");
        }
    }
    let slow_link = cluster(1e5, 1e10);
    assert_eq!(
        search(&options(&flags), &slow_link, 4, 10).unwrap()[0].ranks,
        1
    );

    let mut small = slow_link.clone();
    small.memory = Some(8 << 20);
    let fitting = search(&options(&flags), &small, 4, 10).unwrap();
    assert!(
        fitting
            .iter()
            .all(|found| found.options.strategy != Strategy::Vertical)
    );
    small.memory = Some(1 << 20);
    let refusal = search(&options(&flags), &small, 4, 10)
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("of memory"), "{refusal}");
}

#[test]
fn the_search_leaves_out_only_what_could_not_lead() {
    let job = options(&format!("{FOUR_EQUAL_LAYERS} --batch 8192"));
    let [few, all] =
        [1, 1000].map(|wanted| search(&job, &cluster(1e12, 1e9), 128, wanted).unwrap());
    assert!(few.len() < all.len());
    let leaders =
        |found: &[Candidate]| found[..8].iter().map(|one| one.seconds).collect::<Vec<_>>();
    assert_eq!(leaders(&few), leaders(&all));
    assert!(few.iter().any(|one| one.ranks == 1));
}

/// 2,000 runs leave a sampling error of about 2%. The claims take more runs, and allow 5%.
#[test]
fn adhikaris_costs_come_out_as_tabled() {
    let tables = [
        (1, 0, 0.0527),
        (3, 2, 0.0101),
        (5, 2, 0.0151),
        (10, 1, 0.0166),
        (10, 2, 0.0255),
        (10, 5, 0.0237),
        (10, 9, 0.0341),
    ];
    for (nodes, degree, published) in tables {
        let scheme = Scheme {
            nodes,
            degree: Some(degree),
            averaged: false,
            fresh_data: false,
        };
        let communication = 0.7e-6 * (nodes * degree) as f64;
        let runs = (0..2000).map(|seed| scheme.run(seed));
        let total: f64 = runs
            .map(|run| run.processing + run.steps as f64 * communication)
            .sum();
        assert_near(total / 2000.0, published, 0.07);
    }
}
