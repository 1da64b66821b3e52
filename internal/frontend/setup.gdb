# A monitor command can move through history, which gdb has no way to notice.
define hookpost-monitor
  pipe maintenance flush register-cache | cat >/dev/null
  pipe maintenance flush dcache | cat >/dev/null
end

# Beside kernel events, each stop shows its time on their clock. A gdb without Python shows none.
define backstep-show-times
  python gdb.events.stop.connect(lambda stop: print(gdb.execute("monitor when", to_string=True), end=""))
end
