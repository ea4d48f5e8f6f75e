//! The CUDA device. `ci/gpu-tests.sh` runs the tests that need a GPU on the emulator.

use dmlbench_kernels::probe::{Pass, Probe, Problem};
use dmlbench_kernels::transformer::{
    Attention, Embedding, Logits, Nonlinearity, NonlinearityKind, Norm, NormKind, Operation,
};
use dmlbench_kernels::{
    Activation, Buffer, Conv, DType, Device, DeviceKind, DeviceOptions, Error, Gemm, Image, Layer,
    Mark, Precision, ReduceOp, Reduction, Replay, Result, open,
};

use crate::{optimizer, reference, special_values, transformer};

fn try_gpu(precision: Precision) -> Result<Box<dyn Device>> {
    open(&DeviceOptions {
        kind: DeviceKind::Cuda,
        precision,
        ..DeviceOptions::default()
    })
}

fn gpu(precision: Precision) -> Box<dyn Device> {
    try_gpu(precision).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn opening_gives_a_gpu_or_says_what_is_missing() {
    match try_gpu(Precision::Fp32) {
        Ok(device) => assert!(device.info().uuid.is_some()),
        Err(error @ Error::NoDriver(_)) => {
            assert!(error.to_string().starts_with("no CUDA driver was found"))
        }
        Err(error) => assert!(
            matches!(error, Error::MissingLibrary(_) | Error::Unsupported(_)),
            "{error}"
        ),
    }
}

macro_rules! in_each_precision {
    ($($name:ident => $check:expr;)*) => {$(
        mod $name {
            use super::*;

            in_each_precision!(@test fp32, Fp32, $check);
            in_each_precision!(@test tf32, Tf32, $check);
            in_each_precision!(@test bf16, Bf16, $check);
        }
    )*};
    (@test $name:ident, $precision:ident, $check:expr) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            let check: fn(&mut dyn Device) = $check;
            check(gpu(Precision::$precision).as_mut());
        }
    };
}

in_each_precision! {
    products => |device| {
        let dtype = device.info().precision.dtype();
        reference::verify(device, reference::products(dtype));
    };
    dense_layers => |device| reference::verify(device, reference::dense_layers());
    convolutions => |device| reference::verify(device, reference::convolutions());
    own_kernels => |device| {
        use reference::{copies, gathers, losses, norms, pools, steps, updates};
        let problems = [pools(), losses(), updates(), steps(), norms(), gathers(), copies()];
        reference::verify(device, problems.concat());
        special_values::check_all(device);
    };
    every_method => every_method_is_right_and_repeatable;
    transformers => transformer::check_all;
    transformers_in_graphs => transformers_run_on_two_lanes_of_a_graph;
}

/// Tuning hides all methods but the fastest, so this forces each in turn.
fn every_method_is_right_and_repeatable(device: &mut dyn Device) {
    let input = Image {
        height: 12,
        width: 10,
        channels: 16,
    };
    let conv = Conv {
        input,
        filters: 32,
        kernel: 3,
        stride: 1,
        padding: 1,
    };
    let layers = [
        (
            Layer::Dense {
                inputs: 1064,
                outputs: 10,
            },
            1100,
        ),
        (
            Layer::Dense {
                inputs: 264,
                outputs: 136,
            },
            72,
        ),
        (Layer::Conv(conv), 19),
    ];
    let passes = [
        Pass::Forward(Activation::Relu),
        Pass::BackwardInput(Activation::Relu),
        Pass::BackwardWeights { accumulate: true },
    ];
    for ((layer, batch), pass) in layers
        .into_iter()
        .flat_map(|layer| passes.map(|pass| (layer, pass)))
    {
        let problem = Problem::Layer {
            layer,
            batch,
            bias: true,
            pass,
        };
        check_every_method(device, problem);
    }
}

/// Gives the key of the choice that `problem`, which is new to the device, has led to.
fn check_every_method(device: &mut dyn Device, problem: Problem) -> String {
    let known = device.choices();
    Probe::verified(device, problem).unwrap();
    let key = device
        .choices()
        .into_keys()
        .find(|key| !known.contains_key(key))
        .unwrap();
    let is_past_the_last = |method| !check_method(device, problem, &key, method);
    assert!(
        (0..MOST_METHODS).any(is_past_the_last),
        "{key}: the methods never end"
    );
    key
}

/// More than any problem has.
const MOST_METHODS: usize = 100;

/// Answers whether there is such a method. Only a library may refuse one: ours have to work.
fn check_method(device: &mut dyn Device, problem: Problem, key: &str, method: usize) -> bool {
    device.adopt(&[(key.to_owned(), method.to_string())].into());
    let mut run = || Probe::verified(device, problem)?.output_bytes(device);
    match (run(), run()) {
        (Ok(first), Ok(second)) => assert!(first == second, "{key}: method {method} varies"),
        (Err(Error::Refused { cause, .. }), Err(Error::Refused { .. })) => {
            eprintln!("{key}: the library refuses method {method}: {cause}")
        }
        (Err(error), _) | (_, Err(error)) => panic!("{key}, method {method}: {error}"),
    }
    // A choice past the last method is tuned afresh.
    device.choices()[key] == method.to_string()
}

/// A shape that cuDNN's fused attention takes.
const FUSED: Attention = Attention {
    batch: 2,
    sequence: 24,
    heads: 4,
    kv_heads: 2,
    head_width: 16,
    scale: 0.25,
};

/// Scratch that the lanes shared would be a race, and a wait for the host would spoil the graph.
fn transformers_run_on_two_lanes_of_a_graph(device: &mut dyn Device) {
    let (rows, width) = (40, 16);
    let embedding = Embedding {
        batch: 5,
        sequence: 8,
        width,
        first: 3,
        entries: 7,
        positions: 9,
    };
    let norm = Norm {
        kind: NormKind::Layer,
        rows,
        width,
        eps: 1e-5,
    };
    let gated = Nonlinearity {
        kind: NonlinearityKind::SwiGlu,
        rows,
        width,
    };
    let logits = Logits {
        rows,
        width,
        first: 0,
        valid: 13,
    };
    let tiled = Attention {
        head_width: 6,
        ..FUSED
    };
    for operation in [
        Operation::Embed(embedding),
        Operation::EmbedBackward {
            of: embedding,
            accumulate: [true, false],
        },
        Operation::Norm(norm),
        Operation::NormBackward {
            of: norm,
            has_residual: true,
        },
        Operation::Rotate {
            of: FUSED,
            inverse: false,
        },
        Operation::Attend(FUSED),
        Operation::AttendBackward(FUSED),
        Operation::Attend(tiled),
        Operation::AttendBackward(tiled),
        Operation::Activate(gated),
        Operation::ActivateBackward(gated),
        Operation::LossParts(logits),
        transformer::whole_loss(logits, 0.5),
    ] {
        const LAUNCHES: usize = 3;
        let [mut direct, mut main, mut side] =
            [(); 3].map(|()| Probe::verified(device, Problem::Transformer(operation)).unwrap());
        direct.run(device, LAUNCHES).unwrap();
        let mut replay = Replay::default();
        for _ in 0..LAUNCHES {
            let mut body = |device: &mut dyn Device| {
                device.aside(0, &mut |device| side.run(device, 1))?;
                main.run(device, 1)
            };
            device.replay(&mut replay, &mut body).unwrap();
        }
        let [direct, main, side] =
            [direct, main, side].map(|probe| probe.output_bytes(device).unwrap());
        assert!(main == direct && side == direct, "{operation:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_engine_of_fused_attention_is_right_and_repeatable() {
    let mut device = gpu(Precision::Bf16);
    for operation in [Operation::Attend(FUSED), Operation::AttendBackward(FUSED)] {
        let key = check_every_method(device.as_mut(), Problem::Transformer(operation));
        assert!(key.contains("with cuDNN"), "{key}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn long_transformer_operands_take_several_rounds() {
    // More tokens than one sort takes, and more logits than a block loads at once.
    let embedding = Embedding {
        batch: 3,
        sequence: 1500,
        width: 4,
        first: 20,
        entries: 50,
        positions: 1500,
    };
    let logits = Logits {
        rows: 6,
        width: 18_048,
        first: 0,
        valid: 18_001,
    };
    let operations = [
        Operation::EmbedBackward {
            of: embedding,
            accumulate: [false; 2],
        },
        Operation::LossParts(logits),
        transformer::whole_loss(logits, 0.5),
    ];
    for precision in [Precision::Fp32, Precision::Bf16] {
        reference::verify(
            gpu(precision).as_mut(),
            operations.map(Problem::Transformer).into(),
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn reductions_and_updates_give_the_bits_of_the_cpu() {
    let mut devices = [
        open(&DeviceOptions::default()).unwrap(),
        gpu(Precision::Fp32),
    ];
    for problem in [
        reference::reductions(),
        reference::updates(),
        reference::steps(),
    ]
    .concat()
    {
        for shift in [0, 1] {
            let [on_cpu, on_gpu] = devices.each_mut().map(|device| {
                let probe = Probe::verified_misaligned(device.as_mut(), problem, shift);
                probe.unwrap().output_bytes(device.as_mut()).unwrap()
            });
            assert!(on_cpu == on_gpu, "{problem:?}, shifted by {shift}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_optimizer_follows_pytorch_with_the_scalars_of_the_cpu() {
    let (mut cpu, mut gpu) = (
        open(&DeviceOptions::default()).unwrap(),
        gpu(Precision::Fp32),
    );
    optimizer::check_all(gpu.as_mut());
    assert_eq!(
        optimizer::many_scalars(gpu.as_mut()),
        optimizer::many_scalars(cpu.as_mut())
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_replay_repeats_its_lanes_without_calling_its_body() {
    let mut device = gpu(Precision::Fp32);
    let [one, mut count, mut total] =
        [1i64, 0, 0].map(|value| device.upload([value].as_slice().into()).unwrap());
    let (add, mut replay, mut calls) = (Reduction::accumulate(ReduceOp::Sum), Replay::default(), 0);
    for _ in 0..100 {
        let mut body = |device: &mut dyn Device| {
            calls += 1;
            device.reduce(add, &[one.span()], count.span_mut())?;
            device.aside(7, &mut |device| {
                device.reduce(add, &[count.span()], total.span_mut())
            })
        };
        device.replay(&mut replay, &mut body).unwrap();
    }
    device.synchronize().unwrap();
    assert_eq!(
        (calls, total.span().to_vec::<i64>().unwrap()),
        (2, vec![5050])
    );
    assert!(
        gpu(Precision::Fp32)
            .replay(&mut replay, &mut |_| Ok(()))
            .is_err()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_mark_inside_a_replay_waits_for_that_launch() {
    let mut device = gpu(Precision::Fp32);
    let slow = Problem::Gemm {
        gemm: Gemm::new(1024, 1024, 1024),
        input: DType::F32,
        output: DType::F32,
    };
    let mut slow = Probe::verified(device.as_mut(), slow).unwrap();
    let [one, mut count] = [1i64, 0].map(|value| device.upload([value].as_slice().into()).unwrap());
    let (mut start, mut end, mut replay) = (Mark::default(), Mark::default(), Replay::default());
    for launch in 1..=5 {
        let mut body = |device: &mut dyn Device| {
            device.mark(&mut start)?;
            device.aside(0, &mut |device| {
                slow.run(device, 20)?;
                device.reduce(
                    Reduction::accumulate(ReduceOp::Sum),
                    &[one.span()],
                    count.span_mut(),
                )?;
                device.mark(&mut end)
            })
        };
        device.replay(&mut replay, &mut body).unwrap();
        while !end.is_reached().unwrap() {}
        assert_eq!(count.span().to_vec::<i64>().unwrap(), [launch]);
        assert!(!end.since(&start).unwrap().is_zero());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_device_survives_refusals() {
    let mut device = gpu(Precision::Fp32);
    let too_much = device.alloc(DType::U8, device.info().memory.unwrap() + 1);
    assert!(
        too_much
            .unwrap_err()
            .to_string()
            .starts_with("not enough memory on GPU")
    );

    let mut replay = Replay::default();
    device
        .replay(&mut replay, &mut |device| device.synchronize())
        .unwrap();
    let waits = device.replay(&mut replay, &mut |device| device.synchronize());
    assert!(waits.unwrap_err().to_string().contains("must not wait"));

    let mut pinned = Buffer::pinned(0, DType::I32, 2).unwrap();
    assert!(
        device.clear(pinned.span_mut()).is_err(),
        "it is on the host"
    );
    let values = device.upload([3, 4].as_slice().into()).unwrap();
    device.copy(values.span(), pinned.span_mut()).unwrap();
    assert_eq!(pinned.span().as_slice::<i32>().unwrap(), [3, 4]);
}
