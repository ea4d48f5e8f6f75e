//! Descriptions of models.

use dmlbench_strategies::model::Model;

use crate::runs::model;

#[test]
fn named_models_have_their_published_sizes() {
    assert_eq!(model("vgg16").parameters(), 138_357_544);
    assert_eq!(model("VGG19").parameters(), 143_667_240);
    assert_eq!(model("cnn").parameters(), 421_642);
    let flops: f64 = model("vgg19")
        .layers()
        .iter()
        .map(|l| l.forward_flops())
        .sum();
    assert!((flops / 2.0 / 19.63e9 - 1.0).abs() < 1e-3);
}

#[test]
fn a_list_of_layers_describes_the_same_model() {
    let list = model("Input 5\n dense 6 # hidden\r\n sigmoid; dense 3;");
    assert_eq!(list.layers(), model("mlp-sigmoid:5-6-3").layers());
    assert_eq!(list.parameter_range(1..2), 36..57);
    let pooled =
        model("input 2x9x8; conv 3 stride 2 pad 1 channels 4; maxpool 3 stride 1; dense 5");
    assert_eq!(pooled.layers()[2].inputs(), 4 * 3 * 2);
    let typed = "\u{feff}input 2 x 9 × 8\rconv 3, stride=2, padding=1, channels=4 # a\r\
                 maxpool 3 stride 1\rlinear 5";
    assert_eq!(model(typed).layers(), pooled.layers());
}

#[test]
fn impossible_models_are_refused_with_the_cause() {
    let deep = format!("mlp:{}1", "1-".repeat(5000));
    let cases = [
        ("resnet", "not a known model"),
        ("mlp:784", "needs its inputs and its classes"),
        ("mlp:784-0-10", "`0` is not a whole number"),
        ("mlp:2000000000-2000000000", "at most"),
        (&deep, "at most 4096 layers"),
        (
            "input 2000000000x2000000000x2000000000; dense 1",
            "past the limit",
        ),
        ("dense 3", "begin with the shape"),
        (
            "input 9; maxpool 2; dense 1",
            "entry 2, `maxpool 2`: it needs an image",
        ),
        (
            "input 1x2x2; conv 3x3, 1 channels; dense 1",
            "larger than its 2x2 input",
        ),
        ("input 9; dense 3; relu", "end with a dense layer"),
        ("input 9; relu; dense 3", "an activation needs"),
    ];
    for (text, part) in cases {
        let message = text.parse::<Model>().unwrap_err().to_string();
        assert!(message.contains(part), "{message} lacks {part}");
    }
}
