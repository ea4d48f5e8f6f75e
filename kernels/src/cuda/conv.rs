//! Convolutional layers, each pass by the fastest of cuDNN's engines.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::rc::Rc;

use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};

use super::conv_graph::{ConvShape, Fusion, Unknown};
use super::descriptor::Descriptor;
use super::dnn::{self, Dnn, Executable};
use super::lane::Lane;
use super::launch::{Tensor, WIDEST_LOAD};
use super::tune::{Context, Methods};
use crate::{Activation, Conv, Image, Precision, Result};

/// How many engines of each kind are timed. Some compile a kernel, which takes a second.
const FUSED_ENGINES: usize = 4;
const PLAIN_ENGINES: usize = 10;
/// In fp32 every suggestion may need tensor cores. Then the good engines are among these.
const FALLBACK_ENGINES: usize = 10;

/// One pass of a convolutional layer.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) conv: Conv,
    pub(super) batch: usize,
    pub(super) unknown: Unknown,
    /// The input, filters and output, or their gradients.
    pub(super) tensors: [Tensor; 3],
    /// These two belong to the forward pass only.
    pub(super) bias: Tensor,
    pub(super) activation: Activation,
}

impl Pass {
    pub(super) fn new(conv: Conv, batch: usize, unknown: Unknown, tensors: [Tensor; 3]) -> Self {
        Self {
            conv,
            batch,
            unknown,
            tensors,
            bias: Tensor::ABSENT,
            activation: Activation::Identity,
        }
    }

    /// The same pass on aligned memory, which cuDNN's fast engines need. In a flat arena, a layer
    /// of an odd size shifts the next one's filters.
    fn aligned(mut self, lane: &Lane) -> Result<Self> {
        let unknown = self.unknown as usize;
        let tensors = self.tensors.iter_mut().chain([&mut self.bias]);
        for (index, (tensor, scratch)) in tensors.zip(&lane.stand_ins).enumerate() {
            if !tensor.address.is_multiple_of(WIDEST_LOAD) {
                let stand_in = scratch.reserve(tensor.dtype, tensor.len)?;
                if index != unknown {
                    lane.stream.copy(*tensor, stand_in)?;
                }
                *tensor = stand_in;
            }
        }
        Ok(self)
    }

    fn result(&self) -> Tensor {
        self.tensors[self.unknown as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Problem {
    shape: ConvShape,
    has_bias: bool,
    activation: Activation,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ConvShape {
            conv,
            batch,
            unknown,
            precision,
        } = self.shape;
        let Conv {
            input:
                Image {
                    height,
                    width,
                    channels,
                },
            filters,
            kernel,
            stride,
            padding,
        } = conv;
        let (bias, activation) = (if self.has_bias { " bias" } else { "" }, self.activation);
        write!(
            f,
            "conv {unknown} {batch}x{height}x{width}x{channels} to {filters} kernel {kernel} "
        )?;
        write!(
            f,
            "stride {stride} padding {padding} {precision}{bias} {activation}"
        )
    }
}

struct Method {
    fusion: Fusion,
    config: Rc<Descriptor>,
    /// Built on first use, and kept: recorded graphs may hold its kernels.
    executable: OnceCell<Result<Executable>>,
}

impl Method {
    fn run(&self, dnn: &Dnn, lane: &Lane, pass: &Pass) -> Result<()> {
        let executable = self.executable.get_or_init(|| dnn.build(&self.config));
        let executable = executable.as_ref().map_err(Clone::clone)?;
        let [input, filters, output] = pass.tensors;
        let (tensors, bias_left, activation_left) = match self.fusion {
            Fusion::Nothing => (3, pass.bias, pass.activation),
            Fusion::Bias => (4, Tensor::ABSENT, pass.activation),
            Fusion::BiasRelu => (4, Tensor::ABSENT, Activation::Identity),
        };
        dnn.run(
            lane,
            executable,
            &[input, filters, output, pass.bias].map(Tensor::pointer)[..tensors],
        )?;
        lane.stream
            .bias_activation(output, bias_left, activation_left)
    }
}

struct Candidates {
    methods: Vec<Method>,
    /// How many of the methods, at the end, are fallbacks.
    fallbacks: usize,
    choice: Option<usize>,
}

impl Candidates {
    fn new(dnn: &Dnn, problem: &Problem) -> Result<Self> {
        let suggest = |fusion, heuristic, most| -> Result<Vec<Method>> {
            let operations = problem.shape.operations(fusion)?;
            let configs =
                dnn.configurations(&operations, problem.shape.precision, heuristic, most)?;
            let method = |config| Method {
                fusion,
                config,
                executable: OnceCell::new(),
            };
            Ok(configs.into_iter().map(method).collect())
        };
        let fusion = match (problem.has_bias, problem.activation) {
            (false, _) => None,
            (true, Activation::Relu) => Some(Fusion::BiasRelu),
            (true, _) => Some(Fusion::Bias),
        };
        let fused = fusion.map(|fusion| suggest(fusion, CUDNN_HEUR_MODE_A, FUSED_ENGINES));
        let plain = suggest(Fusion::Nothing, CUDNN_HEUR_MODE_A, PLAIN_ENGINES);
        let fallbacks = suggest(Fusion::Nothing, CUDNN_HEUR_MODE_FALLBACK, FALLBACK_ENGINES);
        // cuDNN answers with an error where it has no such engine, and any one kind will do.
        if let (Err(error), Err(_)) = (&plain, &fallbacks) {
            return Err(error.clone());
        }
        let fallbacks = fallbacks.unwrap_or_default();
        let suggested = fused.into_iter().chain([plain]).flatten().flatten();
        Ok(Self {
            fallbacks: fallbacks.len(),
            methods: suggested.chain(fallbacks).collect(),
            choice: None,
        })
    }
}

pub(super) struct Convolutions {
    by_problem: HashMap<Problem, Candidates>,
    /// Loaded by the first convolution, so that other models do not need cuDNN.
    dnn: Option<Dnn>,
    precision: Precision,
}

impl Convolutions {
    pub(super) fn new(precision: Precision) -> Self {
        Self {
            by_problem: HashMap::new(),
            dnn: None,
            precision,
        }
    }

    pub(super) fn forget_choices(&mut self) {
        self.by_problem
            .values_mut()
            .for_each(|candidates| candidates.choice = None);
    }

    /// Queues a pass over at least one sample, overwriting its unknown tensor.
    pub(super) fn run(&mut self, mut context: Context, pass: &Pass) -> Result<()> {
        let dnn = match &mut self.dnn {
            Some(dnn) => &*dnn,
            absent => absent.insert(Dnn::new()?),
        };
        let problem = Problem {
            shape: ConvShape {
                conv: pass.conv,
                batch: pass.batch,
                unknown: pass.unknown,
                precision: self.precision,
            },
            has_bias: pass.bias.len > 0,
            activation: pass.activation,
        };
        let aligned = pass.aligned(context.lane)?;
        let candidates = match self.by_problem.entry(problem) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Candidates::new(dnn, &problem)?),
        };
        let run = |method: usize, lane: &Lane| candidates.methods[method].run(dnn, lane, &aligned);
        let choice = match candidates.choice {
            Some(choice) => choice,
            None => context.choose(
                &format!("cuDNN {}", dnn::version()?),
                &problem,
                Methods {
                    count: candidates.methods.len(),
                    fallbacks: candidates.fallbacks,
                },
                &run,
            )?,
        };
        run(choice, context.lane)?;
        candidates.choice = Some(choice);
        if aligned.result().address != pass.result().address {
            context.lane.stream.copy(aligned.result(), pass.result())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::gpu::Gpu;
    use super::*;

    /// The side of the image, the channels and the filters of each distinct layer.
    const VGG19: [[usize; 3]; 9] = [
        [224, 3, 64],
        [224, 64, 64],
        [112, 64, 128],
        [112, 128, 128],
        [56, 128, 256],
        [56, 256, 256],
        [28, 256, 512],
        [28, 512, 512],
        [14, 512, 512],
    ];

    #[test]
    #[ignore = "needs a GPU and cuDNN"]
    fn a_pass_of_vgg19_without_a_suggestion_has_several_fallbacks() {
        Gpu::get(0).unwrap();
        let dnn = Dnn::new().unwrap();
        for [side, channels, filters] in VGG19 {
            let input = Image {
                height: side,
                width: side,
                channels,
            };
            let conv = Conv {
                input,
                filters,
                kernel: 3,
                stride: 1,
                padding: 1,
            };
            for unknown in [Unknown::Input, Unknown::Filters, Unknown::Output] {
                let problem = Problem {
                    shape: ConvShape {
                        conv,
                        batch: 32,
                        unknown,
                        precision: Precision::Fp32,
                    },
                    has_bias: false,
                    activation: Activation::Identity,
                };
                let candidates = Candidates::new(&dnn, &problem).unwrap();
                let builds = |method: &&Method| dnn.build(&method.config).is_ok();
                let (suggested, fallbacks) = candidates
                    .methods
                    .split_at(candidates.methods.len() - candidates.fallbacks);
                let [suggested, fallbacks] =
                    [suggested, fallbacks].map(|kind| kind.iter().filter(builds).count());
                assert!(suggested > 0 || fallbacks > 1, "{problem}");
            }
        }
    }
}
