# Shows only the opens that fail, and counts them by errno. Run as root: backstep trace --script failures.star -- PROG
counts = {}

def on_open(event):
    result = event.fields["ret"]
    if result < 0:
        counts[-result] = counts.get(-result, 0) + 1
    return result < 0

kernel("syscalls:sys_exit_openat", on_open, stack = True)

def on_end():
    print("failures by errno:", counts)
