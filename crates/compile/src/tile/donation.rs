//! Lets writes go straight into an input that nobody reads again, so that they cost what they
//! change and not the whole array.

use partita_ir::{Graph, Op, ValueId};
use partita_plan::{Boundary, Donation, Role};

use super::Analysed;
use super::builder::Builder;
use super::ownership::{insert_copies, overwritten_arg};

/// The inputs whose memory a plan may take.
#[derive(Default)]
pub(crate) struct Offer {
    pub inputs: Vec<usize>,
    /// A device copies an array that it keeps faster than the host could be sent it.
    pub has_devices: bool,
}

/// The value whose memory `value` can take over, if it is the result of a write.
pub(crate) fn overwritten_value(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = graph.producer(value);
    overwritten_arg(graph, node).filter(|_| node.result() == value).map(|arg| node.args[arg])
}

/// The value, and those that it comes from by writes in place.
fn chain(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    std::iter::successors(Some(value), |&it| overwritten_value(graph, it))
}

/// The graph with the copies that working in place needs, and the boundary with its donations.
pub(super) fn accept(graph: &Graph, boundary: &Boundary, offer: &Offer) -> (Analysed, Boundary) {
    let mut spent = offer.inputs.clone();
    loop {
        let donations = (!spent.is_empty()).then(|| possible(graph, boundary, offer, &spent));
        spent = donations.iter().flatten().map(|donation| donation.input).collect();
        let owned = Analysed::new(insert_copies(graph, &spent));
        // A copy that was needed after all breaks the chain from an input to its output. So does a
        // write that later ones cover, since no task makes it.
        let mut donations = possible(&owned.graph, boundary, offer, &spent);
        donations.retain(|donation| {
            let is_write = |it: &ValueId| overwritten_value(&owned.graph, *it).is_some();
            let mut writes =
                chain(&owned.graph, owned.graph.outputs[donation.output]).filter(is_write);
            writes.all(|it| owned.demand.region(it).is_some())
        });
        if donations.len() == spent.len() {
            let lasting = boundary.lasting.clone().without(&donations);
            return (owned, Boundary { donations, lasting, ..boundary.clone() });
        }
        spent.retain(|&input| donations.iter().any(|donation| donation.input == input));
    }
}

/// The outputs that come from one of the `spent` inputs by writes alone, and end where it began.
fn possible(graph: &Graph, boundary: &Boundary, offer: &Offer, spent: &[usize]) -> Vec<Donation> {
    let mut donations: Vec<Donation> = Vec::new();
    for (output, &value) in graph.outputs.iter().enumerate().filter(|_| !spent.is_empty()) {
        let chain = || chain(graph, value);
        let first = chain().last().filter(|&first| first != value);
        let Some(&Op::Input { index, .. }) = first.map(|it| &graph.producer(it).op) else {
            continue;
        };
        let (input, location) = (index as usize, &boundary.outputs[output]);
        let needs_host = || chain().any(|it| matches!(graph.producer(it).op, Op::Scatter { .. }));
        if spent.contains(&input)
            && boundary.inputs[input] == *location
            && !location.is_file()
            && (!offer.has_devices || needs_host())
            && donations.iter().all(|donation| donation.input != input)
        {
            donations.push(Donation { input, output });
        }
    }
    donations
}

/// Moves each donated input to the array that will be its output's.
pub(super) fn declare(graph: &Graph, builder: &mut Builder, boundary: &Boundary) {
    for &Donation { input, output } in &boundary.donations {
        let (value, source) = (graph.inputs()[input], graph.producer(graph.outputs[output]).source);
        let array = builder.new_array(graph.ty(value).clone(), Role::Output(output as u32), source);
        builder.assign(value, array);
    }
}
