# How long each call of write takes. Run: backstep trace --script latency.star -- PROG
entered = {}
latency = histogram()

breakpoint("write", lambda hit: entered.update({hit.tid: hit.time_ns}))
breakpoint("write%return", lambda hit: latency.add(hit.time_ns - entered.pop(hit.tid, hit.time_ns)))

def on_end():
    print("nanoseconds in write:")
    print(latency)
