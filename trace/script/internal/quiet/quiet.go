// Package quiet silences the standard logger while Starlark is initialized. Under `ulimit -v` that logs its
// failure to reserve 4 GiB for small integers, which it can do without, and whatever the command.
//
// Go initializes packages in the order of their paths as far as their imports allow. So this must
// import nothing that the log package does not.
package quiet

import (
	"io"
	"log"
	"os"
)

func init() { log.SetOutput(io.Discard) }

// End gives the logger its output back.
func End() { log.SetOutput(os.Stderr) }
