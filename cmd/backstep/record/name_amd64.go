package record

import (
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// outputName fills in the pid, the program's name and the time.
func (o *Options) outputName(pid ptrace.TID) string {
	name := path.Base(o.Program.Path)
	if o.PID != 0 {
		stat, _ := procfs.ReadStat(pid) // if it has gone, attaching says so
		name = strings.ReplaceAll(stat.Name, "/", "_")
	}
	if strings.Trim(name, ".") == "" { // a process names itself, and must not choose the directory
		name = "_"
	}
	return strings.NewReplacer("%%", "%", "%p", fmt.Sprint(pid), "%n", name, "%t", time.Now().Format("20060102-150405")).Replace(o.Output)
}
