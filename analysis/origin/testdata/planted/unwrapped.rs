// -Copt-level=2: an option is taken, and later unwrapped.
use std::hint::black_box;

struct Session {
    token: Option<u32>,
}

#[inline(never)]
fn expire(session: &mut Session) {
    session.token = None; // BUG
}

#[inline(never)]
fn token_of(session: &Session) -> u32 {
    session.token.unwrap() // way
}

fn main() {
    let mut sessions = vec![Session { token: Some(7) }];
    expire(black_box(&mut sessions[0]));
    for i in 0..100 {
        sessions.push(Session { token: Some(i) }); // way
    }
    println!("{}", token_of(black_box(&sessions[0])));
}
