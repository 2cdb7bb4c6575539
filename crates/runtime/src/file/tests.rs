use partita_base::{ArrayType, AxisMap, DType, IndexMap, Region, Span, dense_strides};

use super::{Draft, HiddenFolder, NewFile, StoredArray, header, hidden};
use crate::as_bytes;

fn with_text(text: &str) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat()
}

#[test]
fn headers_are_read_as_they_are_written() {
    for dtype in DType::ALL {
        for shape in [&[][..], &[0], &[7], &[3, 1, 1 << 40], &[1; 64]] {
            let ty = ArrayType::new(dtype, shape);
            let written = header::write(&ty);
            let bytes = written.len() as u64;
            assert_eq!(bytes % 64, 0);
            let expected = header::Header { ty, fortran_order: false, swapped: false, bytes };
            assert_eq!(header::read(&written[..]).unwrap(), expected);
        }
    }
}

#[test]
fn other_writers_headers_are_read() {
    let text = "{\"shape\":(2L,3L,),\n \"fortran_order\" : True,\"descr\":\"=i4\"}";
    let header = header::read(&with_text(text)[..]).unwrap();
    assert_eq!((header.ty, header.fortran_order), (ArrayType::new(DType::I32, &[2, 3]), true));
}

#[test]
fn damaged_headers_are_refused_without_a_panic() {
    let whole = header::write(&ArrayType::new(DType::F64, &[12, 34]));
    for len in 0..whole.len() {
        assert!(header::read(&whole[..len]).is_err());
    }
    for (position, byte) in (0..whole.len()).flat_map(|at| [0, b'x', 0xff].map(|byte| (at, byte))) {
        let mut damaged = whole.clone();
        damaged[position] = byte;
        // A shorter length may still cover all the text.
        assert!(damaged == whole || position == 8 || header::read(&damaged[..]).is_err());
    }
    for shape in ["(-1,)", "(4294967296, 4294967296)", "(99999999999999999999,)", "(1.5,)"] {
        let text = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}");
        assert!(header::read(&with_text(&text)[..]).is_err(), "{shape}");
    }
}

#[test]
fn boxes_are_written_and_any_view_is_read() {
    let path = std::env::temp_dir().join(format!("partita-boxes-{}.npy", std::process::id()));
    let ty = ArrayType::new(DType::U32, &[9, 30, 700]);
    let (whole, strides) = (Region::whole(&ty.shape), dense_strides(&ty.shape));
    let numbers: Vec<u32> = (0..ty.elements() as u32).collect();
    let file = NewFile::new(&path);
    file.create(&ty).unwrap();
    let middle = Region::from_iter([Span::new(2, 5), Span::new(1, 29), Span::new(3, 4)]);
    for part in whole.subtract(&middle).iter().chain([&middle]) {
        let view = IndexMap::window(part);
        let first = 4 * view.locate(&whole, &strides).0;
        let memory = |at: isize, len| &as_bytes(&numbers)[(first + at) as usize..][..len];
        file.write(&view, (ty.dtype, &strides), memory).unwrap();
    }
    assert!(!path.exists());
    file.publish().unwrap();
    let stored = StoredArray::open(&path).unwrap();
    std::fs::remove_file(&path).unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (mut order, mut view) = ([0, 1, 2], IndexMap::identity(&ty.shape));
        random.shuffle(&mut order);
        for (axis, &len) in ty.shape.iter().enumerate() {
            let (start, step) =
                (random.usize(..len), [1_isize, 1, 1, -1, 2, -7][random.usize(..6)]);
            let room = if step > 0 { len - 1 - start } else { start } / step.unsigned_abs();
            view.shape[order[axis]] = 1 + random.usize(..=room);
            view.axes[axis] = AxisMap::along(order[axis], start, step);
        }
        let (first, steps) = view.locate(&whole, &strides);
        let mut expected = vec![first as u32];
        for (&len, &step) in view.shape.iter().zip(&steps) {
            let along = |&at: &u32| (0..len as isize).map(move |i| (at as isize + i * step) as u32);
            expected = expected.iter().flat_map(along).collect();
        }
        let mut found = vec![0; 4 * view.elements()];
        stored.read(&view, &mut found, None).unwrap();
        assert!(found == as_bytes(&expected), "{view:?}");

        let (ranges, worths): (Vec<_>, Vec<usize>) = stored.stretches(&view).unzip();
        assert_eq!(worths.iter().sum::<usize>(), found.len());
        for byte in expected.iter().step_by(17).map(|&element| 128 + 4 * u64::from(element)) {
            assert!(ranges.iter().any(|range| range.contains(&byte)), "{view:?}");
        }
    }
}

#[test]
fn an_unnamed_draft_is_reached_only_for_its_own_folder() {
    let target = std::env::temp_dir().join("partita-never-published.npy");
    let draft = Draft::new(&target).unwrap();
    let address = draft.address().unwrap();
    Draft::reach(&target, address).unwrap().file().set_len(7).unwrap();
    assert_eq!(draft.file().metadata().unwrap().len(), 7);
    assert!(Draft::reach("/x.npy".as_ref(), address).is_none());
    assert!(Draft::shared(&target).unwrap().address().is_none());
}

#[test]
fn a_sweep_removes_only_the_drafts_that_nobody_will_publish() {
    let folder = std::env::temp_dir().join(format!("partita-sweep-{}", std::process::id()));
    std::fs::create_dir(&folder).unwrap();
    let target = folder.join("x.npy");
    let live = Draft::shared(&target).unwrap();
    let leave = |number: u64, idle: std::time::Duration| {
        let name = hidden::name(&target, number);
        let file = std::fs::File::create_new(&name).unwrap();
        file.set_modified(std::time::SystemTime::now() - idle).unwrap();
        name
    };
    let elsewhere = |serial: u64| !live.number() >> 32 << 32 | serial;
    let dead = leave(live.number() ^ 1, std::time::Duration::ZERO);
    let foreign = leave(elsewhere(1), hidden::ABANDONED_AFTER / 2);
    let old_and_foreign = leave(elsewhere(2), hidden::ABANDONED_AFTER * 2);
    let (users, link) =
        (folder.join(".partita-notes.tmp"), hidden::name(&target, live.number() ^ 2));
    std::fs::write(&users, "mine").unwrap();
    std::os::unix::fs::symlink(&users, &link).unwrap();
    let (used, orphan) = (HiddenFolder::beside(&target).unwrap(), live.number() ^ 3);
    let left = [&dead, &hidden::name(&target, orphan)].map(|file| hidden::folder_of(file));
    left.iter().for_each(|folder| std::fs::create_dir_all(folder.join("array")).unwrap());

    hidden::sweep(&folder);
    assert!(used.path().exists() && !left.iter().any(|folder| folder.exists()));
    assert!(!dead.exists() && !old_and_foreign.exists());
    assert!(foreign.exists() && users.exists() && link.exists());
    live.publish().unwrap();
    std::fs::File::open(&target).unwrap().try_lock().unwrap();
    std::fs::remove_dir_all(folder).unwrap();
}
