//! Collectives allocate while they warm up, and not per call.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use dmlbench_collectives::{Algorithm, Collective, run_threads};
use dmlbench_kernels::DType;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn calls_do_not_allocate_in_the_steady_state() {
    const CALLS: usize = 300;
    for algorithm in [Algorithm::RING, Algorithm::PS, Algorithm::AUTO] {
        let counts = run_threads(2, |communicator| {
            let collective = Collective::allreduce(algorithm);
            let (arena, mut values) = (communicator.shared_arena(DType::F32, 999)?, [0f32; 999]);
            let mut calls = |count| {
                for _ in 0..count {
                    communicator.run(&collective, values.as_mut_slice().into())?;
                    communicator.wait(communicator.start(&collective, arena.lease(..)?)?)?;
                }
                Ok::<_, dmlbench_collectives::Error>(ALLOCATIONS.get())
            };
            let warm = calls(10)?;
            Ok(calls(CALLS)? - warm)
        });
        // The pool of messages between threads may still grow a little, as their timing varies.
        assert!(
            counts.unwrap().iter().all(|&count| count < CALLS / 10),
            "{algorithm}"
        );
    }
}
