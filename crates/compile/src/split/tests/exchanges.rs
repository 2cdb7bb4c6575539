//! Arrays that ranks hold in rows and read in columns.

use fastrand::Rng;
use partita_base::{Region, Span};
use partita_plan::{Action, Bands, Exchange, ModelCosts, Plan, Team, check, simulate};

use super::{Builder, read, write};

/// Rank `i` writes the rows from `rows[i]` on, and reads the columns `taken[i]`.
fn crossing(rows: &[usize], taken: &[(usize, usize)]) -> Plan {
    let ranks = taken.len();
    let (height, width) = (rows[ranks], taken.iter().map(|it| it.1).max().unwrap());
    let mut builder = Builder::new(ranks, 1);
    let array = builder.temporary(&[height, width]);
    let twins: Vec<_> = (0..ranks).map(|_| builder.temporary(&[height, width])).collect();
    let given = |rank: usize| [(rows[rank], rows[rank + 1]), (0, width)];
    let takes = |rank: usize| [(0, height), taken[rank]];
    (0..ranks).for_each(|rank| builder.task((rank, 0), 0, vec![write(array, &given(rank))]));
    for (rank, &twin) in twins.iter().enumerate() {
        builder.task((rank, 0), 1, vec![read(array, &given(rank)), write(twin, &takes(rank))]);
        let task = builder.graph.tasks.last_mut().unwrap();
        (task.body, task.exchange) = (Vec::new(), Some(0));
    }
    for (rank, &twin) in twins.iter().enumerate() {
        builder.task((rank, 0), 2, vec![read(twin, &takes(rank))]);
    }
    let exchange = Exchange {
        team: Team::of(0..ranks),
        region: Region::whole(&[height, width]),
        given: Bands::new(0, rows.windows(2).map(|it| Span::new(it[0], it[1])).collect()),
        taken: Bands::new(1, taken.iter().map(|it| Span::new(it.0, it.1)).collect()),
        staging: builder.temporary(&[ranks * height * width]),
    };
    builder.graph.exchanges.push(exchange);
    builder.plan()
}

fn small() -> Plan {
    crossing(&[0, 2, 5, 7], &[(0, 2), (2, 4), (4, 7)])
}

#[test]
fn each_send_meets_its_receive_and_the_simulator_counts_them_all() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (ranks, mut rows) = (rng.usize(2..9), vec![0]);
        (0..ranks).for_each(|at| rows.push(rows[at] + rng.usize(1..4)));
        let taken = (0..ranks).map(|_| rng.usize(..9)).collect::<Vec<_>>();
        let taken: Vec<_> = taken.into_iter().map(|it| (it, it + rng.usize(1..4))).collect();
        let checked = check(crossing(&rows, &taken)).unwrap();
        let Plan { graph, topology, boundary, programs } = checked.plan();
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for (rank, program) in programs.iter().enumerate() {
            assert_eq!(program.instructions.len(), 4);
            let program = program.spelled_out(graph, rank);
            for instruction in &program.instructions {
                let (list, ends, it) = match &instruction.action {
                    Action::StartSend(it) => (&mut sent, [rank, it.peer], it),
                    Action::StartReceive(it) => (&mut received, [it.peer, rank], it),
                    _ => continue,
                };
                assert!(it.region.is_contiguous_in(&program.buffers[it.buffer.index()].region));
                list.push((ends, it.region.clone()));
            }
        }
        sent.sort();
        received.sort();
        assert_eq!(sent, received);
        let costs = ModelCosts { graph, topology };
        let run = simulate(graph, topology, boundary, programs, &costs).unwrap();
        let bytes: usize = sent.iter().map(|it| 8 * it.1.elements()).sum();
        assert_eq!((run.messages, run.bytes_sent), (sent.len(), bytes));
    }
}

fn end_of(plan: &mut Plan, rank: usize) -> &mut partita_plan::ExchangeEnd {
    let mut actions = plan.programs[rank].instructions.iter_mut().map(|it| &mut it.action);
    actions
        .find_map(|it| if let Action::StartExchange(end) = it { Some(end) } else { None })
        .unwrap()
}

#[test]
fn a_damaged_exchange_is_refused() {
    type Change = fn(&mut Plan);
    let changes: [(Change, &str); 10] = [
        (|it| it.graph.exchanges[0].team = Team::of(0..4), "no team"),
        (|it| it.graph.exchanges[0].team = Team::of(0..2), "do not cross"),
        (|it| it.graph.exchanges[0].taken.axis = 0, "do not cross"),
        (|it| it.graph.exchanges[0].region[0].end += 1, "is not its box"),
        (|it| it.graph.tasks[3].exchange = Some(1), "unknown exchange"),
        (|it| it.graph.tasks[3].exchange = None, "no exchange"),
        (|it| it.graph.tasks[3].accesses[0].region[0].end -= 1, "the boxes of its task"),
        (|it| end_of(it, 1).staging = None, "no room"),
        (|it| it.programs[1].instructions[1].after.clear(), "i1 of rank 1"),
        (|it| it.programs[1].instructions[3].after.clear(), "i3 of rank 1"),
    ];
    for (change, words) in changes {
        let mut plan = small();
        change(&mut plan);
        let error = check(plan).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
}

#[test]
fn packing_into_the_bytes_that_are_given_or_taken_is_refused() {
    for side in 0..2 {
        let mut plan = small();
        let end = end_of(&mut plan, 1).clone();
        let buffers = &mut plan.programs[1].buffers;
        buffers[end.staging.unwrap().index()].home = buffers[end.buffers[side].index()].home;
        assert!(check(plan).is_err());
    }
}
