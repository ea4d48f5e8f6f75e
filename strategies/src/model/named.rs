//! Models known by name.

/// The layer list of a named model.
pub(super) fn layer_list(name: &str) -> Option<String> {
    match name {
        "cnn" => Some(
            "input 1x28x28; conv 3x3 pad 1, 32 channels; relu; maxpool 2; \
             conv 3x3 pad 1, 64 channels; relu; maxpool 2; dense 128; relu; dense 10"
                .to_owned(),
        ),
        "vgg16" => Some(vgg(3)),
        "vgg19" => Some(vgg(4)),
        _ => None,
    }
}

/// Configurations D and E of Simonyan and Zisserman (2015), without dropout.
fn vgg(deep: usize) -> String {
    let blocks = [(2, 64), (2, 128), (deep, 256), (deep, 512), (deep, 512)];
    let features = blocks.map(|(convolutions, channels)| {
        format!("conv 3x3 pad 1, {channels} channels; relu;").repeat(convolutions) + "maxpool 2;"
    });
    format!(
        "input 3x224x224; {} dense 4096; relu; dense 4096; relu; dense 1000",
        features.concat()
    )
}
