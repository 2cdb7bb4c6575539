//! Lists of numbers, strings, and the members of an `IntEnum`.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, types};
use partita_base::DType;

use super::Emitter;
use super::value::{Number, Part, Value, Word};
use crate::Type;
use crate::objects::{self, Item};

/// The operands with each member of an `IntEnum` as its integer, where that makes no difference.
pub(super) fn with_plain_integers(operator: &str, args: &[Value]) -> Option<Vec<Value>> {
    let is_member = |it: &Value| matches!(it, Value::Member { .. });
    let is_wide = |it: &Value| {
        it.elements().is_some_and(|(dtype, _)| matches!(dtype, DType::I64 | DType::F64))
    };
    let is_same = match operator {
        "is" | "is_not" => false,
        "getitem" | "setitem" | "put_back" => {
            args[0].is_array() && args.get(2).is_none_or(|it| !is_member(it) || is_wide(&args[0]))
        }
        _ => args.iter().all(|it| is_member(it) || is_wide(it)),
    };
    let plain = |it: &Value| {
        if let Value::Member { value, .. } = *it { Value::int(value) } else { it.clone() }
    };
    (is_same && args.iter().any(is_member)).then(|| args.iter().map(plain).collect())
}

impl Emitter<'_> {
    /// Calls one of the host's functions, which give a word.
    fn ask(&mut self, function: *const (), args: &[Word]) -> Word {
        self.note_dependence();
        self.call_native(function, args, &[types::I64])[0]
    }

    pub(super) fn list_length(&mut self, list: Word) -> Word {
        let len = self.ask(self.task.objects.length as *const (), &[list]);
        self.note_part(len, Part::LENGTH)
    }

    pub(super) fn character(&mut self, text: Word, position: Word) -> Value {
        Value::Character(self.ask(self.task.objects.character as *const (), &[text, position]))
    }

    /// The item, if it has a type that this instruction has given before.
    pub(super) fn list_item(&mut self, list: Word, index: Word) -> Option<Value> {
        let types = &self.task.experience[self.at].results;
        let kinds =
            types.iter().map(Item::of).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?;
        (kinds.len() == 1 || !kinds.contains(&Item::List)).then_some(())?;
        let (wanted, buffer) =
            (self.int(kinds.iter().map(|&it| 1 << it as u64).sum()), self.buffer(1));
        let kind = self.ask(self.task.objects.item as *const (), &[list, index, wanted, buffer]);
        let is_wanted = self.builder.ins().ushr(wanted, kind);
        let is_wanted = self.builder.ins().band_imm_u(is_wanted, 1);
        self.guard(is_wanted);
        if kinds == [Item::List] {
            let address = self.load(&Type::python(DType::I64), buffer, 0).number()?.re;
            let may_collect = self.int((!self.state.has_allocated).into());
            self.state.has_allocated = true;
            let owner = self.ask(objects::keep as *const (), &[self.context, address, may_collect]);
            return Some(Value::HeldList { owner, address });
        }
        let choices =
            types.iter().zip(kinds).map(|(ty, own)| (own as i64, self.load(ty, buffer, 0)));
        let choices = choices.collect();
        Some(self.chosen_by(kind, choices))
    }

    /// `list[index] = value`, or with no index `list.append(value)`.
    pub(super) fn put_in_list(
        &mut self,
        list: Word,
        index: Option<Word>,
        value: &Value,
    ) -> Option<Value> {
        let number = value.number()?;
        let kind = self.int(Item::of(&value.ty())? as i64);
        let word = match number.dtype {
            DType::F64 => self.builder.ins().bitcast(types::I64, MemFlagsData::new(), number.re),
            _ => self.cast_number(number, DType::I64)?.re,
        };
        self.before_effect();
        let is_done = match index {
            Some(index) => {
                self.ask(self.task.objects.set_item as *const (), &[list, index, kind, word])
            }
            None => self.ask(self.task.objects.append as *const (), &[list, kind, word]),
        };
        self.guard(is_done);
        Some(Value::None)
    }

    pub(super) fn compare_characters(&mut self, operator: &str, a: Word, b: Word) -> Value {
        let how = if operator == "eq" { IntCC::Equal } else { IntCC::NotEqual };
        Number::python(DType::Bool, self.compare(how, a, b)).into()
    }
}
