//! The dictionary and the pool, on ranks that are threads.

use partita::comm::Communicator;
use partita::dict::Value;
use partita::ndarray::{Array1, Array2, ShapeBuilder, array, s};
use partita::{ArrayDict, Error, ErrorKind, Pool};

fn on_every_size(rank: impl Fn(&Communicator) + Sync) {
    for size in [1, 2, 3, 5] {
        std::thread::scope(|scope| {
            for comm in Communicator::shuffled_threads(size, size as u64).unwrap() {
                let rank = &rank;
                scope.spawn(move || rank(&comm));
            }
        });
    }
}

fn grid(rank: usize) -> Array2<f64> {
    Array2::from_shape_fn((4, 6), |(i, j)| (100 * rank + 6 * i + j) as f64)
}

#[test]
fn every_rank_reads_every_layout() {
    on_every_size(|comm| {
        let (mut dict, own) = (ArrayDict::over(comm), grid(comm.rank()));
        let written = dict.write(|block| {
            block.insert((comm.rank(), 'c'), &own);
            block.insert((comm.rank(), 'f'), own.t());
            block.insert((comm.rank(), 's'), own.slice(s![..;-1, ..;2]));
            block.insert_tuple((comm.rank(), 't'), [array![true], array![]]);
            block.insert_none((comm.rank(), 'n'));
            Ok(())
        });
        written.unwrap();
        assert_eq!((dict.len(), dict.windows()), (5 * comm.size(), 1));
        for rank in 0..comm.size() {
            let get = |kind| dict.get::<f64>(&(rank, kind));
            assert_eq!(get('c').unwrap(), grid(rank).into_dyn());
            assert_eq!(get('f').unwrap(), grid(rank).t().into_dyn());
            assert_eq!(get('s').unwrap(), grid(rank).slice(s![..;-1, ..;2]).into_dyn());
            assert!(
                get('n').is_err() && get('?').is_err() && dict.get::<i64>(&(rank, 'c')).is_err()
            );
            assert_eq!(dict.entry(&(rank, 'n')).unwrap().location(), rank);
        }
        let Value::Tuple(flags) = dict.view(&(0, 't')).unwrap() else { panic!("not a tuple") };
        dict.clear().unwrap();
        assert_eq!((dict.len(), dict.windows()), (0, 0));
        assert_eq!(flags[0].array::<bool>().unwrap(), array![true].into_dyn());
    });
}

#[test]
fn random_blocks_follow_a_plain_map_and_failed_ones_change_nothing() {
    on_every_size(|comm| {
        let (mut dict, mut model) = (ArrayDict::over(comm), std::collections::BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..60 {
            let (key, owner) = (random.u8(..30), random.usize(..comm.size()));
            let len = random.choice([None, Some(0), Some(9), Some(300_000)]).unwrap();
            let fails = step % 7 == 0;
            let outcome = dict.write(|block| {
                match len.filter(|_| owner == comm.rank()) {
                    Some(len) => block.insert(key, Array1::from_elem(len, step)),
                    None => block.remove(key),
                }
                let error = Error::new(ErrorKind::Argument, "on purpose");
                if fails && owner == comm.rank() { Err(error) } else { Ok(()) }
            });
            match (outcome, len) {
                (Err(error), _) => assert!(fails && error.message() == "on purpose"),
                (Ok(()), Some(len)) => drop(model.insert(key, (len, step))),
                (Ok(()), None) => drop(model.remove(&key)),
            }
            assert!(dict.len() == model.len() && dict.windows() <= 8);
        }
        for (key, (len, step)) in model {
            assert!(dict.get::<i32>(&key).unwrap() == Array1::from_elem(len, step).into_dyn());
        }
    });
}

#[test]
fn a_pool_keeps_order_and_outlives_an_error() {
    on_every_size(|comm| {
        let mut pool = Pool::over(comm);
        let halve = |n: u32| match n % 2 {
            0 => Ok(n / 2),
            _ => Err(Error::new(ErrorKind::Argument, "odd")),
        };
        let failed = pool.map(halve, [2, 4, 5, 6]);
        assert_eq!(failed.is_err_and(|error| error.message() == "odd"), pool.is_master());
        for count in [0, 1, 5000] {
            let halves = pool.map(halve, (0..count).map(|n| 2 * n)).unwrap();
            assert_eq!(halves, pool.is_master().then(|| (0..count).collect()));
        }
    });
}

#[test]
fn a_window_accumulates_into_the_master_alone() {
    on_every_size(|comm| {
        let (pool, last) = (Pool::over(comm), comm.size() - 1);
        let mut array = Array2::zeros((4, 6).set_f(comm.rank() % 2 == 0));
        let mut window = pool.open_window(&mut array).unwrap();
        window.memory.assign(&grid(comm.rank()));
        assert_eq!(window.get(last).unwrap(), grid(last) * f64::from(pool.is_master()));
        assert!(window.get(last + 1).is_err());
        window.accumulate(|a, b| a + b).unwrap();
        let total = (1..comm.size()).fold(grid(0), |total, rank| total + grid(rank));
        assert_eq!(array, if pool.is_master() { total } else { grid(comm.rank()) });
        let mut uneven = Array1::<u8>::zeros(comm.rank());
        assert_eq!(pool.open_window(&mut uneven).is_err(), last > 0);
    });
}
