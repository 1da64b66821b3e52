package frontend

import (
	_ "embed" // for the script
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/editors"
)

// withoutPython does the least of what editors.GDBScript does, which then replaces it.
//
//go:embed setup.gdb
var withoutPython string

// importer takes its directory off the path again, since anyone may make another of that name once it has gone.
const importer = `import os, sys
sys.path.insert(0, os.path.dirname(__file__))
try:
    import %s
finally:
    sys.path.pop(0)
`

// Load writes backstep's scripts into dir, and returns the arguments that make gdb load them.
// gdb then imports the named Python modules, which the caller has put there.
func Load(dir string, modules ...string) (args []string, err error) {
	modules = append([]string{"backstep_printers"}, modules...)
	for _, file := range []struct {
		name, text string
		sourced    bool
	}{
		{"setup.gdb", withoutPython, true},
		{"backstep.py", editors.GDBScript(), true},
		{"backstep_printers.py", editors.GDBPrinters, false},
		{"importer.py", fmt.Sprintf(importer, strings.Join(modules, ", ")), true},
	} {
		path := filepath.Join(dir, file.name)
		if err := os.WriteFile(path, []byte(file.text), 0o600); err != nil {
			return nil, err
		}
		if file.sourced {
			args = append(args, "-ix", path)
		}
	}
	return args, nil
}
