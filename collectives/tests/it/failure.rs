//! One failing rank ends all, with one message.

use dmlbench_collectives::{Algorithm, Collective, Communicator, Operation, run_threads};

use crate::{Outcome, assert_fails};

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

/// The last rank leaves out the second of two allreduces.
pub(crate) fn last_rank_skips(communicator: &Communicator, algorithm: Algorithm) -> Outcome {
    let calls = 1 + usize::from(communicator.rank() + 1 < communicator.ranks());
    (0..calls).try_for_each(|_| allreduce(communicator, algorithm, 10_000))
}

#[test]
fn a_rank_that_returns_early_ends_those_that_wait() {
    for algorithm in [Algorithm::RING, Algorithm::SHM] {
        let error = run_threads(3, |world| last_rank_skips(world, algorithm)).unwrap_err();
        assert!(error.to_string().contains("rank 2 has returned"), "{error}");
        let in_a_subgroup = run_threads(4, |world| match world.rank() {
            1 | 3 => last_rank_skips(&world.subgroup(&[3, 1])?, algorithm),
            _ => Ok(()),
        });
        let error = in_a_subgroup.unwrap_err();
        assert!(error.to_string().contains("rank 1 has returned"), "{error}");
    }
}

#[test]
fn a_rank_may_return_long_before_others_have_used_what_it_gave() {
    let received = run_threads(3, |world| {
        let broadcast = Collective::broadcast(Algorithm::SHM, 0);
        let mut values = [world.rank() as i32 + 7];
        world.run(&broadcast, values.as_mut_slice().into())?;
        // Rank 1 then waits for rank 2 for long enough to read the shutdown notice of rank 0.
        match world.rank() {
            1 => drop(world.fetch(Some(2), 0)?),
            2 => {
                std::thread::sleep(std::time::Duration::from_millis(300));
                world.post(1, 0, Vec::new())?;
            }
            _ => {}
        }
        Ok(values[0])
    });
    assert_eq!(received.unwrap(), [7; 3]);
}

#[test]
fn a_broadcast_through_shared_memory_compares_lengths() {
    for lengths in [[8, 10], [0, 1], [90_000, 8]] {
        let ended = run_threads(2, |world| {
            let mut values = vec![0f32; lengths[world.rank()]];
            let broadcast = Collective::broadcast(Algorithm::SHM, 0);
            Ok(world.run(&broadcast, values.as_mut_slice().into())?)
        });
        assert_fails(ended, "disagree");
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
    assert_fails("rnig".parse::<Algorithm>(), "ring, tree");
    let without_mpi = run_threads(2, |communicator| allreduce(communicator, Algorithm::MPI, 1));
    assert_fails(without_mpi, "needs the MPI transport");
}

#[test]
fn counts_that_do_not_fill_the_buffer_are_refused() {
    for counts in [[1, 2], [usize::MAX, 3]] {
        let ended = run_threads(2, |world| {
            let allgather = Collective::allgather(Algorithm::RING);
            Ok(world.run_uneven(&allgather, [0f32; 2].as_mut_slice().into(), &counts)?)
        });
        assert_fails(ended, "adding up to 2 elements");
    }
}
