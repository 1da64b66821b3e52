# Where threads wait, in microseconds, as folded stacks. Run as root:
#   backstep trace --script offcpu.star -p PID -o off.folded; flamegraph.pl --countname=us off.folded > off.svg
left = {}
waited = counter()

def on_switch(event):
    if event.fields["next_pid"] in left:
        time_ns, stack = left.pop(event.fields["next_pid"])
        waited.add(stack, (event.time_ns - time_ns) // 1000)
    if event.fields["prev_pid"] == event.tid:
        left[event.tid] = (event.time_ns, folded(event.stack))

kernel("sched:sched_switch", on_switch, kernel_stack = True)

def on_end():
    print(waited)
