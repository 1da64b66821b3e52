volatile long plugin_sink;

void plugged_in(long n) { plugin_sink = n; }
