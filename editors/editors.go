// Package editors holds what backstep puts into debuggers and editors.
package editors

import _ "embed" // for the script

// GDBScript is the Python file that gives gdb its commands for backstep's history.
//
//go:embed gdb/backstep.py
var GDBScript string
