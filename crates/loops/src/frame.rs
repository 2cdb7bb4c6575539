//! The memory in which a unit keeps its registers, for its host to fill and to read.

use std::sync::Arc;

use crate::{Heap, Owner, Register, Type};

/// The tag of a register whose value is the one that the host has.
pub(crate) const UNTOUCHED: u64 = 0;

/// Where a register's value lies while it has one type.
pub(crate) struct Payload {
    pub ty: Type,
    pub tag: u64,
    pub at: usize,
}

/// A register has a word for the tag of its type, and other words for each type that it may have.
#[derive(Default)]
pub(crate) struct Slot {
    pub tag_at: usize,
    pub payloads: Vec<Payload>,
}

#[derive(Default)]
pub(crate) struct FrameLayout {
    slots: Vec<Slot>,
    /// The registers that have a slot.
    used: Vec<Register>,
    /// The tag of each is one more than its position.
    types: Vec<Type>,
    words: usize,
}

impl FrameLayout {
    pub(crate) fn tag_of(&mut self, ty: &Type) -> u64 {
        let at = self.types.iter().position(|known| known == ty).unwrap_or_else(|| {
            self.types.push(ty.clone());
            self.types.len() - 1
        });
        at as u64 + 1
    }

    /// The words of the register's tag and of its value of this type, which are made if need be.
    pub(crate) fn place(&mut self, register: Register, ty: &Type) -> (usize, usize) {
        let tag = self.tag_of(ty);
        if self.slots.len() <= register {
            self.slots.resize_with(register + 1, Slot::default);
        }
        let slot = &mut self.slots[register];
        if slot.payloads.is_empty() {
            self.used.push(register);
            slot.tag_at = self.words;
            self.words += 1;
        }
        if let Some(payload) = slot.payloads.iter().find(|payload| payload.tag == tag) {
            return (slot.tag_at, payload.at);
        }
        slot.payloads.push(Payload { ty: ty.clone(), tag, at: self.words });
        self.words += ty.words();
        (slot.tag_at, self.words - ty.words())
    }

    #[inline]
    fn slot(&self, register: Register) -> Option<&Slot> {
        self.slots.get(register).filter(|slot| !slot.payloads.is_empty())
    }
}

/// The values of registers, as plain words.
#[derive(Clone)]
pub struct Registers {
    layout: Arc<FrameLayout>,
    pub(crate) words: Vec<u64>,
}

impl Registers {
    /// The register's value, unless that is the one that the host has.
    #[inline]
    pub fn get(&self, register: Register) -> Option<(&Type, &[u64])> {
        let slot = self.layout.slot(register)?;
        let payload = slot.payloads.iter().find(|it| it.tag == self.words[slot.tag_at])?;
        Some((&payload.ty, &self.words[payload.at..]))
    }

    /// The words for a new value of the register, unless the unit expects none of this type.
    #[inline]
    pub fn put(&mut self, register: Register, ty: &Type) -> Option<&mut [u64]> {
        let slot = self.layout.slot(register)?;
        let payload = slot.payloads.iter().find(|payload| payload.ty == *ty)?;
        self.words[slot.tag_at] = payload.tag;
        Some(&mut self.words[payload.at..])
    }

    /// Says that the host has the register's value.
    pub fn forget(&mut self, register: Register) {
        self.layout.slot(register).inspect(|slot| self.words[slot.tag_at] = UNTOUCHED);
    }

    /// The registers that the unit uses.
    pub fn used(&self) -> &[Register] {
        &self.layout.used
    }
}

pub struct Frame {
    pub registers: Registers,
    pub heap: Heap,
}

impl Frame {
    pub(crate) fn new(layout: Arc<FrameLayout>, heap: Heap) -> Frame {
        Frame { registers: Registers { words: vec![UNTOUCHED; layout.words], layout }, heap }
    }

    /// A frame for another thread, with this one's values but for those that it will write.
    pub(crate) fn for_worker(&self, is_written: impl Fn(Register) -> bool) -> Frame {
        let mut registers = self.registers.clone();
        self.registers
            .used()
            .iter()
            .filter(|&&it| is_written(it))
            .for_each(|&it| registers.forget(it));
        Frame { registers, heap: self.heap.for_worker() }
    }

    /// Takes what such a frame has written.
    pub(crate) fn take_over(&mut self, mut worker: Frame, is_written: impl Fn(Register) -> bool) {
        let mut moved = Vec::new();
        for &register in worker.registers.used().iter().filter(|&&it| is_written(it)) {
            let Some((ty, theirs)) = worker.registers.get(register) else { continue };
            let own = self.registers.put(register, ty).expect("both have one layout");
            own[..ty.words()].copy_from_slice(&theirs[..ty.words()]);
            ty.for_each_owner(0, &mut |at| {
                let known = moved.iter().find(|(old, _)| *old == theirs[at]).map(|(_, new)| *new);
                own[at] = known
                    .unwrap_or_else(|| self.heap.take_from(&mut worker.heap, Owner(theirs[at])).0);
                moved.push((theirs[at], own[at]));
            });
        }
    }

    /// Frees what no register holds, if that is due. Every live value must be in a register.
    #[inline]
    pub(crate) fn tidy(&mut self) {
        if self.heap.is_due() {
            let registers = &self.registers;
            self.heap.collect(|visit| {
                for (ty, words) in registers.used().iter().filter_map(|&it| registers.get(it)) {
                    ty.for_each_owner(0, &mut |at| visit(Owner(words[at])));
                }
            });
        }
    }
}
