//! Whatever safe code does, no rank writes to memory that another holds a reference to.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dmlbench_collectives::{Algorithm, Collective, run_threads};
use dmlbench_kernels::DType;

use crate::assert_fails;

#[test]
fn after_an_abort_no_peer_writes_to_the_buffer() {
    const LEN: usize = 3 << 20;
    let (failed, overwritten) = (AtomicUsize::new(0), AtomicUsize::new(0));
    for attempt in 0..8 {
        let ended = run_threads(3, |world| {
            let mut lease = world.shared_arena(DType::F32, LEN)?.lease(..)?;
            let shm = Collective::allreduce(Algorithm::SHM);
            world.run(&shm, lease.span_mut())?;
            if world.rank() == 0 {
                let world = world.clone();
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_micros(700 * attempt));
                    world.abort("cancelled")
                });
            }
            while world.run(&shm, lease.span_mut()).is_ok() {}
            failed.fetch_add(1, Relaxed);
            let values: &mut [f32] = lease.span_mut().into_slice()?;
            // The end of each rank's shard, which that rank writes last.
            let ends = [1, 2, 3].map(|shard| shard * LEN / 3 - 1);
            let mark = world.rank() as f32 + 0.5;
            ends.iter().for_each(|&end| values[end] = mark);
            black_box(&mut *values);
            std::thread::sleep(Duration::from_millis(40));
            black_box(&mut *values);
            overwritten.fetch_add(
                ends.iter().filter(|&&end| values[end] != mark).count(),
                Relaxed,
            );
            Ok(())
        });
        assert_eq!(ended.unwrap_err().to_string(), "rank 0: cancelled");
    }
    assert!(failed.into_inner() > 0);
    assert_eq!(overwritten.into_inner(), 0);
}

#[test]
fn ranks_with_different_types_do_not_share_out_one_window() {
    let ended = run_threads(3, |world| {
        let (dtype, len) = [(DType::F32, 2002), (DType::F64, 1001)][world.rank() % 2];
        let mut lease = world.shared_arena(dtype, len)?.lease(..)?;
        Ok(world.run(&Collective::allreduce(Algorithm::SHM), lease.span_mut())?)
    });
    assert_fails(ended, "disagree");
}

#[test]
fn one_ranks_arena_never_becomes_anothers_staging_memory() {
    let ended = run_threads(2, |world| {
        if world.rank() == 0 {
            return Ok(world.shared_arena(DType::F32, 1 << 20).map(drop)?);
        }
        crate::failure::allreduce(world, Algorithm::HIERARCHICAL, 10_000)
    });
    assert_fails(ended, "disagree on the call");
}
