//! What every device does with NaN, infinities and indices out of range.

use dmlbench_kernels::{
    Activation, CrossEntropy, Device, Forward, Gather, Image, Layer, Pool, ReduceOp, Reduction,
};
use strum::VariantArray;

use crate::buffers::{activations, download, upload};

pub(crate) fn check_all(device: &mut dyn Device) {
    nan_survives_layers(device);
    nan_survives_reductions(device);
    the_loss_handles_extremes(device);
    a_row_outside_the_table_is_nan(device);
}

fn nan_survives_layers(device: &mut dyn Device) {
    let input = Image {
        height: 2,
        width: 2,
        channels: 1,
    };
    let dense = Layer::Dense {
        inputs: 4,
        outputs: 1,
    };
    let pool = Layer::MaxPool(Pool {
        input,
        kernel: 2,
        stride: 2,
    });
    for (layer, activation) in [
        (dense, Activation::Identity),
        (dense, Activation::Sigmoid),
        (pool, Activation::Identity),
    ] {
        let input = activations(device, &[1.0, f32::NAN, 3.0, 2.0, 1.0, 2.0, 3.0, 4.0]);
        let weights = activations(device, &vec![1.0; layer.weight_len()]);
        let bias = activations(device, &vec![1.0; layer.bias_len()]);
        let mut output = activations(device, &[0.0; 2]);
        let (input, weights, bias) = (input.span(), weights.span(), bias.span());
        device
            .forward(Forward {
                layer,
                batch: 2,
                activation,
                input,
                weights,
                bias,
                output: output.span_mut(),
            })
            .unwrap();
        let output = download(device, &output);
        assert!(
            output[0].is_nan() && output[1].is_finite(),
            "{layer:?} with {activation} gave {output:?}"
        );
    }
}

fn nan_survives_reductions(device: &mut dyn Device) {
    for &op in ReduceOp::VARIANTS {
        let first = upload(device, &[f32::NAN, 1.0, 2.0]);
        let second = upload(device, &[1.0, f32::NAN, 2.0]);
        let mut output = upload(device, &[0.0f32; 3]);
        device
            .reduce(
                Reduction::overwrite(op),
                &[first.span(), second.span()],
                output.span_mut(),
            )
            .unwrap();
        let is_nan: Vec<bool> = download(device, &output)
            .into_iter()
            .map(f32::is_nan)
            .collect();
        assert_eq!(is_nan, [true, true, false], "{op}");
    }
}

/// The loss, the count of correct rows and the gradient of one row.
pub(crate) fn loss_of(device: &mut dyn Device, logits: &[f32], label: i32) -> (f64, f64, Vec<f32>) {
    let (labels, mut totals) = (upload(device, &[label]), upload(device, &[0.0f64; 2]));
    let (input, mut gradient) = (activations(device, logits), activations(device, logits));
    device
        .cross_entropy(CrossEntropy {
            classes: logits.len(),
            scale: 1.0,
            logits: input.span(),
            labels: labels.span(),
            gradient: Some(gradient.span_mut()),
            totals: totals.span_mut(),
        })
        .unwrap();
    let gradient = download(device, &gradient);
    let totals = totals.span().to_vec::<f64>().unwrap();
    (totals[0], totals[1], gradient)
}

fn the_loss_handles_extremes(device: &mut dyn Device) {
    let (loss, correct, gradient) = loss_of(device, &[1024.0, -1024.0, 0.0], 1);
    assert_eq!(
        (loss, correct, &gradient[..2]),
        (2048.0, 0.0, [1.0, -1.0].as_slice())
    );
    assert_eq!(
        loss_of(device, &[2.0, 2.0], 0).1,
        1.0,
        "a tie goes to the first class"
    );
    assert_eq!(
        loss_of(device, &[2.0, 2.0], 1).1,
        0.0,
        "a tie goes to the first class"
    );
    for (logits, label) in [
        ([0.0, f32::NAN], 0),
        ([0.0, f32::INFINITY], 0),
        ([0.0, 1.0], 2),
        ([0.0, 1.0], -1),
    ] {
        assert!(
            !loss_of(device, &logits, label).0.is_finite(),
            "{logits:?} with label {label}"
        );
    }
}

fn a_row_outside_the_table_is_nan(device: &mut dyn Device) {
    let (table, order) = (upload(device, &[5u8, 6]), upload(device, &[1, 2, -1]));
    let (cursor, mut output) = (upload(device, &[0i64]), activations(device, &[0.0; 3]));
    let (table, order, cursor) = (table.span(), order.span(), cursor.span());
    device
        .gather(Gather {
            row_len: 1,
            table,
            scale: 1.0,
            order,
            cursor,
            offset: 0,
            output: output.span_mut(),
        })
        .unwrap();
    let output = download(device, &output);
    assert!(
        output[0] == 6.0 && output[1].is_nan() && output[2].is_nan(),
        "{output:?}"
    );
}
