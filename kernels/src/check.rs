//! The argument checks that every device makes before it touches memory.

use crate::{
    Activation, BackwardInput, BackwardWeights, CrossEntropy, DType, DeviceInfo, Error, Forward,
    Gather, Gemm, Layer, Place, Reduction, Result, Span, Update,
};

/// An operation's name, and the place where its arguments must be.
struct Call(&'static str, Place);

impl Call {
    fn require(&self, holds: bool, problem: &str) -> Result<()> {
        if holds {
            Ok(())
        } else {
            Err(Error::argument(self.0, problem))
        }
    }

    /// An empty span passes for any type and place.
    fn span(&self, name: &str, span: Span, dtype: DType, shape: &[usize]) -> Result<()> {
        let Self(operation, place) = *self;
        let len = shape
            .iter()
            .fold(1usize, |len, &extent| len.saturating_mul(extent));
        if span.len() == len && (len == 0 || (span.dtype() == dtype && span.place() == place)) {
            return Ok(());
        }
        let found = format!("{} {} on {}", span.len(), span.dtype(), span.place());
        Err(Error::argument(
            operation,
            format!("{name} must be {len} {dtype} on {place}, not {found}"),
        ))
    }

    fn bias(&self, name: &str, span: Span, dtype: DType, layer: &Layer) -> Result<()> {
        self.span(
            name,
            span,
            dtype,
            &[if span.is_empty() { 0 } else { layer.bias_len() }],
        )
    }

    fn layer(&self, layer: &Layer) -> Result<()> {
        let window = match layer {
            Layer::Dense { .. } => 1,
            Layer::Conv(conv) => conv.kernel,
            Layer::MaxPool(pool) => pool.kernel,
        };
        self.require(
            window > 0 && layer.input_len() > 0 && layer.output_len() > 0,
            "the layer has an empty input, output or window",
        )
    }
}

impl Gemm {
    pub(crate) fn check(&self, device: &DeviceInfo, a: Span, b: Span, c: Span) -> Result<()> {
        let call = Call("gemm", device.place);
        let narrow = device.precision.dtype();
        let input = if a.dtype() == narrow {
            narrow
        } else {
            DType::F32
        };
        call.span("A", a, input, &[self.m, self.k])?;
        call.span("B", b, input, &[self.k, self.n])?;
        let output = if c.dtype() == input {
            input
        } else {
            DType::F32
        };
        call.span("C", c, output, &[self.m, self.n])
    }
}

impl Forward<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let (call, dtype, layer) = (
            Call("forward", device.place),
            device.precision.dtype(),
            &self.layer,
        );
        call.layer(layer)?;
        let pools = matches!(layer, Layer::MaxPool(_));
        call.require(
            !pools || self.activation == Activation::Identity,
            "pooling has no activation",
        )?;
        call.span(
            "the input",
            self.input,
            dtype,
            &[self.batch, layer.input_len()],
        )?;
        call.span("the weights", self.weights, dtype, &[layer.weight_len()])?;
        call.bias("the bias", self.bias, dtype, layer)?;
        call.span(
            "the output",
            self.output.span(),
            dtype,
            &[self.batch, layer.output_len()],
        )
    }
}

impl BackwardInput<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let (call, dtype, layer) = (
            Call("backward to the input", device.place),
            device.precision.dtype(),
            &self.layer,
        );
        let inputs = [self.batch, layer.input_len()];
        call.layer(layer)?;
        call.span("the input", self.input, dtype, &inputs)?;
        call.span("the weights", self.weights, dtype, &[layer.weight_len()])?;
        call.span(
            "the output's gradient",
            self.output_gradient,
            dtype,
            &[self.batch, layer.output_len()],
        )?;
        call.span(
            "the input's gradient",
            self.input_gradient.span(),
            dtype,
            &inputs,
        )
    }
}

impl BackwardWeights<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let (call, dtype, layer) = (
            Call("backward to the weights", device.place),
            device.precision.dtype(),
            &self.layer,
        );
        call.layer(layer)?;
        call.span(
            "the input",
            self.input,
            dtype,
            &[self.batch, layer.input_len()],
        )?;
        call.span(
            "the output's gradient",
            self.output_gradient,
            dtype,
            &[self.batch, layer.output_len()],
        )?;
        call.span(
            "the weights' gradient",
            self.weight_gradient.span(),
            DType::F32,
            &[layer.weight_len()],
        )?;
        call.bias(
            "the bias's gradient",
            self.bias_gradient.span(),
            DType::F32,
            layer,
        )
    }
}

impl CrossEntropy<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let (call, dtype) = (
            Call("cross-entropy", device.place),
            device.precision.dtype(),
        );
        let shape = [self.labels.len(), self.classes];
        call.require(self.classes > 0, "there are no classes")?;
        call.span("the labels", self.labels, DType::I32, &[self.labels.len()])?;
        call.span("the logits", self.logits, dtype, &shape)?;
        if let Some(gradient) = &self.gradient {
            call.span("the gradient", gradient.span(), dtype, &shape)?;
        }
        call.span("the totals", self.totals.span(), DType::F64, &[2])
    }
}

impl Update<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let (call, shape) = (Call("update", device.place), [self.weights.len()]);
        call.span("the weights", self.weights.span(), DType::F32, &shape)?;
        call.span("the gradient", self.gradient, DType::F32, &shape)?;
        if let Some(velocity) = &self.velocity {
            call.span("the velocity", velocity.span(), DType::F32, &shape)?;
        }
        if let Some(shadow) = &self.shadow {
            call.span("the shadow weights", shadow.span(), DType::Bf16, &shape)?;
        }
        Ok(())
    }
}

impl Gather<'_> {
    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        use DType::{Bf16, F32, I32, I64, U8};
        let call = Call("gather", device.place);
        let (from, to) = (self.table.dtype(), self.output.dtype());
        call.require(self.row_len > 0, "the rows are empty")?;
        call.require(
            matches!((from, to), (U8 | F32 | Bf16, F32 | Bf16) | (I32, I32)),
            "the table's type cannot be read into the output's",
        )?;
        call.require(
            self.output.is_empty() || !self.order.is_empty(),
            "the order is empty",
        )?;
        call.span(
            "the table",
            self.table,
            from,
            &[self.table.len() / self.row_len, self.row_len],
        )?;
        call.span("the order", self.order, I32, &[self.order.len()])?;
        call.span("the cursor", self.cursor, I64, &[1])?;
        call.span(
            "the output",
            self.output.span(),
            to,
            &[self.output.len() / self.row_len, self.row_len],
        )
    }
}

impl Reduction {
    pub(crate) fn check(&self, place: Place, inputs: &[Span], output: Span) -> Result<()> {
        let (call, shape) = (Call("reduce", place), [output.len()]);
        let has_operands = self
            .output_at
            .map_or(!inputs.is_empty(), |at| at <= inputs.len());
        call.require(has_operands, "there are too few inputs")?;
        call.require(self.divisor > 0, "the divisor is 0")?;
        call.span("the output", output, output.dtype(), &shape)?;
        inputs
            .iter()
            .try_for_each(|&input| call.span("each input", input, output.dtype(), &shape))
    }
}

#[cfg(feature = "cuda")]
pub(crate) fn clear(device: &DeviceInfo, target: Span) -> Result<()> {
    Call("clear", device.place).span("the target", target, target.dtype(), &[target.len()])
}

/// A copy keeps its length, and keeps its type or converts between `f32` and `bf16` in one place.
pub(crate) fn copy(source: Span, target: Span) -> Result<()> {
    let converts = matches!(
        (source.dtype(), target.dtype()),
        (DType::F32, DType::Bf16) | (DType::Bf16, DType::F32)
    );
    let dtype = if converts && source.place() == target.place() {
        source.dtype()
    } else {
        target.dtype()
    };
    Call("copy", source.place()).span("the source", source, dtype, &[target.len()])
}
