//! A transformer's kernels on any device, on sizes that fit no block or vector.

use dmlbench_kernels::probe::Problem;
use dmlbench_kernels::transformer::{
    Attention, Call, Embedding, Logits, Nonlinearity, NonlinearityKind, Norm, NormKind, Operand,
    Operation,
};
use dmlbench_kernels::{Buffer, DType, Device, Kernel};

use crate::buffers::{activations, download, upload};
use crate::reference::verify;

const NORMS: [NormKind; 2] = [NormKind::Layer, NormKind::Rms];
const NONLINEARITIES: [NonlinearityKind; 3] = [
    NonlinearityKind::Gelu,
    NonlinearityKind::GeluTanh,
    NonlinearityKind::SwiGlu,
];

pub(crate) fn check_all(device: &mut dyn Device) {
    let operations = [
        embeddings(),
        norms(),
        attention(),
        nonlinearities(),
        losses(),
    ];
    let problems = operations.into_iter().flatten().map(Problem::Transformer);
    verify(device, problems.collect());
    nan_survives(device);
    nonlinearities_saturate(device);
}

fn embeddings() -> Vec<Operation> {
    // Batch, sequence, width, first token, entries and positions.
    let shapes = [
        (0, 3, 4, 0, 5, 3),
        (2, 0, 4, 0, 5, 2),
        (1, 1, 1, 0, 1, 1),
        (3, 7, 19, 0, 11, 0),
        (2, 33, 64, 5, 7, 40),
        (2, 5, 8, 3, 0, 5),
        (3, 101, 259, 40, 97, 101),
    ];
    let mut operations = Vec::new();
    for (batch, sequence, width, first, entries, positions) in shapes {
        let of = Embedding {
            batch,
            sequence,
            width,
            first,
            entries,
            positions,
        };
        operations.push(Operation::Embed(of));
        for accumulate in [[false, true], [true, false]] {
            operations.push(Operation::EmbedBackward { of, accumulate });
        }
    }
    operations
}

fn norms() -> Vec<Operation> {
    let shapes = [
        (0, 5),
        (3, 1),
        (1, 7),
        (70, 33),
        (300, 64),
        (9, 768),
        (3, 4099),
    ];
    let mut operations = Vec::new();
    for (rows, width) in shapes {
        for (kind, eps) in NORMS.into_iter().zip([1e-5, 0.01]) {
            let of = Norm {
                kind,
                rows,
                width,
                eps,
            };
            operations.push(Operation::Norm(of));
            for has_residual in [false, true] {
                operations.push(Operation::NormBackward { of, has_residual });
            }
        }
    }
    operations
}

fn attention() -> Vec<Operation> {
    // Batch, sequence, heads, heads of keys, their width and the scale. The greatest scale gives
    // scores whose exponentials overflow.
    let shapes = [
        (0, 4, 2, 1, 8, 1.0),
        (2, 0, 2, 1, 8, 1.0),
        (1, 1, 1, 1, 1, 1.0),
        (3, 1, 4, 2, 16, 0.25),
        (2, 7, 3, 3, 5, 2.0),
        (2, 19, 6, 2, 6, 1.0),
        (1, 64, 2, 2, 64, 0.125),
        (2, 67, 4, 1, 24, 1.0),
        (1, 45, 2, 1, 16, 32.0),
        (1, 33, 1, 1, 134, 0.25),
        (1, 141, 2, 1, 64, 0.5),
        (1, 290, 1, 1, 8, 2.0),
    ];
    let mut operations = Vec::new();
    for (batch, sequence, heads, kv_heads, head_width, scale) in shapes {
        let of = Attention {
            batch,
            sequence,
            heads,
            kv_heads,
            head_width,
            scale,
        };
        operations.extend([Operation::Attend(of), Operation::AttendBackward(of)]);
        if head_width % 2 == 0 {
            operations.extend([false, true].map(|inverse| Operation::Rotate { of, inverse }));
        }
    }
    operations
}

fn nonlinearities() -> Vec<Operation> {
    let mut operations = Vec::new();
    for (rows, width) in [(0, 3), (2, 0), (1, 1), (5, 7), (3, 64), (11, 1031)] {
        for kind in NONLINEARITIES {
            let of = Nonlinearity { kind, rows, width };
            operations.extend([Operation::Activate(of), Operation::ActivateBackward(of)]);
        }
    }
    operations
}

/// The loss of every row, on a rank that has the whole vocabulary.
pub(crate) fn whole_loss(of: Logits, gradient_scale: f32) -> Operation {
    Operation::LossFinish {
        of,
        ranks: 1,
        scored: of.rows,
        weight: 1.0,
        gradient_scale: Some(gradient_scale),
    }
}

fn losses() -> Vec<Operation> {
    // Rows, columns, those before the padding, the rank and the ranks.
    let shapes = [
        (0, 3, 3, 0, 1),
        (1, 1, 1, 0, 1),
        (300, 10, 10, 0, 1),
        (33, 72, 67, 0, 1),
        (20, 64, 64, 0, 2),
        (20, 131, 131, 1, 3),
        (20, 96, 5, 2, 4),
        (9, 8, 0, 3, 4),
        (7, 5003, 5001, 1, 2),
    ];
    let mut operations = Vec::new();
    for (rows, width, valid, rank, ranks) in shapes {
        let of = Logits {
            rows,
            width,
            first: rank * width,
            valid,
        };
        operations.push(Operation::LossParts(of));
        for (scored, gradient_scale) in [(rows, Some(0.125)), (rows / 2, None), (0, Some(3.0))] {
            operations.push(Operation::LossFinish {
                of,
                ranks,
                scored,
                weight: 0.3,
                gradient_scale,
            });
        }
    }
    operations
}

/// The first output, where the first input starts with `start` and all else is 1.
fn first_output(device: &mut dyn Device, operation: Operation, start: &[f32]) -> Vec<f32> {
    let signature = operation.signature(device.info().precision.dtype());
    let mut start = Some(start);
    let mut filled = |operand: &Operand| {
        let mut values = vec![1.0; operand.len];
        let start = start.take().unwrap_or_default();
        values[..start.len()].copy_from_slice(start);
        match operand.dtype {
            DType::F32 => upload(device, &values),
            DType::F64 => upload(device, &vec![1.0f64; operand.len]),
            DType::I32 => upload(device, &vec![1; operand.len]),
            _ => activations(device, &values),
        }
    };
    let inputs = Vec::from_iter(signature.inputs.iter().map(&mut filled));
    let mut outputs = Vec::from_iter(signature.outputs.iter().map(&mut filled));
    let call = Call {
        operation,
        inputs: inputs.iter().map(Buffer::span).collect(),
        outputs: outputs.iter_mut().map(Buffer::span_mut).collect(),
    };
    device.run(Kernel::Transformer(call)).unwrap();
    download(device, &outputs[0])
}

/// A NaN in the first row or sample reaches its results, and leaves those of the second alone.
fn nan_survives(device: &mut dyn Device) {
    let (rows, width) = (2, 8);
    let heads = Attention {
        batch: 2,
        sequence: 3,
        heads: 1,
        kv_heads: 1,
        head_width: width,
        scale: 0.125,
    };
    let logits = Logits {
        rows,
        width,
        first: 0,
        valid: width,
    };
    let mut operations = vec![
        Operation::Attend(heads),
        Operation::AttendBackward(heads),
        Operation::LossParts(logits),
        whole_loss(logits, 1.0),
    ];
    for kind in NORMS {
        let of = Norm {
            kind,
            rows,
            width,
            eps: 1e-5,
        };
        let has_residual = true;
        operations.extend([
            Operation::Norm(of),
            Operation::NormBackward { of, has_residual },
        ]);
    }
    for kind in NONLINEARITIES {
        let of = Nonlinearity { kind, rows, width };
        operations.extend([Operation::Activate(of), Operation::ActivateBackward(of)]);
    }
    for operation in operations {
        let output = first_output(device, operation, &[1.0, f32::NAN]);
        let (first, second) = output.split_at(output.len() / 2);
        assert!(
            first.iter().any(|x| x.is_nan()) && second.iter().all(|x| x.is_finite()),
            "{operation:?} gave {output:?}"
        );
    }
}

fn nonlinearities_saturate(device: &mut dyn Device) {
    let input = [-1048576.0, -128.0, 128.0, 1048576.0];
    for kind in NONLINEARITIES {
        let of = Nonlinearity {
            kind,
            rows: 1,
            width: input.len(),
        };
        for (operation, expected) in [
            (Operation::Activate(of), input.map(|x: f32| x.max(0.0))),
            (Operation::ActivateBackward(of), [0.0, 0.0, 1.0, 1.0]),
        ] {
            let output = first_output(device, operation, &input);
            let is_near = |(found, expected): (&f32, f32)| {
                (found - expected).abs() <= 1e-6 * (1.0 + expected)
            };
            assert!(
                output.iter().zip(expected).all(is_near),
                "{operation:?} gave {output:?}"
            );
        }
    }
}
