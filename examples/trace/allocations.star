# Which functions ask malloc for the most bytes. Run: backstep trace --script allocations.star -- PROG
requested = {}

def on_malloc(hit):
    caller = hit.stack[min(1, len(hit.stack) - 1)].function
    requested[caller] = requested.get(caller, 0) + hit.values["$arg1"]

breakpoint("malloc", on_malloc, values = ["$arg1"], stack = True)

def on_end():
    for caller in sorted(requested, key = requested.get, reverse = True)[:10]:
        print(requested[caller], "bytes in", caller)
