/* Too large for the static thread-local area, so each thread allocates it on first use. */
__thread int plugin_own[4096] = {7};
void set_plugin_own(int value) { plugin_own[0] = value; }
