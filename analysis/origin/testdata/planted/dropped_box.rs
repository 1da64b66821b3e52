// -Copt-level=0: a raw pointer outlives its box.
struct Node {
    value: *const u64,
}
static VALUE: u64 = 7;

fn main() {
    let node = Box::new(Node { value: &VALUE }); // allocated
    let raw: *const Node = &*node;
    drop(node); // BUG freed
    let value = unsafe { (*raw).value }; // way
    std::process::exit(unsafe { value.cast::<u8>().read() } as i32); // way
}
