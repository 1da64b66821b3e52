package job

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
)

// mergeTime is how long the relay waits for a signal's twin. timeout signals its child and then the
// group, and systemd one process after another; a program that they had started would see one signal.
const mergeTime = 10 * time.Millisecond

// firstRealTime is the first of the signals that are queued, and do not merge.
const firstRealTime = 32

// relay passes signals on. It runs on a thread of its own, which traces the witness and owns the plain fields.
type relay struct {
	inbox    *inbox
	terminal *terminal
	requests chan func()
	// interrupted says that a signal has come that would have ended backstep, and byUser that it was one of the keyboard's.
	interrupted, byUser atomic.Bool

	witness *witness
	// program is 0 while there is none, and held are the signals that then wait for the next.
	program, lastProgram ptrace.TID
	held                 []ptrace.Siginfo
	wake                 func()
	waker                ptrace.TID
	toGroup              ptrace.SignalSet
}

func startRelay(terminal *terminal) (*relay, error) {
	inbox, err := openInbox()
	if err != nil {
		return nil, fmt.Errorf("catch signals: %w", err)
	}
	r := &relay{inbox: inbox, terminal: terminal, requests: make(chan func(), 1), wake: func() {}}
	go ptrace.Run(r.serve) //nolint:errcheck // if no tracer can run, nor can the program's, which says why
	return r, nil
}

func (r *relay) serve(tracer *ptrace.Tracer) error {
	r.witness = startWitness(tracer)
	unblockAll() // other threads have the mask that we inherited
	for {
		if r.program == 0 {
			r.inbox.wait(-time.Second)
		} else if !r.inbox.wait(pollInterval) {
			r.wake()
			continue
		}
		if len(r.requests) == 0 {
			time.Sleep(mergeTime)
		}
		asked := len(r.requests) > 0
		for _, info := range merge(r.inbox.take()) {
			r.route(info)
		}
		r.wake()
		if asked {
			(<-r.requests)()
		} else if len(r.requests) > 0 {
			r.inbox.ring() // its own ring may have been taken
		}
	}
}

// do runs request on the relay's thread, after the signals that have come so far.
func (r *relay) do(request func()) {
	done := make(chan struct{})
	r.requests <- func() {
		request()
		close(done)
	}
	r.inbox.ring()
	<-done
}

func isTwin(a, b *ptrace.Siginfo) bool {
	return a.Signal() == b.Signal() && a.Code() == b.Code() && a.Sender() == b.Sender()
}

func merge(all []ptrace.Siginfo) (kept []ptrace.Siginfo) {
	for _, info := range all {
		if info.Signal() >= firstRealTime || !slices.ContainsFunc(kept, func(other ptrace.Siginfo) bool { return isTwin(&info, &other) }) {
			kept = append(kept, info)
		}
	}
	return kept
}

var (
	terminalStops = setOf(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	// terminalSignals are those that the kernel sends only to whole groups.
	terminalSignals = terminalStops | setOf(unix.SIGINT, unix.SIGQUIT, unix.SIGWINCH)
)

func setOf(signals ...unix.Signal) (set ptrace.SignalSet) {
	for _, signal := range signals {
		set = set.With(signal)
	}
	return set
}

// route gives a signal to whoever would have had it, and has not.
func (r *relay) route(info ptrace.Siginfo) {
	signal := info.Signal()
	sentBy := func(pid ptrace.TID) bool { return pid != 0 && info.Sender() == pid }
	if sentBy(r.waker) {
		return
	}
	seen, ok := r.witness.take(signal)
	toGroup := ok && isTwin(&info, &seen) || info.Code() == ptrace.CodeKernel && terminalSignals.Has(signal)
	if toGroup {
		r.toGroup = r.toGroup.With(signal)
	}
	if sentBy(r.lastProgram) {
		if parent := os.Getppid(); !toGroup && parent != 0 {
			send(ptrace.TID(parent), &info) // it was meant for the program's parent
		}
		return
	}
	if slices.Contains(shutdown.Signals, os.Signal(signal)) && !ptrace.SignalSet(inherited.Ignored).Has(signal) {
		r.interrupted.Store(true)
		r.byUser.CompareAndSwap(false, signal == unix.SIGINT || signal == unix.SIGQUIT)
	}
	if signal == unix.SIGCONT {
		r.terminal.lendAgain()
	}
	switch {
	case r.program == 0 && terminalStops.Has(signal):
		raiseByDefault(signal)
	case r.program == 0:
		r.held = append(r.held, info)
	case !toGroup:
		send(r.program, &info)
	case signal != unix.SIGTTIN && signal != unix.SIGTTOU && hasSplitOff(r.program):
		_ = unix.Kill(-int(r.program), signal) // fails only if it has ended
	}
}

// follow names the program, which has not yet run, or 0 once that has ended.
func (r *relay) follow(pid ptrace.TID, wake func()) {
	r.do(func() {
		r.program, r.lastProgram, r.wake = pid, cmp.Or(pid, r.lastProgram), wake
		if pid == 0 {
			return
		}
		for _, info := range r.held {
			send(pid, &info)
		}
		r.held = nil
	})
}

// groupHasHad reports whether a signal has been sent to the whole group, even if our handler has yet to run.
func (r *relay) groupHasHad(signal unix.Signal) (had bool) {
	r.do(func() {
		_, pending := r.witness.take(signal)
		had = pending || r.toGroup.Has(signal)
	})
	return had
}

// whileWaking runs stop under the eye of a waker, whose SIGCONT is not for the program.
func (r *relay) whileWaking(program ptrace.TID, others []ptrace.TID, stop func()) {
	waker, err := startWaker(program, others)
	if err != nil { // the job can still be continued as a whole
		stop()
		return
	}
	r.do(func() { r.waker = ptrace.TID(waker.Process.Pid) })
	stop()
	_, _ = waker.Process.Kill(), waker.Wait() // it has no other way to end
}

// close reaps the witness. Signals are still caught, so that none cuts backstep's last work short.
func (r *relay) close() {
	r.do(func() {
		r.witness.kill()
		r.witness = nil
	})
}
