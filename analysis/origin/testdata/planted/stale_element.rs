// -Copt-level=2: a raw pointer into a vector outlives its growth.
use std::hint::black_box;

static ONE: u64 = 1;

#[inline(never)]
fn grow(all: &mut Vec<&'static u64>) {
    all.reserve(1000); // BUG freed
}

fn main() {
    let mut all = vec![&ONE; 4]; // allocated
    let second: *const &u64 = black_box(&all[1]);
    let _neighbour = black_box(Box::new([0u8; 64]));
    grow(&mut all);
    println!("{}", unsafe { black_box(**second) }); // way
}
