//! The same checks between real MPI processes. Each test starts itself again as the ranks.

use std::process::{Command, Output};

use dmlbench_collectives::{Algorithm, Communicator, Operation, mpi_library, run_mpi};

use crate::{Outcome, failure, messages, values};

const IS_RANK: &str = "DMLBENCH_TEST_RANK";

/// In the test's own process, launches the ranks and returns how that ended. In those, runs `body`.
pub(crate) fn launch(ranks: usize, body: fn(&Communicator) -> Outcome) -> Option<Output> {
    if std::env::var_os(IS_RANK).is_some() {
        run_mpi(body).unwrap();
        return None;
    }
    let default = if mpi_library().contains("MPICH") {
        "mpiexec.mpich"
    } else {
        "mpiexec"
    };
    let output = Command::new(std::env::var("MPIEXEC").unwrap_or(default.into()))
        .args(["-n", &ranks.to_string()])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
            "--include-ignored",
        ])
        .envs(
            [
                IS_RANK,
                "OMPI_ALLOW_RUN_AS_ROOT",
                "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            ]
            .map(|k| (k, "1")),
        )
        .env("OMPI_MCA_rmaps_base_oversubscribe", "1")
        .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
        .env("MPIEXEC_TIMEOUT", "120")
        .output()
        .expect("mpiexec, or the launcher named by MPIEXEC, is installed");
    Some(output)
}

#[test]
fn everything_works_between_processes() {
    let Some(output) = launch(3, |world| {
        values::every_algorithm(world, true)?;
        values::every_type_and_operator(world, Algorithm::MPI)?;
        if mpi_library().contains("Open MPI") {
            let force = |name| world.with_library_algorithm(Operation::Allreduce, name, 1024);
            failure::allreduce(&force("tree")?, Algorithm::MPI, 5000)?;
            assert!(force("rnig").is_err_and(|error| error.to_string().contains("segmented_ring")));
        }
        values::shared_memory(world)?;
        values::uneven_allgather(world, Algorithm::MPI)?;
        values::many_in_flight(world)?;
        for group in [
            world.clone(),
            world
                .with_ranks_per_node(1)?
                .with_link("10Gbit,20us".parse()?)?,
        ] {
            messages::buffers(&group)?;
            messages::mail(&group)?;
            messages::helpers(&group)?;
        }
        println!("a world of {}", world.ranks());
        Ok(())
    }) else {
        return;
    };
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(
        String::from_utf8_lossy(&output.stdout)
            .matches("a world of 3")
            .count(),
        3
    );
}

#[test]
fn a_panic_ends_every_process() {
    let Some(output) = launch(2, |world| {
        assert_ne!(world.rank(), 0, "on purpose");
        failure::allreduce(world, Algorithm::MPI, 10)
    }) else {
        return;
    };
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert_eq!(
        messages.matches("error: rank 0: panicked").count(),
        1,
        "{messages}"
    );
}
