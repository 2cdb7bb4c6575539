//! One instruction's call, made by Python.

use partita_loops::{Call, Family, LARGE};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PySet, PyString, PyTuple};
use smallvec::SmallVec;

use super::Object;
use super::plain::Search;
use super::program::Manner;
use super::pulled::Pulled;
use super::run::Run;
use crate::recording::{Array, scalar_type};

pub(super) type Args<'py> = SmallVec<[Object<'py>; 4]>;

// In rough nanoseconds, beside Python's own time: looking at an item of an operand, calling a function
// that Python's own loop would not, and how many characters are copied in one.
const SEARCHED: u64 = 10;
const CALLED: u64 = 70;
const CHARACTERS: u64 = 16;

impl<'py> Run<'_, 'py> {
    #[inline]
    pub(super) fn manner(&self, at: usize) -> Manner {
        self.nest.callees[at].as_ref().map_or(Manner::Deep, |callee| callee.manner)
    }

    /// Whether a signal's handler may run during the call, and look at the variables.
    pub(super) fn is_watched(&self, at: usize) -> bool {
        use Manner::{Blind, Contains, Deep, Extend, Has, Shallow};
        self.start.is_watched
            && matches!(self.manner(at), Blind | Has | Contains | Extend | Shallow | Deep)
    }

    /// Whether the call can run no code that might look at the variables, or change them.
    pub(super) fn is_safe(&mut self, at: usize, args: &[Object<'py>]) -> bool {
        let manner = self.manner(at);
        if matches!(manner, Manner::Tuple | Manner::List | Manner::Blind)
            || matches!(manner, Manner::GetAttribute | Manner::SetAttribute)
                && self.is_stored(at, &args[0], &args[1])
        {
            return true;
        }
        let search = self.search();
        let is_list = || args[0].is_exact_instance_of::<PyList>();
        let is_dict = || args[0].is_exact_instance_of::<PyDict>();
        let shallowly = |end: usize| search.is_plain(&args[0]) && search.are_plain(&args[1..end]);
        let is_safe = match manner {
            Manner::SetItem | Manner::Append if is_list() || is_dict() => shallowly(args.len() - 1),
            Manner::Contains if is_dict() || args[0].is_exact_instance_of::<PySet>() => {
                shallowly(2)
            }
            Manner::Extend if is_list() => shallowly(2),
            Manner::GetItem | Manner::Has | Manner::GetAttribute | Manner::Shallow => {
                shallowly(args.len())
            }
            Manner::SetAttribute | Manner::Foreign => false,
            _ => search.are_plain(args),
        };
        self.overhead += SEARCHED * search.items.get() as u64;
        is_safe
    }

    pub(super) fn search(&self) -> Search<'_, 'py> {
        Search::new(&self.typing.classes, &self.shared, &self.namespaces)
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
            _ if !is_safe => {
                self.foreign_calls += 1;
                (self.last_foreign, self.culprit) = (Some(at), at);
            }
            Manner::Has => {
                let position: i64 = args[1].extract()?;
                let has = match args[0].cast_exact::<Pulled>() {
                    Ok(pulled) => pulled.get().has(position, py)?,
                    Err(_) => position < args[0].len()? as i64,
                };
                return Ok(PyBool::new(py, has).to_owned().into_any());
            }
            // Python would append in place.
            Manner::Extend if args[0].is_exact_instance_of::<PyString>() => {
                self.overhead += args[0].len()? as u64 / CHARACTERS;
            }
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
            _ => {}
        }
        let may_warn = matches!(call.family, Family::NumPy | Family::Other) && call.name != "quiet"
            || args.iter().any(is_numpys);
        if matches!(callee.manner, Manner::Deep | Manner::Extend | Manner::Contains) {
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
        self.overhead += CALLED;
        if may_warn || !is_safe {
            self.overhead += CALLED;
            let known = &mut self.relays[at][usize::from(is_safe)];
            let relay = known.take().map_or_else(|| self.start.relay.call1((at, is_safe)), Ok)?;
            args.insert(0, std::mem::replace(&mut function, known.insert(relay).clone()));
        }
        let result = function.call(PyTuple::new(py, args)?, keywords.as_ref());
        if may_warn || !is_safe || call.family != Family::Operator {
            self.is_late = self.is_turn_due();
        }
        result
    }
}
