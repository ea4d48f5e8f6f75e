//! The simulator against closed forms.

use dmlbench_collectives::simulation::{
    Notice, Profiles, Simulation, Topology, Uplink, Wire, price,
};
use dmlbench_collectives::{Algorithm, Collective, Operation};
use dmlbench_kernels::DType;

use crate::assert_fails;

const LATENCY: f64 = 50e-6;
const BANDWIDTH: f64 = 125e6;
const LEN: usize = 1 << 20;
/// The seconds that the whole buffer takes on one link.
const WHOLE: f64 = 4.0 * LEN as f64 / BANDWIDTH;

fn flat() -> Topology {
    Topology::flat(Wire::new(BANDWIDTH, LATENCY))
}

fn whole_chunks(algorithm: &str) -> Collective {
    Collective::allreduce(algorithm.parse().unwrap()).segment(Some(0))
}

fn seconds(topology: &Topology, collective: &Collective, ranks: usize) -> f64 {
    let price = price(topology, collective, ranks, LEN, DType::F32).unwrap();
    price.seconds.into_iter().fold(0.0, f64::max)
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
fn whole_chunks_take_what_the_textbook_says() {
    for ranks in [2_usize, 4, 16, 64] {
        let (p, log) = (ranks as f64, f64::from(ranks.ilog2()));
        let least = 2.0 * (p - 1.0) / p * WHOLE;
        let forms = [
            ("ring", 2.0 * (p - 1.0) * LATENCY + least),
            ("halving-doubling", 2.0 * log * LATENCY + least),
            ("ps", 2.0 * LATENCY + least),
            ("tree", 2.0 * log * (LATENCY + WHOLE)),
            ("mesh", LATENCY + (p - 1.0) * WHOLE),
        ];
        for (algorithm, form) in forms {
            assert_near(
                seconds(&flat(), &whole_chunks(algorithm), ranks),
                form,
                0.001,
            );
        }
        let lone_server = whole_chunks("ps").servers(1);
        assert_near(
            seconds(&flat(), &lone_server, ranks + 1),
            2.0 * (LATENCY + p * WHOLE),
            0.001,
        );
    }
}

#[test]
fn segments_hide_latency_and_fill_a_chain() {
    let ring = Collective::allreduce(Algorithm::RING);
    assert_near(seconds(&flat(), &ring, 8), 2.0 * 7.0 / 8.0 * WHOLE, 0.02);
    let chain = Collective::broadcast(Algorithm::RING, 0).segment(Some(32 << 10));
    let hop = LATENCY + f64::from(32 << 10) / BANDWIDTH;
    assert_near(
        seconds(&flat(), &chain, 8),
        WHOLE + LATENCY + 6.0 * hop,
        0.001,
    );
}

#[test]
fn every_plan_sends_its_planned_bytes_and_ends() {
    let operations = [
        Operation::Allreduce,
        Operation::Reduce,
        Operation::Allgather,
        Operation::Alltoall,
    ];
    for (operation, ranks) in operations
        .into_iter()
        .flat_map(|o| [1, 3, 8].map(|p| (o, p)))
    {
        for algorithm in Algorithm::all().filter(|a| a.is_plan() && a.supports(operation)) {
            let collective = Collective::new(operation, algorithm).segment(Some(256));
            for len in [0, ranks, 4800] {
                let price = price(&flat(), &collective, ranks, len, DType::F32).unwrap();
                let schedule = collective.schedule(ranks, len, DType::F32).unwrap();
                let planned: Vec<u64> = (0..ranks).map(|rank| schedule.bytes_sent(rank)).collect();
                assert_eq!(price.bytes_sent, planned, "{algorithm} {operation}");
                let ended = price.seconds.iter().all(|&seconds| seconds > 0.0);
                assert_eq!(ended, ranks > 1 && len > 0, "{algorithm} {operation}");
            }
        }
    }
}

#[test]
fn ranks_share_their_nodes_link_and_nodes_their_uplink() {
    let mut topology = Topology::flat(Wire::new(BANDWIDTH, 0.0));
    let alltoall = Collective::alltoall(Algorithm::DIRECT);
    (topology.ranks_per_node, topology.inside) = (4, Wire::new(1000.0 * BANDWIDTH, 0.0));
    // Each of a node's four ranks sends half its buffer to the other node.
    assert_near(seconds(&topology, &alltoall, 8), 2.0 * WHOLE, 0.02);
    // Shared memory, then one buffer's worth of a two-node allreduce.
    assert_near(
        seconds(&topology, &Collective::allreduce(Algorithm::AUTO), 8),
        WHOLE,
        0.02,
    );

    topology.ranks_per_node = 1;
    topology.uplinks.push(Uplink {
        nodes: 4,
        bandwidth: BANDWIDTH / 2.0,
        latency: 0.0,
    });
    assert_near(seconds(&topology, &alltoall, 8), 4.0 * WHOLE, 0.02);
    topology.uplinks.push(Uplink {
        nodes: 8,
        bandwidth: BANDWIDTH / 10.0,
        latency: 0.04,
    });
    let there_and_back = Collective::new(Operation::Latency, Algorithm::DIRECT).segment(Some(0));
    assert_near(
        seconds(&topology, &there_and_back, 16),
        2.0 * (0.04 + 10.0 * WHOLE),
        0.001,
    );
}

#[test]
fn processors_pay_for_messages_and_sums() {
    let mut topology = Topology::flat(Wire::new(f64::INFINITY, LATENCY));
    (topology.network.overhead, topology.network.copy_rate) = (1e-3, BANDWIDTH);
    topology.reduce_rate = BANDWIDTH;
    // Each rank handles one buffer going out and one coming in, and adds one.
    assert_near(
        seconds(&topology, &whole_chunks("mesh"), 2),
        LATENCY + 2e-3 + 3.0 * WHOLE,
        0.001,
    );
}

#[test]
fn a_folded_simulation_is_close_to_the_full_one() {
    let mut profiles = Profiles::default();
    for algorithm in ["ring", "halving-doubling", "double-tree", "ps"] {
        for ranks in [8, 48] {
            let collective = Collective::allreduce(algorithm.parse().unwrap());
            let mut folded = Simulation::new(&flat(), ranks).folded(1, &mut profiles);
            let members: Vec<usize> = (0..ranks).collect();
            let call = folded
                .define(&collective, &members, LEN, &[], DType::F32)
                .unwrap();
            folded.start(call, Notice { rank: 0, token: 7 });
            assert_eq!(folded.advance(), Some(Notice { rank: 0, token: 7 }));
            assert_near(folded.now(), seconds(&flat(), &collective, ranks), 0.25);
        }
    }
}

#[test]
fn a_librarys_call_is_refused() {
    let error = price(
        &flat(),
        &Collective::allreduce(Algorithm::MPI),
        2,
        LEN,
        DType::F32,
    );
    assert_fails(error, "cannot be simulated");
}
