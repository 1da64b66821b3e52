# A monitor command can move through history, which gdb has no way to notice.
define hookpost-monitor
  pipe maintenance flush register-cache | cat >/dev/null
  pipe maintenance flush dcache | cat >/dev/null
end
