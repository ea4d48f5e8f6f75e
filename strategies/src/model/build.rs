//! From items to layers: infers shapes, places parameters and enforces the limits.

use dmlbench_kernels::{Activation, Conv, Image, Layer as Operation, Pool};

use super::parse::{Item, Window};
use super::{Layer, MAX_LAYERS, MAX_PARAMETERS, MAX_WIDTH, image};

struct Chain {
    layers: Vec<Layer>,
    shape: Image,
    /// Whether PyTorch would hold an image here, and need an `nn.Flatten` before a dense layer.
    is_image: bool,
    modules: usize,
}

/// The shape of a sample, and the layers.
pub(super) fn layers(items: &[(String, Item)]) -> Result<(Image, Vec<Layer>), String> {
    let Some((&(_, Item::Input(input)), rest)) = items.split_first() else {
        return Err(
            "begin with the shape of a sample, as in `input 784` or `input 1x28x28`".into(),
        );
    };
    let mut chain = Chain {
        layers: Vec::new(),
        shape: within_limit(input)?,
        is_image: input.elements() > input.channels,
        modules: 0,
    };
    for (position, (text, item)) in rest.iter().enumerate() {
        chain
            .push(*item)
            .map_err(|cause| format!("entry {}, `{text}`: {cause}", position + 2))?;
    }
    match chain.layers.last() {
        Some(Layer {
            operation: Operation::Dense { .. },
            activation: Activation::Identity,
            ..
        }) => Ok((input, chain.layers)),
        _ => Err("end with a dense layer and no activation: the loss applies the softmax".into()),
    }
}

impl Chain {
    fn push(&mut self, item: Item) -> Result<(), String> {
        let input = self.shape;
        match item {
            Item::Input(_) => return Err("a model has one input".into()),
            Item::Flatten => self.is_image = false,
            Item::Activation(activation) => self.activate(activation)?,
            Item::Dense(outputs) => {
                self.modules += usize::from(std::mem::take(&mut self.is_image));
                let inputs = input.elements();
                let dense = Operation::Dense { inputs, outputs };
                self.add(dense, input, image::flat(outputs))?;
            }
            Item::Conv(window, filters) => {
                let conv = Conv {
                    input,
                    filters,
                    kernel: window.side,
                    stride: window.stride,
                    padding: window.padding,
                };
                self.add(Operation::Conv(conv), self.field(window)?, conv.output())?;
            }
            Item::MaxPool(window) => {
                let pool = Pool {
                    input,
                    kernel: window.side,
                    stride: window.stride,
                };
                self.add(Operation::MaxPool(pool), self.field(window)?, pool.output())?;
            }
        }
        self.modules += 1;
        Ok(())
    }

    /// Both activations are monotonic, so one that follows pooling can be applied before it.
    fn activate(&mut self, activation: Activation) -> Result<(), String> {
        match self.layers.iter_mut().rfind(|layer| !layer.bias.is_empty()) {
            Some(layer) if layer.activation == Activation::Identity => {
                layer.activation = activation;
                Ok(())
            }
            _ => Err("an activation needs a dense or conv layer of its own before it".into()),
        }
    }

    /// The part of the current image that one placement of a window covers.
    fn field(&self, window: Window) -> Result<Image, String> {
        let Image { height, width, .. } = self.shape;
        if !self.is_image {
            return Err("it needs an image, such as `input 1x28x28`, not a plain vector".into());
        }
        if window.side > height.min(width) + 2 * window.padding {
            return Err(format!(
                "its window is larger than its {height}x{width} input"
            ));
        }
        within_limit(Image {
            height: window.side,
            width: window.side,
            channels: self.shape.channels,
        })
    }

    fn add(&mut self, operation: Operation, field: Image, output: Image) -> Result<(), String> {
        self.shape = within_limit(output)?;
        let start = self.layers.last().map_or(0, |layer| layer.bias.end);
        let middle = start + operation.weight_len();
        let end = middle + operation.bias_len();
        if self.layers.len() == MAX_LAYERS || end > MAX_PARAMETERS {
            return Err(format!(
                "a model may have at most {MAX_LAYERS} layers and {MAX_PARAMETERS} parameters"
            ));
        }
        self.layers.push(Layer {
            operation,
            activation: Activation::Identity,
            weights: start..middle,
            bias: middle..end,
            field,
            module: self.modules,
        });
        Ok(())
    }
}

fn within_limit(image: Image) -> Result<Image, String> {
    let sides = [image.channels, image.height, image.width];
    if sides.into_iter().fold(1, usize::saturating_mul) > MAX_WIDTH {
        let [channels, height, width] = sides;
        return Err(format!(
            "{channels}x{height}x{width} values are past the limit of {MAX_WIDTH}"
        ));
    }
    Ok(image)
}
