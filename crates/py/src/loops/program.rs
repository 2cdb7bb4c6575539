//! A nest's instructions, with the Python function that each of them calls.

use std::cell::RefCell;

use partita_base::{DType, Scalar};
use partita_loops::{Call, Family, Instruction, Program};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyTuple};

use super::Object;
use super::run::{LoopEnding, Run, Start};
use super::tiers::Tiers;
use super::values::small_int;
use crate::recording::UnderGil;

/// How the host makes a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Tuple,
    List,
    GetItem,
    SetItem,
    Append,
    /// Whether a sequence or a [`super::pulled::Pulled`] has an item at a position.
    Has,
    /// It is shallow for a dictionary or a set, and otherwise deep.
    Contains,
    /// It is shallow for a list, and otherwise deep.
    Extend,
    /// The second operand is the name.
    GetAttribute,
    SetAttribute,
    /// It looks at no operand.
    Blind,
    /// It looks at its first operand, but not at what that holds.
    Shallow,
    /// It may look at all that its operands hold.
    Deep,
    /// It calls its first operand, which may do anything.
    Foreign,
}

pub(super) struct Callee {
    /// For a method or an attribute, its name.
    pub function: Py<PyAny>,
    pub manner: Manner,
}

/// A nest of the user's loops, and the machine code that has been made for it.
#[pyclass(frozen, module = "partita._native")]
pub(super) struct LoopProgram {
    pub program: Program,
    /// For each instruction that is a call, or names an attribute.
    pub callees: Vec<Option<Callee>>,
    pub constants: Vec<(usize, Py<PyAny>)>,
    /// For each register, whether Python would let go of its value after the last use.
    pub is_temporary: Vec<bool>,
    pub tiers: UnderGil<RefCell<Tiers>>,
}

fn manner_of(call: &Call) -> Manner {
    match (
        call.family,
        call.name.as_str(),
        call.args.len() - call.keywords.len(),
        call.keywords.len(),
    ) {
        (Family::Syntax, "tuple", ..) => Manner::Tuple,
        (Family::Syntax, "items" | "list", ..) => Manner::List,
        (Family::Syntax, "item", ..) | (Family::Operator, "getitem", ..) => Manner::GetItem,
        (Family::Operator, "setitem" | "put_back", ..) => Manner::SetItem,
        (Family::Method, "append", 2, 0) => Manner::Append,
        (Family::Syntax, "has", ..) => Manner::Has,
        (Family::Operator, "contains", ..) => Manner::Contains,
        (Family::Operator, "iadd", ..) => Manner::Extend,
        (Family::Attribute, ..) => Manner::GetAttribute,
        (Family::Other, "setattr", ..) => Manner::SetAttribute,
        (Family::Other, "foreign", ..) | (Family::Method, "setflags", ..) => Manner::Foreign,
        (Family::Syntax, "slice" | "next" | "raise", ..)
        | (Family::Operator, "is" | "is_not", ..) => Manner::Blind,
        (Family::Syntax, "sequence" | "backwards" | "unpack", ..)
        | (Family::Builtin, "len", 1, 0)
        | (Family::Operator, "truth" | "not", ..)
        | (
            Family::Method,
            "get" | "pop" | "setdefault" | "insert" | "extend" | "add" | "copy",
            ..,
        ) => Manner::Shallow,
        _ => Manner::Deep,
    }
}

fn family(name: &str) -> Family {
    match name {
        "syntax" => Family::Syntax,
        "operator" => Family::Operator,
        "builtin" => Family::Builtin,
        "math" => Family::Math,
        "numpy" => Family::NumPy,
        "method" => Family::Method,
        "attribute" => Family::Attribute,
        _ => Family::Other,
    }
}

fn instruction(parts: &Bound<'_, PyTuple>) -> PyResult<(Instruction, Option<Callee>)> {
    let number = |at: usize| parts.get_item(at)?.extract::<usize>();
    let instruction = match parts.get_item(0)?.extract()? {
        "move" => Instruction::Move { to: number(1)?, from: number(2)? },
        "unbind" => Instruction::Unbind(number(1)?),
        "attribute" => {
            let (_, variable, owner, function, is_store): (Object, _, _, _, _) = parts.extract()?;
            let callee = Callee { function, manner: Manner::Blind };
            return Ok((Instruction::Attribute { variable, owner, is_store }, Some(callee)));
        }
        "jump" => Instruction::Jump(number(1)?),
        "branch" => Instruction::Branch { test: number(1)?, otherwise: number(2)? },
        "loop" => Instruction::Loop { position: number(1)?, end: number(2)? },
        "round" => Instruction::Round,
        "leave" => Instruction::Leave(number(1)? as u8),
        _ => {
            let (_, to, args, keywords, group, name, function): (Object, _, _, _, String, _, _) =
                parts.extract()?;
            let call = Call { to, family: family(&group), name, args, keywords };
            let manner = manner_of(&call);
            return Ok((Instruction::Call(call), Some(Callee { function, manner })));
        }
    };
    Ok((instruction, None))
}

fn literal(object: &Object<'_>) -> Option<Scalar> {
    if let Ok(flag) = object.cast_exact::<PyBool>() {
        Some(Scalar::from_bool(flag.is_true()))
    } else if let Ok(real) = object.cast_exact::<PyFloat>() {
        Some(Scalar::from_f64(DType::F64, real.value()))
    } else if let Ok(complex) = object.cast_exact::<PyComplex>() {
        Some(Scalar::from_complex(
            DType::C128,
            numpy::Complex64::new(complex.real(), complex.imag()),
        ))
    } else {
        small_int(object).map(|value| Scalar::from_int(DType::I64, value.into()))
    }
}

/// The variables of helpers are those that are unbound somewhere.
fn temporaries(program: &Program) -> Vec<bool> {
    let mut is_temporary = vec![false; program.registers()];
    for register in program.instructions.iter().filter_map(Instruction::written) {
        is_temporary[register] = register >= program.variables;
    }
    for instruction in &program.instructions {
        if let Instruction::Unbind(register) = *instruction {
            is_temporary[register] = false;
        }
    }
    is_temporary
}

#[pymethods]
impl LoopProgram {
    #[new]
    fn new(
        instructions: Vec<Bound<'_, PyTuple>>,
        variables: usize,
        registers: usize,
        constants: Vec<(usize, Bound<'_, PyAny>)>,
    ) -> PyResult<LoopProgram> {
        let malformed = || PyValueError::new_err("the loop's instructions are malformed");
        let (instructions, callees) =
            instructions.iter().map(instruction).collect::<PyResult<_>>()?;
        let mut literals = vec![None; registers];
        for (register, value) in &constants {
            *literals.get_mut(*register).ok_or_else(malformed)? = literal(value);
        }
        let program = Program::new(instructions, variables, literals).ok_or_else(malformed)?;
        let constants =
            constants.into_iter().map(|(register, value)| (register, value.unbind())).collect();
        Ok(LoopProgram {
            is_temporary: temporaries(&program),
            tiers: UnderGil(RefCell::new(Tiers::new(&program))),
            program,
            callees,
            constants,
        })
    }

    /// Runs the nest from its first instruction.
    fn run<'py>(&self, start: Start<'py>) -> PyResult<LoopEnding> {
        Run::new(self, start)?.all()
    }
}
