//! Calls. A function is trusted only as far as a list says, and any other is foreign.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyType};

use super::Object;
use super::hooks::numbers_at;
use super::ndarray::Array;
use super::operands::Numbers;
use super::record::Operation;
use super::session::{self, Session};
use super::survey::{Reach, Survey};

/// What is known of a function.
#[pyclass(frozen, eq, from_py_object, module = "partita._native", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// It may read or write any array.
    Foreign,
    /// It may be called as it is: it only stores or hands out objects, or has been rewritten.
    Free,
    /// It asks for types and lengths.
    Shallow,
    /// It looks at its first argument, and only stores or hands out the others.
    Keyed,
    /// It reads its arguments, and no other array.
    Reads,
    /// It may write to its arguments, and touches no other array.
    Writes,
    /// As `Writes`, but it draws random numbers, which the driver may have wait.
    Draws,
    /// It gives an iterator over its arguments' items.
    Pairs,
    /// It is the user's, and can be rewritten.
    Own,
    // The rest are NumPy's, and may be recorded.
    /// Its numbers are axes and the like.
    Operation,
    /// Its numbers are operands.
    Elementwise,
    Power,
    /// Its result has an element for each combination of its arguments'.
    Outer,
    /// Its first argument is the shape of its result.
    Creates,
    /// Its first argument is the side of its square result.
    Square,
}

/// Stands for a function from when it is looked up until its arguments are known.
#[pyclass(frozen, module = "partita._native")]
struct Call {
    trust: Trust,
    function: Py<PyAny>,
    /// The array whose method it is.
    receiver: Option<Py<PyAny>>,
    site: Py<PyAny>,
}

#[pymethods]
impl Call {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = args.py();
        let receiver = self.receiver.iter().map(|receiver| receiver.bind(py).clone());
        let args: Vec<_> = receiver.chain(args).collect();
        let (function, site) = (self.function.bind(py), self.site.bind(py));
        let (numbers, reach) = match self.trust {
            Trust::Elementwise => (numbers_at(site, Numbers::From(0)), Reach::Broadcast),
            Trust::Power => (numbers_at(site, Numbers::Power), Reach::Broadcast),
            Trust::Outer => (Numbers::Fixed, Reach::Product),
            Trust::Creates => (Numbers::Fixed, Reach::Shape),
            Trust::Square => (Numbers::Fixed, Reach::Square),
            _ => (Numbers::Fixed, Reach::Largest),
        };
        let kwargs = kwargs.filter(|kwargs| !kwargs.is_empty());
        let call =
            Operation { function, args: &args, kwargs, numbers, reach, may_write: true, site };
        session::current(py).map_or_else(|| call.run(), |session| session.call(self.trust, &call))
    }
}

/// Runs `action` while NumPy and Python see plain arrays.
fn unmasked<T>(objects: &[Object<'_>], action: &dyn Fn() -> T) -> T {
    match objects.split_first() {
        Some((first, rest)) => match Array::of(first) {
            Some(array) => array.unmasked(|| unmasked(rest, action)),
            None => unmasked(rest, action),
        },
        None => action(),
    }
}

impl Session {
    fn call<'py>(&self, trust: Trust, call: &Operation<'_, 'py>) -> PyResult<Object<'py>> {
        let Operation { args, kwargs, site, .. } = *call;
        let survey = |args: &[Object<'py>]| {
            let tape = self.tape.borrow();
            let mut survey = Survey::of(&tape, args);
            kwargs.into_iter().for_each(|kwargs| survey.add(&tape, kwargs));
            survey
        };
        let first = &args[..args.len().min(1)];
        if trust == Trust::Draws
            && let Some(value) = self.draw(call, survey(args))?
        {
            return Ok(value);
        }
        let is_safe = match trust {
            Trust::Free => true,
            Trust::Foreign => false,
            Trust::Keyed => survey(first).is_readable(),
            Trust::Reads => survey(args).is_readable(),
            Trust::Writes | Trust::Draws => {
                Some(survey(args)).is_some_and(|it| it.is_readable() && !it.awaited)
            }
            Trust::Shallow if self.is_shallow(args)? => return unmasked(first, &|| call.run()),
            Trust::Shallow if first.iter().filter_map(Array::of).any(Array::is_selection) => {
                // It then has its length, and may stay on the ranks.
                self.flush(("call", Some(call.function)), site)?;
                if self.is_shallow(args)? {
                    return unmasked(first, &|| call.run());
                }
                false
            }
            Trust::Shallow => false,
            Trust::Pairs => {
                let safe = args.iter().map(|arg| self.iterable(arg.clone(), 0, site));
                let pairs =
                    Operation { args: &safe.collect::<PyResult<Vec<_>>>()?, ..*call }.run()?;
                let _older = self.callees.borrow_mut().paired.replace(pairs.clone().unbind());
                return Ok(pairs);
            }
            Trust::Own => {
                if let Some(value) =
                    self.call_own(call, survey(args).largest < self.limits.large)?
                {
                    return Ok(value);
                }
                false
            }
            Trust::Operation
            | Trust::Elementwise
            | Trust::Power
            | Trust::Outer
            | Trust::Creates
            | Trust::Square => return self.apply(call),
        };
        if is_safe {
            return call.run();
        }
        let is_large =
            args.iter().filter_map(Array::of).any(|it| it.elements() >= self.limits.large);
        self.call_foreign(call, is_large, trust == Trust::Reads)
    }

    /// The value of a draw, if it may be large and the driver takes it.
    fn draw<'py>(
        &self,
        call: &Operation<'_, 'py>,
        survey: Survey,
    ) -> PyResult<Option<Object<'py>>> {
        let (py, &Operation { function, args, kwargs, site, .. }) = (call.site.py(), call);
        if survey.opaque {
            return Ok(None);
        }
        let named = kwargs.into_iter().flatten().map(|(_, value)| value);
        let count = |arg: Object<'py>| match arg.cast_exact::<PyList>() {
            Ok(lengths) => Reach::Shape.elements(&[lengths.to_tuple().into_any()]),
            Err(_) => Reach::Shape.elements(&[arg]),
        };
        let counts = args.iter().cloned().chain(named).map(|arg| count(arg).max(1));
        if counts.fold(1, usize::saturating_mul).max(survey.largest) < self.limits.large {
            return Ok(None);
        }
        let given = (function, PyTuple::new(py, args)?, kwargs, site);
        let value = self.driver.bind(py).call_method1(pyo3::intern!(py, "draw"), given)?;
        self.account.note_draw(Array::of(&value).map_or(0, |it| it.elements()));
        Ok((!value.is_none()).then_some(value))
    }

    /// Whether `len`, `type` or `isinstance` runs no Python code on these arguments.
    fn is_shallow(&self, args: &[Object<'_>]) -> PyResult<bool> {
        let [first, rest @ ..] = args else { return Ok(false) };
        let is_builtin = Array::of(first).is_some_and(|it| !it.is_selection())
            || super::subscripts::is_plain_container(first);
        let is_plain_class = |kind: &Object<'_>| kind.is_exact_instance_of::<PyType>();
        let are_plain = |kinds: &Object<'_>| match kinds.cast_exact::<PyTuple>() {
            Ok(kinds) => kinds.iter().all(|kind| is_plain_class(&kind)),
            Err(_) => is_plain_class(kinds),
        };
        Ok(rest.iter().all(are_plain) && (is_builtin || !rest.is_empty()))
    }

    /// What to call in place of a function.
    pub(super) fn callee<'py>(
        &self,
        function: Object<'py>,
        receiver: Option<&Object<'py>>,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let py = site.py();
        let (mut trust, function) = self.trust(function)?;
        if trust == Trust::Own && !self.is_watched(&function)? {
            match self.twin(&function)? {
                Some(twin) => return Ok(twin),
                None => trust = Trust::Foreign,
            }
        }
        if trust == Trust::Free {
            return Ok(function);
        }
        let (receiver, site) = (receiver.map(|it| it.clone().unbind()), site.clone().unbind());
        Ok(Bound::new(py, Call { trust, function: function.unbind(), receiver, site })?.into_any())
    }

    /// What to call in place of `object.name`.
    pub(super) fn method<'py>(
        &self,
        object: &Object<'py>,
        name: &Bound<'py, PyString>,
        site: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        if let Some(array) = Array::of(object)
            && let Ok(method) = array.unmasked(|| object.get_type()).getattr(name)
            && method.is_callable()
            && !name.to_str()?.starts_with('_')
            // It counts the references to its array, and so cannot be wrapped.
            && name != "resize"
        {
            return self.callee(method, Some(object), site);
        }
        let method = self.get_attribute(object, name, site)?;
        if name == "resize" && Array::of(object).is_some() {
            return Ok(method);
        }
        self.callee(method, None, site)
    }
}
