//! One instruction's call, made by Python.

use partita_loops::{Call, Family, LARGE};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::Object;
use super::plain::{DEEP, is_plain};
use super::program::Manner;
use super::run::Run;
use crate::recording::{Array, scalar_type};

pub(super) type Args<'py> = SmallVec<[Object<'py>; 4]>;

impl<'py> Run<'_, 'py> {
    #[inline]
    pub(super) fn manner(&self, at: usize) -> Manner {
        self.nest.callees[at].as_ref().map_or(Manner::Deep, |callee| callee.manner)
    }

    /// Whether a signal's handler may run during the call, and look at the variables.
    pub(super) fn is_watched(&self, at: usize) -> bool {
        self.start.is_watched
            && matches!(self.manner(at), Manner::Blind | Manner::Shallow | Manner::Deep)
    }

    /// Whether the call can run no code that might look at the variables, or change them.
    pub(super) fn is_safe(&mut self, at: usize, args: &[Object<'py>]) -> bool {
        let are_plain = |args: &[Object]| args.iter().all(|it| is_plain(it, Some(DEEP)));
        let only_stores =
            || args[0].is_exact_instance_of::<PyList>() || args[0].is_exact_instance_of::<PyDict>();
        match self.manner(at) {
            Manner::Tuple | Manner::List | Manner::Blind => true,
            Manner::SetItem | Manner::Append if only_stores() => {
                are_plain(&args[1..args.len() - 1])
            }
            Manner::GetItem | Manner::Shallow => is_plain(&args[0], None) && are_plain(&args[1..]),
            Manner::SetItem | Manner::Append | Manner::Deep => are_plain(args),
            Manner::GetAttribute => {
                self.is_stored(at, &args[0], &args[1]) || is_plain(&args[0], None)
            }
            Manner::SetAttribute => self.is_stored(at, &args[0], &args[1]),
            Manner::Foreign => false,
        }
    }

    /// Whether an attribute is just a place in its object, and none that a register stands for.
    fn is_stored(&mut self, at: usize, object: &Object<'py>, name: &Object<'py>) -> bool {
        if let Some((kind, answer)) = &self.classes[at]
            && kind.as_type_ptr() == object.get_type_ptr()
        {
            return *answer;
        }
        let is_own = self.shared.iter().all(|it| !it.is_named(name));
        let answer =
            self.start.is_stored.call1((object.get_type(), name)).and_then(|it| it.is_truthy());
        self.classes[at].insert((object.get_type(), is_own && answer.unwrap_or(false))).1
    }

    pub(super) fn call(
        &mut self,
        at: usize,
        call: &Call,
        mut args: Args<'py>,
        is_safe: bool,
    ) -> PyResult<Object<'py>> {
        let (py, callee) = (self.py, self.nest.callees[at].as_ref().expect("it is a call"));
        let is_numpys = |it: &Object| Array::of(it).is_some() || scalar_type(it).is_some();
        let none = |()| py.None().into_bound(py);
        match callee.manner {
            Manner::Tuple => return Ok(PyTuple::new(py, args)?.into_any()),
            Manner::List => return Ok(PyList::new(py, args)?.into_any()),
            _ if !is_safe => (self.foreign_calls, self.culprit) = (self.foreign_calls + 1, at),
            Manner::GetItem => return args[0].get_item(&args[1]),
            Manner::SetItem if !is_numpys(&args[0]) => {
                return args[0].set_item(&args[1], &args[2]).map(none);
            }
            Manner::Append => match args[0].cast_exact::<PyList>() {
                Ok(list) => return list.append(&args[1]).map(none),
                Err(_) => return args[0].call_method1(intern!(py, "append"), (&args[1],)),
            },
            Manner::GetAttribute => return args[0].getattr(args[1].cast::<PyString>()?),
            Manner::SetAttribute => {
                return args[0].setattr(args[1].cast::<PyString>()?, &args[2]).map(none);
            }
            Manner::SetItem | Manner::Blind | Manner::Shallow | Manner::Deep | Manner::Foreign => {}
        }
        let may_warn = matches!(call.family, Family::NumPy | Family::Other) && call.name != "quiet"
            || args.iter().any(is_numpys);
        if callee.manner == Manner::Deep {
            let elements =
                args.iter().filter_map(Array::of).map(Array::elements).max().unwrap_or(0);
            self.called.work += elements as u64;
            self.called.large_work += if elements >= LARGE { elements as u64 } else { 0 };
        }
        let mut function = callee.function.bind(py).clone();
        if call.family == Family::Method {
            function = args.remove(0).getattr(function.cast::<PyString>()?)?;
        } else if callee.manner == Manner::Foreign {
            function = args.remove(0);
        }
        let keywords = (!call.keywords.is_empty()).then(|| PyDict::new(py));
        for (name, value) in
            call.keywords.iter().zip(args.drain(args.len() - call.keywords.len()..))
        {
            keywords.as_ref().map(|it| it.set_item(name, value)).transpose()?;
        }
        if may_warn || !is_safe {
            let known = &mut self.relays[at][usize::from(is_safe)];
            let relay = known.take().map_or_else(|| self.start.relay.call1((at, is_safe)), Ok)?;
            args.insert(0, std::mem::replace(&mut function, known.insert(relay).clone()));
        }
        function.call(PyTuple::new(py, args)?, keywords.as_ref())
    }
}
