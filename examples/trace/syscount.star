# The five commonest system calls, each second. Run as root: backstep trace --script syscount.star -p PID
calls = counter()

def show():
    if calls:
        print(", ".join(["%s %d" % pair for pair in calls.top(5)]))
    calls.clear()

kernel("syscalls:sys_enter_*", lambda event: calls.add(event.name.removeprefix("syscalls:sys_enter_")))
every(1, show)
on_end = show
