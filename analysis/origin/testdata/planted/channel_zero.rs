// -Copt-level=0 -Cpanic=abort: a divisor of zero comes through a channel.
use std::{sync::mpsc, thread};

fn main() {
    let (sender, receiver) = mpsc::channel::<u64>();
    thread::spawn(move || {
        let mut batch = [4u64, 2, 1];
        batch[1] = 0; // BUG
        for i in 0..3 {
            sender.send(batch[i]).unwrap(); // way
        }
    });
    while let Ok(size) = receiver.recv() { // way
        println!("{}", 100 / size); // way
    }
}
