//! Models, data and the engine behind distributed training strategies.
