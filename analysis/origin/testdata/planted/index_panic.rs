// -Copt-level=2: an index is out of bounds, and the panic unwinds.
use std::hint::black_box;

struct Cursor {
    slot: usize,
}

#[inline(never)]
fn seek(cursor: &mut Cursor) {
    cursor.slot = 4096; // BUG
}

#[inline(never)]
fn fetch(table: &[u8; 16], cursor: &Cursor) -> u8 {
    table[cursor.slot] // way
}

fn main() {
    let mut cursor = Cursor { slot: 0 };
    seek(black_box(&mut cursor));
    println!("{}", fetch(black_box(&[1; 16]), black_box(&cursor)));
}
