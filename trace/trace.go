// Package trace runs `backstep trace`: it puts hits of a program's instructions and the
// kernel's events for that program on one timeline.
//
// A request becomes sites, one for each instruction or watched object in each process, and an
// engine arms those. The tracer thread follows processes, threads and libraries, and serves
// the ptrace engine's hits. The collector's goroutine reads the kernel's rings and merges,
// and the output's writes. The collector's mutex guards all that the first two share.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior/job"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
	"github.com/backstep-dev/backstep/trace/script"
)

// Options are the command line of `backstep trace`.
type Options struct {
	Breakpoints, Watches, Print []string
	Conditions                  []string
	Stack, KernelStack          bool
	KernelEvents, Graphs        []string
	Script                      string
	Engine, Format, Output      string
	// Command is the program to launch, unless there are PIDs of processes to attach to.
	Command []string
	PIDs    []ptrace.TID
	// List asks for what the requests stand for, in place of a trace.
	List bool
	// SlowerThan, unless nil, asks for calls, and for only those that take so long.
	SlowerThan *time.Duration
	// From, if it has a Path, is a recording to trace instead.
	From parts.Source
	// Messages takes what backstep has to say of the trace.
	Messages io.Writer
}

// Run traces until the program and its children have ended, or a signal asks to stop.
// It returns the exit status of a launched program, as a shell would give it.
func Run(options Options) (status int, err error) {
	recorded := options.From.Path != ""
	engines := enginesNamed(options.Engine, recorded)
	if len(engines) == 0 && recorded {
		return 0, fmt.Errorf("--engine %s cannot trace a recording: leave it out, or choose ptrace to stop at every hit", options.Engine)
	} else if len(engines) == 0 {
		return 0, fmt.Errorf("there is no engine %q: choose auto, hwbp, uprobe or ptrace", options.Engine)
	}
	out := &printer{}
	out.format, err = report.NewFormat(options.Format)
	if err != nil {
		return 0, err
	}
	if options.Script != "" {
		out.script, err = script.Load(options.Script)
		if err != nil {
			return 0, err
		}
	}
	requests, err := options.requests(out.script)
	if err != nil {
		return 0, err
	}
	s, err := newSession(options, out, engines, requests)
	if err != nil {
		return 0, err
	}
	s.syscalls, s.collector.marksProgress = options.newSyscallStops(requests), out.script != nil && out.script.HasTimers()
	if err := s.catchSignals(); err != nil {
		return 0, err
	}
	defer s.job.Close()
	defer signal.Stop(s.signals)
	if err := s.openOutput(); err != nil {
		return 0, err
	}
	s.close = sync.OnceValue(s.closeAll)
	if options.List {
		return 0, s.runList(requests)
	}
	if recorded {
		err = s.traceRecording(requests)
	} else if err = s.collector.open(requests, s.syscalls != nil); err == nil {
		err = ptrace.Run(s.run)
	}
	if errors.Is(err, errReported) {
		return 1, nil
	}
	return s.status(), cmp.Or(err, s.close()) // run has closed, if it got that far
}

func newSession(options Options, out *printer, engines []engine, requests []*report.Request) (_ *session, err error) {
	s := &session{Options: options, collector: &collector{neverWaits: options.attaches()}, output: out, engines: engines, signals: make(chan os.Signal, 2)}
	s.finder, s.unattached = newFinder(), map[ptrace.TID]*process{}
	s.probes, err = parseProbes(requests)
	if err == nil && options.SlowerThan != nil && !options.List {
		out.timer = newCallTimer(*options.SlowerThan)
		s.probes, err = out.timer.timeCalls(s.probes, requests)
	}
	return s, err
}

func (o *Options) attaches() bool { return len(o.PIDs) > 0 }

func (s *session) closeAll() error {
	defer s.collector.library.Close()
	var err error
	if s.recording != nil {
		defer s.recording.Close()
		err = s.recording.close()
	}
	err = errors.Join(err, s.collector.close(), s.output.close())
	if s.output.lost > 0 {
		s.warn("%d events were lost, because they came faster than they could be written; "+
			"trace less, write to a file, or for a launched program's hits use --engine ptrace, which waits", s.output.lost)
	}
	if s.output.cutSamples > 0 {
		s.warn("%d stacks are truncated; --engine ptrace is not limited to the top of one stack", s.output.cutSamples)
	}
	return err
}

// catchSignals lets the signals that would end us end the trace in good order. With a launched
// program only our own SIGXCPU does, since the rest are passed on.
func (s *session) catchSignals() (err error) {
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // the output sees the error
	if len(s.Command) > 0 {
		signal.Notify(s.signals, unix.SIGXCPU)
		s.job, err = job.Start()
		return err
	}
	for _, sig := range shutdown.Signals {
		if sig != unix.SIGHUP || !signal.Ignored(sig) {
			signal.Notify(s.signals, sig)
		}
	}
	return nil
}

// requests joins the command line's requests to the script's. --print, --if and --stack apply to both.
func (o *Options) requests(s *script.Script) (requests []*report.Request, err error) {
	for _, group := range []struct {
		list     []string
		template report.Request
	}{
		{o.Breakpoints, report.Request{Kind: report.Breakpoint}},
		{o.Watches, report.Request{Kind: report.Watch}},
		{o.KernelEvents, report.Request{Kind: report.Kernel}},
		{o.Graphs, report.Request{Kind: report.Kernel, Graph: true}},
	} {
		for _, what := range unique(group.list) {
			request := group.template
			request.What = what
			requests = append(requests, &request)
		}
	}
	if s != nil {
		requests = append(requests, s.Requests...)
	}
	if o.List && len(requests) == 0 {
		requests = everythingToList()
	}
	for _, r := range requests {
		if r.Kind == report.Breakpoint && strings.HasPrefix(r.What, kernel.KprobePrefix) && len(r.Values) == 0 && r.Condition == "" {
			r.Kind = report.Kernel
		}
		r.KernelStack = r.KernelStack || o.KernelStack
		r.Stack = r.Stack || o.Stack || r.KernelStack || o.Format == report.FoldedName
		if r.Kind == report.Kernel {
			continue
		}
		r.Values = unique(slices.Concat(o.Print, r.Values))
		for _, condition := range o.Conditions {
			if r.Condition != "" {
				condition = "(" + r.Condition + ") && (" + condition + ")"
			}
			r.Condition = condition
		}
	}
	switch {
	case len(requests) == 0:
		return nil, errors.New("nothing to trace: give -b LOCATION, -w EXPR, -k EVENT, --graph FUNC, or a script that asks for some")
	case o.From.Path != "" && slices.ContainsFunc(requests, func(r *report.Request) bool { return r.KernelStack }):
		return nil, errors.New("a recording holds no kernel stacks: use --kernel-stack on a live program")
	case len(o.Print)+len(o.Conditions) > 0 && !slices.ContainsFunc(requests, isHitRequest):
		return nil, errors.New("--print and --if need -b or -w; to filter a kernel event, write -k 'EVENT if FILTER'")
	}
	return requests, nil
}

func isHitRequest(r *report.Request) bool { return r.Kind != report.Kernel }

func unique[T comparable](list []T) (kept []T) {
	for _, item := range list {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}
