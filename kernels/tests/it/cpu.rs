//! The CPU device.

use std::cell::Cell;
use std::rc::Rc;

use dmlbench_kernels::probe::{Probe, Problem};
use dmlbench_kernels::transformer::{Attention, Call, Embedding, Logits, Operation};
use dmlbench_kernels::{
    DType, Device, DeviceOptions, Gemm, Kernel, Precision, Sgd, Span, SpanMut, Update, open,
};

use crate::{optimizer, reference, special_values, transformer};

fn cpu(threads: usize) -> Box<dyn Device> {
    open(&DeviceOptions {
        threads,
        ..DeviceOptions::default()
    })
    .unwrap()
}

#[test]
fn every_kernel_matches_its_reference() {
    reference::verify(cpu(1).as_mut(), reference::all(DType::F32));
}

#[test]
fn a_transformers_kernels_match_their_references() {
    transformer::check_all(cpu(1).as_mut());
}

#[test]
fn tokens_and_labels_outside_the_vocabulary_name_nothing() {
    let mut device = cpu(1);
    let mut run = |operation, inputs: &[Span], outputs: Vec<SpanMut>| {
        let inputs = inputs.to_vec();
        device
            .run(Kernel::Transformer(Call {
                operation,
                inputs,
                outputs,
            }))
            .unwrap()
    };
    let tokens: Span = [i32::MIN, -1, 1, 2, i32::MAX].as_slice().into();
    let floats = |values: &'static [f32]| Span::from(values);

    let of = Embedding {
        batch: 1,
        sequence: 5,
        width: 1,
        first: 0,
        entries: 2,
        positions: 0,
    };
    let (mut rows, mut table) = ([f32::NAN; 5], [f32::NAN; 2]);
    let inputs = [tokens, floats(&[7.0, 8.0]), floats(&[])];
    run(
        Operation::Embed(of),
        &inputs,
        vec![rows.as_mut_slice().into()],
    );
    assert_eq!(rows, [0.0, 0.0, 8.0, 0.0, 0.0]);
    let (accumulate, inputs) = ([false; 2], [tokens, floats(&[1.0, 2.0, 3.0, 4.0, 5.0])]);
    let outputs = vec![table.as_mut_slice().into(), <&mut [f32]>::default().into()];
    run(
        Operation::EmbedBackward { of, accumulate },
        &inputs,
        outputs,
    );
    assert_eq!(table, [0.0, 3.0]);

    // Token 2 is the padding's.
    let of = Logits {
        rows: 5,
        width: 3,
        first: 0,
        valid: 2,
    };
    let (mut logits, mut parts, mut totals) = ([1.0f32; 15], [f32::NAN; 20], [0.0f64; 2]);
    let inputs = [logits.as_slice().into(), tokens];
    run(
        Operation::LossParts(of),
        &inputs,
        vec![parts.as_mut_slice().into()],
    );
    let finish = transformer::whole_loss(of, 2.0);
    let outputs = vec![logits.as_mut_slice().into(), totals.as_mut_slice().into()];
    run(finish, &[parts.as_slice().into(), tokens], outputs);
    let mut expected = [[1.0, 1.0, 0.0]; 5];
    expected[2][1] = -1.0;
    assert_eq!(logits, expected.as_flattened());
}

#[test]
fn special_values_are_kept() {
    special_values::check_all(cpu(1).as_mut());
}

#[test]
fn the_optimizer_follows_pytorch() {
    optimizer::check_all(cpu(1).as_mut());
}

#[test]
fn the_reference_check_catches_each_kind_of_fault() {
    let problem = Problem::Copy {
        len: 9,
        from: DType::F32,
        to: DType::F32,
    };
    for (error, message) in [
        (0.0, None),
        (1e-4, Some("instead of")),
        (f32::NAN, Some("NaN as element 8")),
    ] {
        let outcome = Probe::verified_with(cpu(1).as_mut(), problem, &mut |inputs, output| {
            let output = output.into_slice::<f32>()?;
            output.copy_from_slice(inputs[0].as_slice()?);
            output[8] += error;
            Ok(())
        });
        match (outcome, message) {
            (Ok(_), None) => {}
            (Err(found), Some(message)) => assert!(found.to_string().contains(message), "{found}"),
            (outcome, _) => panic!("an error of {error} gave {outcome:?}"),
        }
    }
    assert!(Probe::verified_with(cpu(1).as_mut(), problem, &mut |_, _| Ok(())).is_err());
}

#[test]
fn long_products_and_attention_poll_often() {
    let product = Problem::Gemm {
        gemm: Gemm::new(256, 512, 512),
        input: DType::F32,
        output: DType::F32,
    };
    let heads = Attention {
        batch: 1,
        sequence: 256,
        heads: 2,
        kv_heads: 1,
        head_width: 64,
        scale: 0.125,
    };
    for (problem, least) in [
        (product, 16),
        (Problem::Transformer(Operation::Attend(heads)), 4),
        (Problem::Transformer(Operation::AttendBackward(heads)), 8),
    ] {
        let polls = Rc::new(Cell::new(0));
        let (counter, mut device) = (Rc::clone(&polls), cpu(1));
        device.set_poll(Some(Box::new(move || counter.set(counter.get() + 1))));
        Probe::verified(device.as_mut(), problem).unwrap();
        assert!(polls.get() >= least, "{} polls in {problem:?}", polls.get());
    }
}

#[test]
fn decaying_values_never_become_subnormal() {
    let mut device = cpu(1);
    let rule = Sgd {
        learning_rate: 0.5,
        momentum: 0.5,
        weight_decay: 0.5,
        gradient_scale: 1.0,
    };
    let (mut weights, mut velocity) = ([1.0f32], [1.0f32]);
    for _ in 0..1000 {
        let (gradient, weight, speed) = (
            [0.0f32].as_slice().into(),
            weights.as_mut_slice().into(),
            velocity.as_mut_slice().into(),
        );
        device
            .update(Update {
                rule,
                gradient,
                weights: weight,
                velocity: Some(speed),
                shadow: None,
            })
            .unwrap();
        assert!(!weights[0].is_subnormal() && !velocity[0].is_subnormal());
    }
    assert!(weights[0].abs() < 1e-25);
    let (_, _, gradient) = special_values::loss_of(device.as_mut(), &[0.0, -90.0, -100.0], 0);
    assert!(
        gradient
            .iter()
            .all(|value| *value == 0.0 || value.abs() > 1e-19),
        "{gradient:?}"
    );
}

#[test]
fn options_that_the_cpu_cannot_meet_are_refused() {
    let refusal = |options| open(&options).err().unwrap().to_string();
    let default = DeviceOptions::default();
    assert!(
        refusal(DeviceOptions {
            precision: Precision::Bf16,
            ..default
        })
        .contains("--device cuda")
    );
    assert!(
        refusal(DeviceOptions {
            threads: 0,
            ..default
        })
        .contains("threads")
    );
}
