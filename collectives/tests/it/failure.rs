//! One failing rank ends all, with one message.

use dmlbench_collectives::{Algorithm, Collective, Communicator, Operation, run_threads};

use crate::Outcome;

pub(crate) fn allreduce(communicator: &Communicator, algorithm: Algorithm, len: usize) -> Outcome {
    let mut values = vec![1f32; len];
    Ok(communicator.run(
        &Collective::allreduce(algorithm),
        values.as_mut_slice().into(),
    )?)
}

#[test]
fn a_panic_or_an_error_ends_the_ranks_that_wait() {
    for algorithm in [Algorithm::RING, Algorithm::SHM] {
        let failure = |fail: fn() -> Outcome| {
            let ended = run_threads(4, |communicator| {
                allreduce(communicator, algorithm, 10_000)?;
                if communicator.rank() == 2 {
                    fail()?;
                }
                allreduce(communicator, algorithm, 10_000)
            });
            ended.unwrap_err().to_string()
        };
        assert_eq!(
            failure(|| panic!("on purpose")),
            "rank 2: panicked: on purpose"
        );
        assert_eq!(failure(|| Err("no data".into())), "rank 2: no data");
    }
}

#[test]
fn ranks_with_different_lengths_fail_instead_of_hanging() {
    for (algorithm, lengths) in [
        (Algorithm::RING, [8, 10]),
        (Algorithm::SHM, [8, 10]),
        (Algorithm::SHM, [8, 90_000]),
        (Algorithm::SHM, [5000, 5002]),
    ] {
        let ended = run_threads(2, |c| allreduce(c, algorithm, lengths[c.rank()]));
        let error = ended.unwrap_err().to_string();
        assert!(
            error.contains("disagree") || error.contains("to a receive of"),
            "{error}"
        );
    }
}

#[test]
fn impossible_collectives_are_refused_with_the_alternatives() {
    let refusal = |collective: Collective| collective.check(4).unwrap_err().to_string();
    assert!(refusal(Collective::new(Operation::Alltoall, Algorithm::TREE)).contains("pairwise"));
    assert!(refusal(Collective::broadcast(Algorithm::TREE, 4)).contains("0 to 3"));
    assert!(refusal(Collective::allreduce(Algorithm::RING).servers(1)).contains("only `ps`"));
    assert!(refusal(Collective::allreduce(Algorithm::PS).servers(4)).contains("none of 4"));
    assert!(
        "rnig"
            .parse::<Algorithm>()
            .unwrap_err()
            .to_string()
            .contains("ring, tree")
    );
    let without_mpi = run_threads(2, |communicator| allreduce(communicator, Algorithm::MPI, 1));
    assert!(
        without_mpi
            .unwrap_err()
            .to_string()
            .contains("needs the MPI transport")
    );
}
