//! Moving a test's values to any device and back.

use dmlbench_kernels::{Buffer, DType, Device, Element};

pub(crate) fn upload<T: Element>(device: &mut dyn Device, values: &[T]) -> Buffer {
    device.upload(values.into()).unwrap()
}

/// Uploads in the type of the device's activations.
pub(crate) fn activations(device: &mut dyn Device, values: &[f32]) -> Buffer {
    let wide = upload(device, values);
    let mut narrow = device
        .alloc(device.info().precision.dtype(), values.len())
        .unwrap();
    device.copy(wide.span(), narrow.span_mut()).unwrap();
    device.synchronize().unwrap();
    narrow
}

pub(crate) fn download(device: &mut dyn Device, buffer: &Buffer) -> Vec<f32> {
    let mut wide = device.alloc(DType::F32, buffer.len()).unwrap();
    device.copy(buffer.span(), wide.span_mut()).unwrap();
    device.synchronize().unwrap();
    wide.span().to_vec().unwrap()
}

pub(crate) fn doubles(device: &mut dyn Device, buffer: &Buffer) -> Vec<f64> {
    device.synchronize().unwrap();
    buffer.span().to_vec().unwrap()
}
