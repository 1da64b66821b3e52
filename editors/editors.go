// Package editors holds what backstep puts into debuggers and editors.
package editors

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed gdb/backstep/*.py
var modules embed.FS

//go:embed gdb/bundle.py
var bundle string

// GDBPrinters is the Python module that makes any gdb load the system's pretty-printers.
//
//go:embed gdb/backstep_printers.py
var GDBPrinters string

// GDBScript returns the one Python file that gives gdb its commands for backstep's history.
// Each module is in it as a raw string, and so must not have three single quotes in a row.
func GDBScript() string {
	const dir = "gdb/backstep"
	var script strings.Builder
	script.WriteString(bundle + "\n\nimport_backstep({\n")
	files, _ := modules.ReadDir(dir) // what is embedded can be read
	for _, file := range files {
		source, _ := modules.ReadFile(dir + "/" + file.Name())
		name := strings.TrimSuffix("backstep."+strings.TrimSuffix(file.Name(), ".py"), ".__init__")
		fmt.Fprintf(&script, "%q: r'''%s''',\n\n", name, source)
	}
	return script.String() + "})\n"
}
