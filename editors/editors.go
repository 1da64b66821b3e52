// Package editors holds what backstep puts into debuggers and editors.
package editors

import _ "embed" // for the scripts

// GDBScript is the Python file that gives gdb its commands for backstep's history.
//
//go:embed gdb/backstep.py
var GDBScript string

// GDBPrinters is the Python module that makes any gdb load the system's pretty-printers.
//
//go:embed gdb/backstep_printers.py
var GDBPrinters string
