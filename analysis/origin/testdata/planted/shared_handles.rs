// -Copt-level=2: a thread adds a bad address to a vector that then grows.
use std::hint::black_box;
use std::sync::Mutex;
use std::thread;

static HANDLES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static GOOD: u8 = 1;

#[inline(never)]
fn spoil(handle: &mut usize) {
    *handle = 0x20; // BUG
}

#[inline(never)]
fn register(handle: &usize) {
    HANDLES.lock().unwrap().push(*handle); // way
}

fn main() {
    let worker = thread::spawn(|| {
        for i in 0..40 {
            let mut handle = &GOOD as *const u8 as usize;
            if i == 2 {
                spoil(black_box(&mut handle));
            }
            register(black_box(&handle));
            std::mem::forget(black_box(Box::new(i)));
        }
    });
    worker.join().unwrap();
    for handle in HANDLES.lock().unwrap().iter() {
        unsafe { (*handle as *const u8).read_volatile() }; // way
    }
}
