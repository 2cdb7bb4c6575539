use partita_base::{ArrayType, DType, Region, Span};

use super::*;
use crate::NewFile;

const ROWS: usize = 4096;
const ROW_BYTES: usize = 32 << 10;
const BLOCK_ROWS: usize = 8;
const LEAD: usize = 1 << 20;
/// The most that one stretch may take the scout past a limit.
const SLACK: usize = super::super::strided::STRETCH_BYTES;

/// A file of bytes, with no blocks behind it.
fn sparse_file(name: &str) -> StoredArray {
    let path = std::env::temp_dir().join(format!("partita-{name}-{}.npy", std::process::id()));
    let file = NewFile::new(&path);
    file.create(&ArrayType::new(DType::U8, &[ROWS, ROW_BYTES])).unwrap();
    file.publish().unwrap();
    let stored = StoredArray::open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    stored
}

/// Tasks that share the rows of the file, and read `columns` of them block by block.
fn reads(tasks: usize, cores: usize, columns: Span) -> Reads {
    let task = |reader: usize| {
        let first = reader * ROWS / tasks;
        let block = Region::from_iter([Span::new(first, first + BLOCK_ROWS), columns]);
        let step = FileStep {
            file: FileId::Loaded(0),
            view: IndexMap::window(&block),
            advance: [BLOCK_ROWS as isize, 0][..].into(),
            dtype: DType::U8,
            strides: Default::default(),
            reader,
        };
        vec![(ROWS / tasks / BLOCK_ROWS, vec![step])]
    };
    Reads { tasks: (0..tasks).map(task).collect(), cores, lead: LEAD }
}

#[test]
fn every_box_is_fetched_once_before_it_is_read_and_not_far_before() {
    let files = [Some(sparse_file("scout"))];
    let header = 128;
    let all_and_some = [Span::new(0, ROW_BYTES), Span::new(5000, 9000)];
    for (tasks, cores) in [(1, 1), (8, 1), (8, 2), (256, 4)] {
        for columns in all_and_some {
            let (reads, progress) = (reads(tasks, cores, columns), Progress::new(tasks));
            let mut scout = Scout::new(&reads, &files, &progress);
            let (mut fetched_of_row, mut fetched, mut read) = (vec![0; ROWS], 0, 0);
            let rows_each = ROWS / tasks;
            for first_task in (0..tasks).step_by(cores) {
                for row in (0..rows_each).step_by(BLOCK_ROWS) {
                    for task in first_task..first_task + cores {
                        progress.begin(task);
                        while let Some(Stretch { bytes, is_in_long_run, .. }) = scout.next() {
                            assert!(!is_in_long_run || columns.len() == ROW_BYTES);
                            let (start, end) = (bytes.start as usize, bytes.end as usize);
                            fetched += end - start;
                            for at in (start - header..end - header).step_by(columns.len()) {
                                assert!((columns.start..columns.end).contains(&(at % ROW_BYTES)));
                                fetched_of_row[at / ROW_BYTES] += 1;
                            }
                        }
                        assert!(fetched - read <= 2 * cores * (LEAD + SLACK));
                        assert!(fetched - read >= LEAD.min(ROWS * columns.len() - read) / 2);
                        let block = &fetched_of_row[task * rows_each + row..][..BLOCK_ROWS];
                        assert_eq!(block, [1; BLOCK_ROWS]);
                        progress.read[task].fetch_add(BLOCK_ROWS * columns.len(), Relaxed);
                        read += BLOCK_ROWS * columns.len();
                    }
                }
            }
            assert_eq!(fetched, read);
        }
    }
}

#[test]
fn a_scout_that_starts_late_skips_what_was_read_and_serves_tasks_out_of_order() {
    let files = [Some(sparse_file("late"))];
    let (reads, progress) = (reads(8, 1, Span::new(0, ROW_BYTES)), Progress::new(8));
    let task_bytes = ROWS / 8 * ROW_BYTES;
    for (task, read) in [(0, task_bytes), (5, task_bytes / 2)] {
        progress.begin(task);
        progress.read[task].store(read, Relaxed);
    }
    let first = Scout::new(&reads, &files, &progress).next().unwrap();
    assert!(first.is_in_long_run);
    assert_eq!(first.bytes.start as usize, 128 + 5 * task_bytes + task_bytes / 2);
}
