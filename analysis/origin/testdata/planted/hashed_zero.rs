// -Copt-level=2: a thread leaves a zero in a map behind a mutex, and another divides by it.
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, Mutex};

#[inline(never)]
fn reset(weight: &mut u64) {
    *weight = 0; // BUG
}

fn main() {
    let weights = Arc::new(Mutex::new(HashMap::from([(1, 5u64)])));
    let theirs = weights.clone();
    std::thread::spawn(move || reset(theirs.lock().unwrap().get_mut(&1).unwrap())).join().unwrap();
    for key in 2..50 {
        weights.lock().unwrap().insert(key, 1); // way
    }
    let weight = weights.lock().unwrap()[&1]; // way
    println!("{}", 100 / black_box(weight)); // way
}
