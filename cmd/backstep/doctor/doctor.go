// Package doctor finds out what this machine allows, by trying each thing.
package doctor

import (
	"errors"
	"fmt"
	"io"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/ptrace"
)

type check struct {
	name, use string
	// try returns an error that says how to get what is lacking.
	try func() error
}

var checks = []check{
	{"ptrace", "debugging, recording and tracing programs that backstep starts", Ptrace},
	{"attach", "--attach and -p", attach},
	{"debug registers", "fast watchpoints", debugRegisters},
	{"perf", "trace's hwbp engine, which does not stop the program", PerfBreakpoints},
	{"Intel PT", "--record=pt", probePT},
	{"tracefs", "kernel events: -k and --kernel-events", Tracefs},
	{"uprobes", "trace's uprobe engine, for more than four locations", Uprobes},
	{"function tracer", "-k function:NAME", func() error { return tracer(ftrace.Function) }},
	{"function_graph tracer", "--graph", func() error { return tracer(ftrace.Graph) }},
}

// Report writes a line for each check, and the fix for each lack. It fails only if backstep can do nothing at all.
func Report(out io.Writer) error {
	var fatal error
	for i, c := range checks {
		verdict, fix := "yes", ""
		if err := c.try(); err != nil {
			verdict, fix = "no", fmt.Sprintf("%27s%v\n", "", err)
			if i == 0 {
				fatal = errors.New("backstep cannot work without ptrace")
			}
		}
		if _, err := fmt.Fprintf(out, "%-22s %-3s for %s\n%s", c.name, verdict, c.use, fix); err != nil {
			return err
		}
	}
	return fatal
}

func attach() error {
	if obstacle := ptrace.Obstacle(false); obstacle != "" {
		return errors.New(obstacle)
	}
	return Ptrace()
}

func withTracefs(body func(*ftrace.FS) error) error {
	fs, err := ftrace.Open()
	if err != nil {
		return err
	}
	defer fs.Close()
	return body(fs)
}

// Tracefs tries to make a trace instance.
func Tracefs() error {
	return withTracefs(func(fs *ftrace.FS) error {
		instance, err := fs.NewInstance(16)
		if err != nil {
			return err
		}
		return instance.Close()
	})
}

// tracer does not start the tracer, which would patch the running kernel.
func tracer(name ftrace.Tracer) error {
	return withTracefs(func(fs *ftrace.FS) error {
		err := fs.Offers(name)
		if err == nil {
			_, err = fs.Functions()
		}
		return ftrace.Refusal(err)
	})
}
