//! A plan, and what is worked out from it only once.

use std::sync::{Arc, OnceLock};

use partita_compile::Compiled;
use partita_plan::{Boundary, Outline, Role};
use partita_runtime::Executable;
use xxhash_rust::xxh3::xxh3_128;

use crate::sync::get_or_try;
use crate::{Result, spmd};

/// A plan, with what running it needs.
pub(crate) struct Planned {
    pub compiled: Arc<Compiled>,
    /// The inputs that it reads from files.
    pub loaded: Vec<usize>,
    id: OnceLock<u128>,
    outline: OnceLock<(Outline, u128)>,
    executables: Vec<OnceLock<Arc<Executable>>>,
}

impl Planned {
    pub(crate) fn new(compiled: Compiled, id: Option<u128>) -> Planned {
        let executables = compiled.plan().programs.iter().map(|_| OnceLock::new()).collect();
        let loaded = compiled.plan().graph.arrays.iter().filter_map(|array| match array.role {
            Role::Loaded(input) => Some(input as usize),
            _ => None,
        });
        Planned {
            loaded: loaded.collect(),
            compiled: Arc::new(compiled),
            id: id.map(OnceLock::from).unwrap_or_default(),
            outline: OnceLock::new(),
            executables,
        }
    }

    pub(crate) fn suits(&self, boundary: &Boundary, loaded: &[usize]) -> bool {
        self.compiled.plan().boundary == *boundary && self.loaded == loaded
    }

    /// The hash of its serial form, by which ranks know that they hold the same plan.
    pub(crate) fn id(&self) -> Result<u128> {
        get_or_try(&self.id, || Ok(xxh3_128(&postcard::to_stdvec(&self.compiled)?))).copied()
    }

    pub(crate) fn outline(&self) -> Result<&(Outline, u128)> {
        get_or_try(&self.outline, || spmd::outline(self))
    }

    pub(crate) fn executable(&self, rank: usize) -> Result<&Arc<Executable>> {
        let bind = || Ok(Arc::new(Executable::new(self.compiled.checked(), rank)?));
        get_or_try(&self.executables[rank], bind)
    }
}
