//! What a build without the `cuda` feature answers when asked for a GPU.

use std::time::Duration;

use crate::{Device, DeviceOptions, Error, Reduction, Result, Span, SpanMut};

fn refuse<T>() -> Result<T> {
    let message =
        "this build has no CUDA support: rebuild with the `cuda` feature, or use `--device cpu`";
    Err(Error::Unsupported(message.into()))
}

pub(crate) fn check_present() -> Result<()> {
    refuse()
}

pub(crate) fn open(_: &DeviceOptions) -> Result<Box<dyn Device>> {
    refuse()
}

pub(crate) fn allocate(_: usize, _: usize) -> Result<(*mut u8, Box<dyn Send + Sync>)> {
    refuse()
}

pub(crate) use allocate as allocate_pinned;

pub(crate) fn copy(_: usize, _: Span, _: SpanMut) -> Result<()> {
    refuse()
}

pub(crate) fn reduce(_: usize, _: Reduction, _: &[Span], _: SpanMut) -> Result<()> {
    refuse()
}

#[derive(Debug)]
pub(crate) enum Graph {}

#[derive(Debug)]
pub(crate) enum Event {}

impl Event {
    pub(crate) fn is_reached(&self) -> Result<bool> {
        match *self {}
    }

    pub(crate) fn wait(&self) -> Result<()> {
        match *self {}
    }

    pub(crate) fn since(&self, _: &Self) -> Result<Duration> {
        match *self {}
    }
}
