//! [`Device`] for one rank on one GPU.

use super::conv::{Convolutions, Pass};
use super::conv_graph::Unknown;
use super::dense::{Finish, Products};
use super::gpu::{self, Gpu};
use super::launch::Tensor;
use super::queue::{MAIN_LANE, Queue};
use super::stream::Event;
use super::transformer::{self, FusedAttention};
use super::{blas, compile};
use crate::sync::{Moment, Recording};
use crate::{
    BackwardInput, BackwardWeights, Body, Choices, CrossEntropy, Device, DeviceInfo, DeviceOptions,
    Error, Forward, Gather, Gemm, Kernel, Layer, Mark, Place, Precision, Reduction, Replay, Result,
    Span, SpanMut, Update, check,
};

pub(crate) fn check_present() -> Result<()> {
    gpu::count()?;
    versions().map(drop)
}

/// The versions of the driver and of the libraries that every model needs, if they work together.
fn versions() -> Result<Vec<(&'static str, String)>> {
    let driver = gpu::driver_version()?;
    let libraries = [
        ("nvrtc", compile::version()?),
        ("cublaslt", blas::version()?),
    ];
    for (name, version) in libraries {
        version.check_runs_on(driver, name)?;
    }
    let driver = ("cuda", driver.to_string());
    let libraries = libraries.map(|(name, version)| (name, version.to_string()));
    Ok(std::iter::once(driver).chain(libraries).collect())
}

pub(crate) fn open(options: &DeviceOptions) -> Result<Box<dyn Device>> {
    let precision = options.precision;
    let gpu = Gpu::get(options.local_rank % gpu::count()?)?;
    let name = gpu.name()?;
    if precision != Precision::Fp32 && gpu.capability < 80 {
        let message = format!(
            "{precision} needs an Ampere or later GPU, and this is a {name}: use `--precision fp32`"
        );
        return Err(Error::Unsupported(message));
    }
    let versions = versions()?;
    let info = DeviceInfo {
        place: gpu.place(),
        precision,
        name,
        uuid: Some(gpu.uuid()?),
        memory: Some(gpu.memory),
        versions,
    };
    Ok(Box::new(CudaDevice {
        info,
        products: Products::new(precision)?,
        convolutions: Convolutions::new(precision),
        attention: FusedAttention::default(),
        queue: Queue::new(gpu)?,
    }))
}

struct CudaDevice {
    info: DeviceInfo,
    products: Products,
    convolutions: Convolutions,
    attention: FusedAttention,
    queue: Queue,
}

impl CudaDevice {
    fn multiply(
        &mut self,
        gemm: &Gemm,
        matrices: [Tensor; 3],
        finish: Finish,
        extra: Tensor,
    ) -> Result<()> {
        self.products
            .run(self.queue.context()?, gemm, matrices, finish, extra)
    }

    fn convolve(&mut self, pass: &Pass) -> Result<()> {
        self.convolutions.run(self.queue.context()?, pass)
    }

    fn weight_gradient(
        &mut self,
        layer: Layer,
        batch: usize,
        accumulate: bool,
        [input, above, gradient]: [Tensor; 3],
    ) -> Result<()> {
        match layer {
            Layer::Dense { inputs, outputs } => {
                let beta = f32::from(accumulate);
                let gemm = Gemm {
                    transpose_a: true,
                    beta,
                    ..Gemm::new(outputs, inputs, batch)
                };
                self.multiply(
                    &gemm,
                    [above, input, gradient],
                    Finish::Nothing,
                    Tensor::ABSENT,
                )
            }
            Layer::Conv(conv) => {
                // cuDNN's fast engines overwrite, in the type of their inputs.
                let staged = self
                    .queue
                    .lane()?
                    .staging
                    .reserve(input.dtype, gradient.len)?;
                self.convolve(&Pass::new(
                    conv,
                    batch,
                    Unknown::Filters,
                    [input, staged, above],
                ))?;
                self.queue.stream()?.convert(staged, gradient, accumulate)
            }
            Layer::MaxPool(_) => Ok(()),
        }
    }

    fn run_and_join(&mut self, body: Body) -> Result<()> {
        let result = body(self);
        result.and(self.join())
    }
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn copy(&mut self, source: Span, target: SpanMut) -> Result<()> {
        check::copy(source, target.span())?;
        if source.place() != Place::Host && target.place() != Place::Host {
            return self.queue.stream()?.copy(source.into(), target.into());
        }
        self.queue.refuse_in_graph("copy the host's memory")?;
        self.queue.stream()?.synchronize()?;
        crate::copy(source, target)
    }

    fn clear(&mut self, target: SpanMut) -> Result<()> {
        check::clear(&self.info, target.span())?;
        self.queue.stream()?.clear(target.into())
    }

    fn gemm(&mut self, gemm: &Gemm, a: Span, b: Span, c: SpanMut) -> Result<()> {
        gemm.check(&self.info, a, b, c.span())?;
        let c = Tensor::from(c);
        if c.len == 0 {
            return Ok(());
        }
        if gemm.k > 0 {
            let matrices = [a.into(), b.into(), c];
            return self.multiply(gemm, matrices, Finish::Nothing, Tensor::ABSENT);
        }
        // An empty sum leaves `beta·C`: the product of two zeros gives the same.
        let lane = self.queue.lane()?;
        let zeros = lane.staging.reserve(c.dtype, gemm.m.max(gemm.n))?;
        lane.stream.clear(zeros)?;
        self.multiply(
            &Gemm { k: 1, ..*gemm },
            [zeros, zeros, c],
            Finish::Nothing,
            Tensor::ABSENT,
        )
    }

    fn forward(&mut self, args: Forward) -> Result<()> {
        args.check(&self.info)?;
        let Forward {
            batch, activation, ..
        } = args;
        let [input, weights, bias] = [args.input, args.weights, args.bias].map(Tensor::from);
        let tensors = [input, weights, args.output.into()];
        match args.layer {
            _ if batch == 0 => Ok(()),
            Layer::Dense { inputs, outputs } => {
                let gemm = Gemm {
                    transpose_b: true,
                    ..Gemm::new(batch, outputs, inputs)
                };
                self.multiply(&gemm, tensors, Finish::Forward(activation), bias)
            }
            Layer::Conv(conv) => self.convolve(&Pass {
                bias,
                activation,
                ..Pass::new(conv, batch, Unknown::Output, tensors)
            }),
            Layer::MaxPool(pool) => self.queue.stream()?.pool_forward(&pool, input, tensors[2]),
        }
    }

    fn backward_input(&mut self, args: BackwardInput) -> Result<()> {
        args.check(&self.info)?;
        let (batch, activation) = (args.batch, args.input_activation);
        let [input, weights, above] =
            [args.input, args.weights, args.output_gradient].map(Tensor::from);
        let below = Tensor::from(args.input_gradient);
        match args.layer {
            _ if batch == 0 => Ok(()),
            Layer::Dense { inputs, outputs } => {
                let gemm = Gemm::new(batch, inputs, outputs);
                self.multiply(
                    &gemm,
                    [above, weights, below],
                    Finish::Backward(activation),
                    input,
                )
            }
            Layer::Conv(conv) => {
                self.convolve(&Pass::new(
                    conv,
                    batch,
                    Unknown::Input,
                    [below, weights, above],
                ))?;
                self.queue
                    .stream()?
                    .activation_backward(below, input, activation)
            }
            Layer::MaxPool(pool) => {
                self.queue
                    .stream()?
                    .pool_backward(&pool, [input, above, below], activation)
            }
        }
    }

    fn backward_weights(&mut self, args: BackwardWeights) -> Result<()> {
        args.check(&self.info)?;
        let BackwardWeights {
            layer,
            batch,
            accumulate,
            ..
        } = args;
        let [input, above] = [args.input, args.output_gradient].map(Tensor::from);
        let [weights, bias] = [args.weight_gradient, args.bias_gradient].map(Tensor::from);
        let lane = self.queue.lane()?;
        if batch == 0 {
            return if accumulate {
                Ok(())
            } else {
                lane.stream.clear(weights).and(lane.stream.clear(bias))
            };
        }
        if bias.len == 0 {
            return self.weight_gradient(layer, batch, accumulate, [input, above, weights]);
        }
        lane.twin.follow(&lane.stream)?;
        let summed = lane
            .twin
            .column_sums(above, bias, accumulate, &lane.partials);
        let multiplied = self.weight_gradient(layer, batch, accumulate, [input, above, weights]);
        let lane = self.queue.lane()?;
        summed.and(multiplied).and(lane.stream.follow(&lane.twin))
    }

    fn cross_entropy(&mut self, args: CrossEntropy) -> Result<()> {
        args.check(&self.info)?;
        self.queue.stream()?.cross_entropy(args)
    }

    fn update(&mut self, args: Update) -> Result<()> {
        args.check(&self.info)?;
        self.queue.stream()?.update(args)
    }

    fn gather(&mut self, args: Gather) -> Result<()> {
        args.check(&self.info)?;
        self.queue.stream()?.gather(args)
    }

    fn reduce(&mut self, reduction: Reduction, inputs: &[Span], output: SpanMut) -> Result<()> {
        reduction.check(self.info.place, inputs, output.span())?;
        self.queue
            .stream()?
            .reduce(reduction, inputs, output.into())
    }

    fn run(&mut self, kernel: Kernel) -> Result<()> {
        kernel.check(&self.info)?;
        let lane = self.queue.lane()?;
        match kernel {
            Kernel::SquaredNorm(args) => lane.stream.squared_norm(args, &lane.partials),
            Kernel::Advance(args) => lane.stream.advance(args),
            Kernel::Step(args) => lane.stream.step(args),
            Kernel::Transformer(call) => transformer::run(
                &mut self.queue,
                &mut self.products,
                &mut self.attention,
                call,
            ),
        }
    }

    fn aside(&mut self, lane: usize, body: Body) -> Result<()> {
        let outer = self.queue.fork(lane)?;
        let result = body(self);
        self.queue.current = outer;
        result
    }

    fn join(&mut self) -> Result<()> {
        self.queue.join()
    }

    fn replay(&mut self, replay: &mut Replay, body: Body) -> Result<()> {
        self.queue.refuse_in_graph("replay")?;
        if self.queue.current != MAIN_LANE {
            return Err(Error::argument("replay", "it cannot start on a side lane"));
        }
        self.join()?;
        match &replay.0 {
            Recording::Recorded(graph) => return self.queue.stream()?.launch_graph(graph),
            Recording::Fresh => {
                self.run_and_join(body)?;
                replay.0 = Recording::Tuned;
            }
            Recording::Tuned => {
                let capture = self.queue.stream()?.begin_capture()?;
                self.queue.captured_events = Some(Vec::new());
                let queued = self.run_and_join(body);
                let events = self.queue.captured_events.take().unwrap_or_default();
                let graph = queued.and(self.queue.stream()?.end_capture(capture, events))?;
                self.queue.stream()?.launch_graph(&graph)?;
                replay.0 = Recording::Recorded(graph);
            }
        }
        Ok(())
    }

    fn mark(&mut self, mark: &mut Mark) -> Result<()> {
        let stream = self.queue.stream()?;
        let event = match &mark.0 {
            Moment::Cuda(event) => event.clone(),
            Moment::Unset | Moment::Host(_) => Event::timed(stream.gpu)?,
        };
        stream.record(&event, self.queue.captured_events.is_some())?;
        if let Some(events) = &mut self.queue.captured_events {
            events.push(event.clone());
        }
        mark.0 = Moment::Cuda(event);
        Ok(())
    }

    fn wait_for(&mut self, mark: &Mark) -> Result<()> {
        self.queue.refuse_in_graph("wait for another stream")?;
        self.queue.stream()?.wait_for(mark)
    }

    fn synchronize(&mut self) -> Result<()> {
        self.queue.refuse_in_graph("wait")?;
        self.join()?;
        self.queue.stream()?.synchronize()
    }

    fn choices(&self) -> Choices {
        self.queue.choices.clone()
    }

    fn adopt(&mut self, choices: &Choices) {
        self.queue.choices.extend(choices.clone());
        self.products.forget_choices();
        self.convolutions.forget_choices();
        self.attention.forget_choices();
    }
}

impl Drop for CudaDevice {
    /// Queued kernels may belong to plans that are about to be destroyed.
    fn drop(&mut self) {
        let _ = self.synchronize();
    }
}
