//! The task of a hand-placed message.

use std::sync::Arc;

use partita_base::{ArrayType, DType, Kernel, MapProgram, Region, Scalar};
use partita_ir::{Envelope, Node};
use partita_plan::{Access, ArrayId, Mode, Owner, Role, Work};

use super::Analysed;
use super::builder::{Body, Builder, array_box};

/// A receive writes its request's array. A send writes it too, but only to order its token.
pub(super) fn start<'a>(builder: &mut Builder<'a>, node: &'a Node, envelope: &Arc<Envelope>) {
    let request = builder.array(node.result());
    let payload = match envelope.sends() {
        // Every access has an element, so an empty message gets a byte that it does not move.
        _ if envelope.ty.elements() == 0 => {
            builder.new_array(ArrayType::new(DType::Bool, &[]), Role::Temporary, node.source)
        }
        true => builder.array(node.args[0]),
        false => request,
    };
    let whole = |array: ArrayId, mode| Access {
        array,
        region: Region::whole(&builder.ty(array).shape),
        mode,
    };
    let accesses = match envelope.sends() {
        true => vec![whole(payload, Mode::Read), whole(request, Mode::Write)],
        false => vec![whole(payload, Mode::Write)],
    };
    let label = builder.label(vec![node.op.name()], node.source);
    let task = builder.push(Body::default(), &label, Owner::default());
    (task.accesses, task.work, task.message) = (accesses, Work::default(), Some(envelope.clone()));
}

/// Whatever uses the request's array follows the message, so only a token in use needs a task.
pub(super) fn wait<'a>(
    program: &Analysed,
    builder: &mut Builder<'a>,
    node: &Node,
    envelope: &Envelope,
) {
    builder.overwrite(node.args[0], node.result());
    if envelope.sends() && program.demand.region(node.result()).is_some() {
        let (token, whole) = (builder.array(node.result()), Region::default());
        let fill = Kernel::Map(MapProgram::fill(Scalar::from_int(DType::Bool, 1)));
        let step = builder.step(fill, vec![array_box(token, &whole)], node.source);
        let label = builder.label(vec!["token"], node.source);
        builder.push(Body::once(vec![step]).defining(token, whole), &label, Owner::default());
    }
}
