mod batches;
mod readers;
