//! The header of a `.npy` file, and the elements that it describes.

#![no_main]

use partita::StoredArray;
use partita_fuzz::{file, guard, seed};

#[global_allocator]
static ALLOCATOR: guard::Allocator = guard::Allocator;

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    [
        (1, "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 3), }  \n"),
        (2, "{\"shape\":(2L,1L,3L,),\n \"fortran_order\" : True,\"descr\":\">c8\"}"),
        (3, "{'descr': '|b1', 'fortran_order': True, 'shape': (0, 4000000000)}"),
        (1, "{'descr': 'int16', 'fortran_order': False, 'shape': ()}"),
    ]
    .into_iter()
    .map(|(version, text)| {
        let length = &text.len().to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        [b"\x93NUMPY", &[version, 0][..], length, text.as_bytes(), &[7; 64]].concat()
    })
}

libfuzzer_sys::fuzz_target!(init: seed("npy", seeds()), |bytes: &[u8]| {
    guard::watch_end(bytes.len().is_multiple_of(2));
    if let Ok(array) = StoredArray::open(file("array.npy", bytes)) {
        assert!(array.read_all().unwrap().bytes().len() < bytes.len());
        array.transposed().read_all().unwrap();
    }
});
