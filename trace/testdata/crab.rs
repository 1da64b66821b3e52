mod shell {
    #[inline(never)]
    pub fn pinch(name: &str, n: u32) -> u32 {
        name.len() as u32 + n
    }
}

fn main() {
    assert_eq!(shell::pinch("crab", 5), 9);
}
