//! Buffers on a GPU, which the ranks share. `ci/gpu-tests.sh` runs these on the emulator.

use dmlbench_collectives::{
    Algorithm, Collective, Communicator, Operation, Rule, Tuning, run_threads,
};
use dmlbench_kernels::{Buffer, DType, DeviceKind, Mark, Place};
use parking_lot::{Mutex, MutexGuard};

use crate::{Outcome, assert_fails, values};

/// Every algorithm but the two libraries', over the communicator and over an emulated link.
fn our_algorithms(world: &Communicator, paths: &[&str]) -> Outcome {
    let libraries = [Algorithm::MPI, Algorithm::NCCL];
    for algorithm in Algorithm::all().filter(|algorithm| !libraries.contains(algorithm)) {
        values::on_a_gpu(world, algorithm, 0)?;
        if algorithm.is_plan() {
            let path = world.path().unwrap();
            assert!(paths.iter().any(|words| path.contains(words)), "{path}");
        }
    }
    values::on_a_gpu(
        &world.with_link("10Gbit,20us".parse()?)?,
        Algorithm::RING,
        0,
    )?;
    a_short_message_leaves_the_rest(world)
}

fn a_short_message_leaves_the_rest(world: &Communicator) -> Outcome {
    let mut buffer = Buffer::zeroed(Place::Cuda(0), DType::I32, 3)?;
    dmlbench_kernels::copy(
        [world.rank() as i32; 3].as_slice().into(),
        buffer.span_mut(),
    )?;
    match world.rank() {
        1 => world.send(0, 1, buffer.span().slice(..2))?,
        0 => {
            let received = world.wait(world.start_receive(None, 1, buffer.into())?)?;
            assert_eq!(received.lease.span().to_vec::<i32>()?, [1, 1, 0]);
        }
        _ => {}
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn threads_copy_from_device_to_device() {
    run_threads(3, |world| our_algorithms(world, &["device-to-device"])).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
#[cfg(feature = "mpi")]
fn processes_exchange_device_buffers() {
    crate::mpi::passes(2, |world| {
        our_algorithms(world, &["pinned memory", "CUDA-aware"])?;
        values::on_a_gpu(world, Algorithm::MPI, 0)
    });
}

fn allreduce_with_nccl(world: &Communicator, place: Place) -> Outcome {
    let mut buffer = Buffer::zeroed(place, DType::F32, 8)?;
    Ok(world.run(&Collective::allreduce(Algorithm::NCCL), buffer.span_mut())?)
}

#[test]
fn nccl_refuses_host_memory() {
    let refusal = run_threads(2, |world| allreduce_with_nccl(world, Place::Host));
    assert_fails(refusal, "--device cuda");
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn nccl_runs_on_one_rank_and_refuses_a_shared_gpu() {
    let _gpu = take_gpus(1);
    run_threads(1, |world| values::on_a_gpu(world, Algorithm::NCCL, 0)).unwrap();
    let refusal = run_threads(2, |world| allreduce_with_nccl(world, Place::Cuda(0)));
    assert_fails(refusal, "ranks 0 and 1 share one");
}

/// The use of so many GPUs, if there are that many. Two tests' NCCL calls must not share one.
fn take_gpus(count: usize) -> Option<MutexGuard<'static, ()>> {
    static IN_USE: Mutex<()> = Mutex::new(());
    Buffer::zeroed(Place::Cuda(0), DType::U8, 1).unwrap();
    if Buffer::zeroed(Place::Cuda(count - 1), DType::U8, 1).is_err() {
        eprintln!("skipped: this needs {count} GPUs");
        return None;
    }
    Some(IN_USE.lock())
}

fn every_operation_by_nccl(world: &Communicator) -> Outcome {
    values::on_a_gpu(world, Algorithm::NCCL, world.rank())?;
    assert_eq!(world.path(), Some("NCCL"));
    Ok(())
}

#[test]
#[ignore = "needs GPUs and NCCL"]
fn nccl_does_every_operation_between_threads() {
    for ranks in [2, 3, 4] {
        if let Some(_gpus) = take_gpus(ranks) {
            run_threads(ranks, every_operation_by_nccl).unwrap();
        }
    }
}

#[test]
#[ignore = "needs GPUs and NCCL"]
#[cfg(feature = "mpi")]
fn nccl_does_every_operation_between_processes() {
    if let Some(_gpus) = take_gpus(2) {
        crate::mpi::passes(2, every_operation_by_nccl);
    }
}

#[test]
#[ignore = "needs GPUs and NCCL"]
fn auto_is_nccl_only_where_each_rank_has_a_gpu_and_no_link() {
    let is_nccl = |group: &Communicator, gpu| -> Outcome<bool> {
        let mut buffer = Buffer::zeroed(Place::Cuda(gpu), DType::F32, 8)?;
        group.run(&Collective::allreduce(Algorithm::AUTO), buffer.span_mut())?;
        Ok(group.path() == Some("NCCL"))
    };
    let ranks = |world: &Communicator| {
        let (own, group) = (world.rank(), || world.subgroup(&[0, 1]));
        assert!(is_nccl(world, own)?);
        assert!(!is_nccl(&group()?, 0)?);
        assert!(!is_nccl(&world.with_link("10Gbit".parse()?)?, own)?);

        let mut rule = Rule::new(Operation::Allreduce, 2, 1, 0);
        rule.algo = Algorithm::RING;
        for (device, stays) in [(DeviceKind::Cpu, true), (DeviceKind::Cuda, false)] {
            let mut tuning = Tuning::default();
            rule.device = device;
            tuning.rules.push(rule.clone());
            assert_eq!(is_nccl(&world.with_tuning(tuning), own)?, stays);
        }
        Ok(())
    };
    if let Some(_gpus) = take_gpus(2) {
        run_threads(2, ranks).unwrap();
    }
}

/// Rank 1 gets to its call on `first` last, since that is queued behind a ring's.
#[test]
#[ignore = "needs GPUs and NCCL"]
fn calls_of_two_groups_reach_nccl_in_the_order_of_their_starts() {
    let ranks = |first: &Communicator| {
        let second = first.subgroup(&[1, 0])?;
        let place = Place::Cuda(first.rank());
        let start = |group: &Communicator, algorithm, value: f32| -> Outcome<_> {
            let mut buffer = Buffer::zeroed(place, DType::F32, 1)?;
            dmlbench_kernels::copy([value].as_slice().into(), buffer.span_mut())?;
            Ok(group.start(&Collective::allreduce(algorithm), buffer.into())?)
        };
        for group in [first, &second] {
            group.wait(start(group, Algorithm::NCCL, 0.0)?)?;
        }
        if first.rank() == 0 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        let requests = [
            start(first, Algorithm::RING, 1.0)?,
            start(first, Algorithm::NCCL, 2.0)?,
            start(&second, Algorithm::NCCL, 3.0)?,
        ];
        for (request, sum) in requests.into_iter().zip([2.0, 4.0, 6.0]) {
            assert_eq!(first.wait(request)?.lease.span().to_vec::<f32>()?, [sum]);
        }
        Ok(())
    };
    if let Some(_gpus) = take_gpus(2) {
        run_threads(2, ranks).unwrap();
    }
}

#[test]
#[ignore = "needs GPUs and NCCL"]
fn a_failure_frees_a_rank_that_waits_for_its_gpu() {
    let ranks = |world: &Communicator| {
        let place = Place::Cuda(world.rank());
        let (nccl, mut buffer) = (world.nccl(place)?, Buffer::zeroed(place, DType::F32, 8)?);
        let sum = Collective::allreduce(Algorithm::NCCL);
        nccl.queue(&sum, None, buffer.span_mut(), &[])?;
        nccl.synchronize()?;
        if world.rank() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            return Err("planted".into());
        }
        let mut end = Mark::default();
        nccl.queue(&sum, None, buffer.span_mut(), &[])?;
        nccl.mark(&mut end)?;
        Ok(end.wait()?)
    };
    if let Some(_gpus) = take_gpus(2) {
        let failure = run_threads(2, ranks).unwrap_err().to_string();
        assert_eq!(failure, "rank 1: planted");
    }
}
