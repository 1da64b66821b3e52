package record

import (
	"errors"
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/ptrace"
)

func (r *run) openOutput() (err error) {
	attached := r.PID != 0
	if attached {
		r.name = r.outputName(ptrace.TID(r.PID))
	} else {
		r.name = r.outputName(r.first.PID)
	}
	r.out, err = output.Open(r.name, output.Options{
		Inputs: output.Inputs{Program: r.Program.Path, Args: r.Program.Args, Process: ptrace.TID(r.PID)},
		Whole:  true, StdoutInUse: !attached, Attached: attached,
		Ending: func() bool { return r.interrupted.Load() || r.job.Interrupted() },
	})
	if err == nil && r.wanted != nil && r.out.Stream && r.name != os.DevNull {
		return errors.Join(errors.New("--until-failure and --keep=failed cannot take back a run that passes: name a file, not a pipe or a device"), r.out.Discard())
	}
	return err
}

// closeOutput lets only a whole recording that is wanted replace an older one.
func (r *run) closeOutput() error {
	if !r.kept {
		return r.out.Discard()
	}
	return r.out.Close(r.failure == nil)
}

// describeOutput says what has been kept, and where.
func (r *run) describeOutput() string {
	name, size := r.out.Name(), ""
	info, err := os.Stat(name)
	if err == nil && info.Mode().IsRegular() {
		size = fmt.Sprintf(" (%.1f MiB)", float64(info.Size())/(1<<20))
	}
	switch {
	case r.failure == nil && r.out.Stream:
		return "the recording is whole"
	case r.failure == nil:
		return fmt.Sprintf("`backstep debug --from %s` replays it%s", ptrace.Quote(name), size)
	case name == r.name:
		return fmt.Sprintf("%s%s is cut short: %v", name, size, r.failure)
	case err != nil:
		return fmt.Sprintf("nothing was recorded, and the older %s stays: %v", r.name, r.failure)
	}
	return fmt.Sprintf("%s%s is cut short, so the older %s stays: %v", name, size, r.name, r.failure)
}
