//! Tests of the split, and of the checker on what the split makes.

mod corruptions;
mod devices;
mod edge_corruptions;
mod examples;
mod exchanges;
mod gathers;
mod machine;
mod parts;
mod random;

use partita_base::{ArrayType, DType, IndexMap, Kernel, MapProgram, Region, Scalar, Span};
use partita_ir::{Source, SourceId};
use partita_plan::{
    Access, ArrayId, ArrayInfo, Boundary, Checked, KernelId, Location, Loop, Machine, Mode,
    Operand, Placement, Plan, Role, Slot, Step, Task, TaskGraph, TaskId, Topology, Work, check,
};

/// A task graph of `f64` arrays and its placement, built one task at a time.
struct Builder {
    graph: TaskGraph,
    placement: Placement,
    topology: Topology,
    boundary: Boundary,
}

fn region(spans: &[(usize, usize)]) -> Region {
    spans.iter().map(|&(start, end)| Span::new(start, end)).collect()
}

fn read(array: ArrayId, spans: &[(usize, usize)]) -> Access {
    Access { array, region: region(spans), mode: Mode::Read }
}

fn write(array: ArrayId, spans: &[(usize, usize)]) -> Access {
    Access { array, region: region(spans), mode: Mode::Write }
}

impl Builder {
    fn new(ranks: usize, cores: usize) -> Builder {
        let graph = TaskGraph {
            kernels: vec![Kernel::Map(MapProgram::fill(Scalar::from_f64(DType::F64, 1.0)))],
            sources: vec![Source { file: "model.py".into(), line: 7 }],
            ..TaskGraph::default()
        };
        Builder {
            graph,
            placement: Placement::default(),
            topology: Topology::uniform(ranks, cores),
            boundary: Boundary::default(),
        }
    }

    fn array(&mut self, shape: &[usize], role: Role) -> ArrayId {
        let ty = ArrayType::new(DType::F64, shape);
        self.graph.arrays.push(ArrayInfo { ty, role, source: SourceId(0) });
        ArrayId::new(self.graph.arrays.len() - 1)
    }

    fn temporary(&mut self, shape: &[usize]) -> ArrayId {
        self.array(shape, Role::Temporary)
    }

    fn input(&mut self, shape: &[usize], replicated: bool) -> ArrayId {
        let array = self.array(shape, Role::Input(self.graph.inputs.len() as u32));
        self.graph.inputs.push(array);
        self.boundary.inputs.push(if replicated { Location::All } else { Location::Rank(0) });
        array
    }

    fn output(&mut self, shape: &[usize], outputs: Location) -> ArrayId {
        let array = self.array(shape, Role::Output(self.graph.outputs.len() as u32));
        self.graph.outputs.push(array);
        self.boundary.outputs.push(outputs);
        array
    }

    /// Adds a task that fills what it writes, planned for the second that begins at `start`.
    fn task(&mut self, (rank, core): (usize, usize), start: usize, accesses: Vec<Access>) {
        let fill = |(access, index): (&Access, u32)| {
            let view = IndexMap::window(&access.region);
            let operands = vec![Operand::Array { access: index, view, advance: [][..].into() }];
            Step { kernel: KernelId(0), operands, source: SourceId(0) }
        };
        let steps = accesses.iter().zip(0..).filter(|(access, _)| access.mode.writes()).map(fill);
        self.placement.order.push(TaskId::new(self.graph.tasks.len()));
        let (start, end) = (start as f64, start as f64 + 1.0);
        self.placement.slots.push(Slot { machine: Machine::core(rank, core), start, end });
        self.graph.tasks.push(Task {
            body: vec![Loop { count: 1, steps: steps.collect() }],
            accesses,
            scratch_bytes: 0,
            work: Work::default(),
            operations: ["fill".to_owned()].into(),
            source: SourceId(0),
            owner: Default::default(),
            ranks: None,
            width: 1,
            message: None,
            exchange: None,
            on_device: None,
        });
    }

    fn plan(self) -> Plan {
        let Builder { graph, placement, topology, boundary } = self;
        let programs = super::split(&graph, &placement, &topology, &boundary);
        Plan { graph, topology, boundary, programs }
    }

    fn checked(self) -> Checked {
        check(self.plan()).unwrap_or_else(|error| panic!("{error}"))
    }
}
