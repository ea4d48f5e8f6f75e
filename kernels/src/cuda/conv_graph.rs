//! The graphs that describe a convolution on NHWC tensors to cuDNN.

use std::rc::Rc;

use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t::*, cudnnBackendDescriptorType_t::*, cudnnDataType_t as Data,
    cudnnPointwiseMode_t as Pointwise,
};

use super::descriptor::Descriptor;
use super::launch::WIDEST_LOAD;
use crate::{Conv, Image, Precision, Result};

/// The identifiers of a graph's tensors, in the order of a run's pointers.
const INPUT: i64 = 1;
const FILTERS: i64 = 2;
const OUTPUT: i64 = 3;
const BIAS: i64 = 4;
/// Tensors that exist only inside a fused kernel.
const CONVOLVED: i64 = 5;
const BIASED: i64 = 6;

/// Which of a convolution's three tensors is computed from the other two, in their usual order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Unknown {
    Input,
    Filters,
    Output,
}

/// Everything that decides which engines apply to a convolution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ConvShape {
    pub(super) conv: Conv,
    pub(super) batch: usize,
    pub(super) unknown: Unknown,
    pub(super) precision: Precision,
}

/// What a forward engine does besides the convolution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fusion {
    Nothing,
    Bias,
    BiasRelu,
}

impl ConvShape {
    fn tensor(&self, id: i64, count: usize, image: Image) -> Result<Rc<Descriptor>> {
        let [n, h, w, c] =
            [count, image.height, image.width, image.channels].map(|extent| extent as i64);
        let is_virtual = id > BIAS;
        let narrow = self.precision == Precision::Bf16 && !is_virtual;
        Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
            .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
            .set(
                CUDNN_ATTR_TENSOR_DATA_TYPE,
                &[if narrow {
                    Data::CUDNN_DATA_BFLOAT16
                } else {
                    Data::CUDNN_DATA_FLOAT
                }],
            )?
            .set(CUDNN_ATTR_TENSOR_DIMENSIONS, &[n, c, h, w])?
            .set(CUDNN_ATTR_TENSOR_STRIDES, &[h * w * c, 1, w * c, c])?
            .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[WIDEST_LOAD as i64])?
            .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[is_virtual])?
            .finish()
    }

    fn convolution(&self, output: &Rc<Descriptor>) -> Result<Rc<Descriptor>> {
        let Conv {
            input,
            filters,
            kernel,
            stride,
            padding,
        } = self.conv;
        let window = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[Data::CUDNN_DATA_FLOAT])?
            .set(
                CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                &[sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION],
            )?
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2i64])?
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &[padding as i64; 2])?
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &[padding as i64; 2])?
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, &[1i64; 2])?
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &[stride as i64; 2])?
            .finish()?;
        let (kind, [x, w, y, settings, alpha, beta]) = self.unknown.names();
        let filter = Image {
            height: kernel,
            width: kernel,
            channels: input.channels,
        };
        Descriptor::new(kind)?
            .link(x, &[&self.tensor(INPUT, self.batch, input)?])?
            .link(w, &[&self.tensor(FILTERS, filters, filter)?])?
            .link(y, &[output])?
            .link(settings, &[&window])?
            .set(alpha, &[1f32])?
            .set(beta, &[0f32])?
            .finish()
    }

    pub(super) fn operations(&self, fusion: Fusion) -> Result<Vec<Rc<Descriptor>>> {
        let like_output = |id| self.tensor(id, self.batch, self.conv.output());
        let output = like_output(OUTPUT)?;
        if fusion == Fusion::Nothing {
            return Ok(vec![self.convolution(&output)?]);
        }
        let bias = self.tensor(
            BIAS,
            1,
            Image {
                height: 1,
                width: 1,
                channels: self.conv.filters,
            },
        )?;
        let convolved = like_output(CONVOLVED)?;
        let biased = if fusion == Fusion::Bias {
            Rc::clone(&output)
        } else {
            like_output(BIASED)?
        };
        let add = pointwise(Pointwise::CUDNN_POINTWISE_ADD, &convolved, &biased)?
            .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &[&bias])?;
        let mut operations = vec![self.convolution(&convolved)?, add.finish()?];
        if fusion == Fusion::BiasRelu {
            operations
                .push(pointwise(Pointwise::CUDNN_POINTWISE_RELU_FWD, &biased, &output)?.finish()?);
        }
        Ok(operations)
    }
}

impl Unknown {
    /// The operation, and its names for the input, filters, output, window, alpha and beta.
    fn names(
        self,
    ) -> (
        sys::cudnnBackendDescriptorType_t,
        [sys::cudnnBackendAttributeName_t; 6],
    ) {
        match self {
            Self::Output => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                ],
            ),
            Self::Input => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                ],
            ),
            Self::Filters => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                ],
            ),
        }
    }
}

/// An element-wise operation that is not yet finalised.
fn pointwise(
    mode: Pointwise,
    input: &Rc<Descriptor>,
    output: &Rc<Descriptor>,
) -> Result<Descriptor> {
    let function = Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .set(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, &[Data::CUDNN_DATA_FLOAT])?
        .finish()?;
    Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
        .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &[&function])?
        .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &[input])?
        .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &[output])
}
