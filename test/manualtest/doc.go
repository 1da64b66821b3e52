// Package manualtest types the sessions of docs/howto at a shell, and checks what they print.
//
// A session is the ```console blocks under one "## " heading. It starts in a directory that holds a copy of
// examples/. A line that begins with a prompt, "$ " or "(gdb) ", is typed. Every other line must be
// printed, whole and in that order, though there may be more between. In such a line "..." stands for
// any text, and ids, addresses and times may differ. A shell command that shows no output must succeed.
package manualtest
