//! A test that fails now and then: two threads can both see the last seat, and both sell it.
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

pub fn sell(seats: &AtomicI32) {
    while seats.load(SeqCst) > 0 {
        seats.fetch_sub(1, SeqCst);
    }
}

#[test]
fn sells_each_seat_once() {
    let seats = AtomicI32::new(1000);
    std::thread::scope(|scope| {
        scope.spawn(|| sell(&seats));
        scope.spawn(|| sell(&seats));
    });
    assert_eq!(seats.load(SeqCst), 0);
}
