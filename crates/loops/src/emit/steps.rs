//! The calls that compiled code leaves to its host.

use std::rc::Rc;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types;
use partita_base::DType;

use super::value::{Union, Value};
use super::{Emitter, MOST_CHOICES};
use crate::{Argument, Call, Cause, Family, Step, unit};

/// Whether making the call twice does no harm, as long as it runs no code of the user's.
fn is_repeatable(call: &Call) -> bool {
    match call.family {
        Family::Syntax => {
            matches!(&*call.name, "has" | "item" | "tuple" | "items" | "list" | "slice")
        }
        Family::Operator => {
            matches!(
                &*call.name,
                "getitem" | "eq" | "ne" | "is" | "is_not" | "truth" | "not" | "contains"
            )
        }
        Family::Builtin => call.name == "len",
        Family::Attribute => true,
        Family::Math | Family::NumPy | Family::Method | Family::Other => false,
    }
}

impl Emitter<'_> {
    /// Says whether control can go on. None of the values is a union.
    pub(super) fn step(&mut self, call: &Call, values: &[Value]) -> bool {
        let (at, experience) = (self.at, &self.task.experience[self.at]);
        let is_live = self.program.is_live(at + 1, call.to);
        let results = &experience.results
            [..if is_live { experience.results.len().min(MOST_CHOICES) } else { 0 }];
        if is_live && results.is_empty() {
            self.parts.is_blind = true;
            self.stop(Cause::Step(at));
            return false;
        }
        let mut values = values.to_vec();
        for (value, &register) in
            values.iter_mut().zip(&call.args).filter(|(it, _)| matches!(it, Value::Lazy(_)))
        {
            *value = self.forced(value.clone());
            self.state.set(register, value.clone());
        }
        let is_pure = is_repeatable(call) && !experience.is_foreign;
        if !is_pure {
            self.checkpoint(at);
        }
        let (buffer, mut words, mut arguments) = (self.buffer(0), 0, Vec::new());
        for (value, &register) in values.iter().zip(&call.args) {
            let is_index = value.number().is_some_and(|it| it.is_python && it.dtype == DType::I64);
            if !self.parts.is_written[register] && !(is_index && is_repeatable(call)) {
                arguments.push(Argument::Register(register));
            } else {
                self.store(value, buffer, 8 * words);
                arguments.push(Argument::Words(value.ty(), words));
                words += value.ty().words();
            }
        }
        let (result_at, may_collect) = (words, !self.state.has_allocated);
        words += results.iter().map(|it| it.words()).max().unwrap_or(0);
        self.buffer(words);
        let index = self.int(self.parts.steps.len() as i64);
        self.parts.steps.push(Step {
            at,
            arguments,
            results: results.to_vec(),
            result_at,
            is_pure,
            words,
            may_collect,
        });
        let which = self.call_native(
            unit::step as *const (),
            &[self.context, index, buffer],
            &[types::I64],
        )[0];
        self.stop_unless(which, if is_pure { Cause::Doubt(at) } else { Cause::Step(at) });
        self.state.has_allocated = true;
        let mut choices: Vec<_> =
            results.iter().map(|ty| self.load(ty, buffer, 8 * result_at)).collect();
        if let Some(first) = choices.first() {
            let mut tag = self.tag(first);
            for (number, choice) in (2..).zip(&choices[1..]) {
                let (is_own, own) =
                    (self.compare_with(IntCC::Equal, which, number), self.tag(choice));
                tag = self.select(is_own, own, tag);
            }
            let value = if choices.len() == 1 {
                choices.remove(0)
            } else {
                Value::Union(Rc::new(Union { tag, choices }))
            };
            self.state.set(call.to, value);
        }
        if !is_pure {
            self.checkpoint(at + 1);
        }
        true
    }
}
