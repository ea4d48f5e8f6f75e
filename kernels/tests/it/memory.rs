//! Buffers, spans and leases, and the checks on a kernel's arguments.

use dmlbench_kernels::{
    ALIGNMENT, Arena, Buffer, DType, DeviceOptions, Error, Gemm, Place, Span, open,
};

#[test]
fn a_buffer_is_aligned_and_zeroed() {
    for len in [0, 1, 1000] {
        let buffer = Buffer::zeroed(Place::Host, DType::F32, len).unwrap();
        assert_eq!(buffer.span().as_ptr().addr() % ALIGNMENT, 0);
        assert_eq!(buffer.span().to_vec::<f32>().unwrap(), vec![0.0; len]);
    }
}

#[test]
fn an_impossible_allocation_is_an_error() {
    for len in [1 << 58, usize::MAX] {
        let refused = Buffer::zeroed(Place::Host, DType::F32, len);
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    }
}

#[test]
fn a_span_is_read_only_as_its_own_type() {
    let span = Span::from([1.0f32, 2.0].as_slice());
    assert!(span.as_slice::<i32>().is_err());
    let bytes = span.cast(DType::U8).unwrap();
    assert_eq!(
        bytes
            .slice(4..)
            .cast(DType::F32)
            .unwrap()
            .as_slice::<f32>()
            .unwrap(),
        [2.0]
    );
    assert!(bytes.slice(1..5).cast(DType::F32).is_err(), "unaligned");
    assert!(bytes.slice(..6).cast(DType::F32).is_err(), "not whole");
}

#[test]
fn leases_never_overlap() {
    let arena = Arena::zeroed(Place::Host, DType::I32, 10).unwrap();
    let mut middle = arena.lease(3..6).unwrap();
    for range in [0..4, 5..10, 4..5, 0..10] {
        assert!(matches!(arena.lease(range), Err(Error::Leased { .. })));
    }
    for range in [0..3, 6..10, 4..4] {
        arena.lease(range).unwrap();
    }
    assert!(
        arena.lease(3..6).is_err(),
        "its neighbours' return freed it"
    );

    middle.span_mut().into_slice::<i32>().unwrap().fill(7);
    drop(middle);
    let whole = arena.lease(..).unwrap();
    drop(arena);
    assert_eq!(
        whole.span().to_vec::<i32>().unwrap(),
        [0, 0, 0, 7, 7, 7, 0, 0, 0, 0]
    );
}

#[test]
fn a_wrong_argument_is_named() {
    let mut device = open(&DeviceOptions::default()).unwrap();
    let (short, mut c) = (Span::from([1.0f32].as_slice()), [0.0f32]);
    let refused = device.gemm(&Gemm::new(1, 1, 2), short, short, c.as_mut_slice().into());
    assert_eq!(
        refused.unwrap_err().to_string(),
        "gemm: A must be 2 f32 on the host, not 1 f32 on the host"
    );
}
