//! The elements that are known while tracing: those of fixed inputs, and a cache of computed ones.

use std::sync::Arc;

use partita_ir::{Tensor, ValueId};
use rustc_hash::FxHashMap;

const CACHE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Known {
    inputs: FxHashMap<ValueId, Arc<Tensor>>,
    cache: FxHashMap<ValueId, Arc<Tensor>>,
    cache_bytes: usize,
}

impl Known {
    pub(crate) fn get(&self, value: ValueId) -> Option<&Arc<Tensor>> {
        self.inputs.get(&value).or_else(|| self.cache.get(&value))
    }

    pub(crate) fn fix_input(&mut self, input: ValueId, tensor: Tensor) {
        self.inputs.insert(input, Arc::new(tensor));
    }

    pub(crate) fn remember(&mut self, value: ValueId, tensor: Arc<Tensor>) {
        if self.cache_bytes > CACHE_BYTES {
            self.cache.clear();
            self.cache_bytes = 0;
        }
        self.cache_bytes += tensor.bytes.len();
        self.cache.insert(value, tensor);
    }
}
