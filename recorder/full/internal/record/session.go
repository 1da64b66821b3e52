//go:build amd64

package record

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/library"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// Config says how to record.
type Config struct {
	// History bounds the memory that the log, the checkpoints and copies of mapped files take.
	History uint64
	// StopAtExit stops the program just before it ends.
	StopAtExit bool
	// Chaos varies the thread schedule, by ChaosSeed.
	Chaos     bool
	ChaosSeed uint64
	// Paranoid logs a digest of all memory with every event.
	Paranoid bool
	// Notify tells the user something that is not a stop.
	Notify func(string)
	// Resuming, unless nil, is called whenever the process is about to run.
	Resuming func()
	// Saver, unless nil, takes the history, of which little then stays in memory.
	Saver *Saver
	// Ring, unless nil, is given the history once that has ended.
	Ring *Ring
	// Pool, unless nil, shares History with other sessions.
	Pool *Pool
	// Library, unless nil, has translations from earlier processes, and gets the session's.
	Library *library.Library
	// Admit, unless nil, is asked after an exec. With an error, the new program is not recorded.
	Admit func(executable string) error
	// Points are the breakpoints and watchpoints. An exec clears them.
	Points   *cpu.Points
	Past     Past
	Follower Follower
	// FollowPolicy, if nil, is to use a core that would be idle.
	FollowPolicy FollowPolicy
	// DropReplay is called before checkpoints or the log's beginning are dropped.
	DropReplay func()
	// Ended, unless nil, is given the history if Release follows a stop for something that cannot be recorded.
	Ended func(*Ended)
	// Earlier, unless nil, is given the history that an exec ends, or that KeepAtRelease has asked for.
	Earlier func(*Ended)
}

// Past is all that recording needs of replay.
type Past interface {
	// StateBefore returns the current thread's state one instruction before a position.
	StateBefore(recorder.Position) (codecache.Guest, error)
	// Unlogged returns the memory in which the live process differs from a replay, and whether that could follow it.
	Unlogged(live *history.Machine, skipped pages.Runs) (_ pages.Runs, arrived bool, _ error)
	// Untouched reports whether the program is known not to have accessed ranges between two positions.
	Untouched(from, to recorder.Position, ranges []arch.Range) bool
}

// Status is how far a process is from being ours to run.
type Status uint8

// The statuses. Each comes after those above it.
const (
	Recording Status = iota
	GivenUp          // it is to be released
	Dying            // it is being killed
	Execed           // FollowExec is due
	Gone             // Close is due
)

// Session records a process through all of its execs. Methods named as in inferior.Process do as they do there.
type Session struct {
	tracer         *ptrace.Tracer
	config         Config
	client         client
	scheduler      scheduler
	budget         budget
	clock          Clock
	keepsAtRelease bool
	*process
}

// process is an address space, with those of its parts that a Session calls.
type process struct {
	space       *addressSpace
	sink        *sink
	checkpoints *checkpointer
	threads     *threadRecorder
	loop        *runLoop
	handover    *handover
	editor      *editor
}

// newProcess joins an address space's parts to each other and to the session's, from the bottom up.
func (s *Session) newProcess(a *addressSpace) *process {
	client, scheduler, budget := &s.client, &s.scheduler, &s.budget
	sink := &sink{addressSpace: a, saver: s.config.Saver, notify: client.notify, keeper: ringKeeper{ring: s.config.Ring, clock: &s.clock}}
	log := &eventWriter{addressSpace: a, sink: sink, budget: budget, paranoid: s.config.Paranoid}
	descriptors := newDescriptorTable(a)
	changes := &changeFinder{addressSpace: a, log: log, sink: sink, budget: budget, descriptors: descriptors, past: s.config.Past}
	audits := &auditor{addressSpace: a, log: log, past: s.config.Past}
	files := &fileTracker{addressSpace: a, descriptors: descriptors, changes: changes}
	writes := &writeRecorder{addressSpace: a, log: log, client: client, descriptors: descriptors, changes: changes}
	unmapped := &fileReleaser{addressSpace: a, budget: budget, dropReplay: s.config.DropReplay}
	mappings := &mappingTracker{addressSpace: a, log: log, files: files, unmapped: unmapped}
	policy := cmp.Or[FollowPolicy](s.config.FollowPolicy, new(idleCorePolicy))
	following := &following{addressSpace: a, follower: s.config.Follower, policy: policy, log: log, budget: budget}
	checkpoints := &checkpointer{
		addressSpace: a, log: log, sink: sink, files: files, mappings: mappings, budget: budget, clock: &s.clock,
		following: following, notify: client.notify, dropReplay: s.config.DropReplay,
	}
	threads := &threadRecorder{addressSpace: a, log: log, sink: sink, client: client, scheduler: scheduler}
	signals := &signalRecorder{addressSpace: a, log: log, sink: sink, client: client, scheduler: scheduler, threads: threads}
	rseq := new(rseqEmulator)
	calls := &syscallRecorder{
		addressSpace: a, log: log, client: client, scheduler: scheduler,
		files: files, writes: writes, audits: audits, mappings: mappings, checkpoints: checkpoints, signals: signals, threads: threads, rseq: rseq,
		fallbacks: &fallbacks{a, map[markedFile]bool{}}, sandbox: sandboxTracker{a},
	}
	executor := &executor{
		addressSpace: a, log: log, client: client, scheduler: scheduler, budget: budget,
		changes: changes, calls: calls, following: following, past: s.config.Past, slot: codecache.NoSlot,
	}
	loop := &runLoop{
		addressSpace: a, log: log, client: client, scheduler: scheduler, clock: &s.clock,
		checkpoints: checkpoints, signals: signals, threads: threads, calls: calls, executor: executor, keepsEnded: s.config.Ended != nil,
	}
	handover := &handover{addressSpace: a, client: client, checkpoints: checkpoints, signals: signals, rseq: rseq, library: s.config.Library}
	return &process{a, sink, checkpoints, threads, loop, handover, &editor{a, log}}
}

// Start records a stopped process from here on. Its error is an *inferior.Refusal.
func Start(tracer *ptrace.Tracer, process inferior.Handover, config Config) (*Session, error) {
	config.History = max(config.History, history.MinBound)
	s := &Session{tracer: tracer, config: config, client: client{notify: config.Notify, stopAtExit: config.StopAtExit}}
	s.budget.pool = config.Pool
	err := checkRecordable(process)
	if err == nil {
		err = s.adopt(process)
	}
	if err != nil {
		return nil, &inferior.Refusal{Cause: err, Process: process}
	}
	if err := s.handover.install(config.History); err != nil {
		back, releaseErr := s.Release()
		return nil, &inferior.Refusal{Cause: errors.Join(err, releaseErr), Process: back}
	}
	s.loop.joinGroup()
	return s, nil
}

// adopt makes a stopped process the session's. It leaves the session as it was if it fails.
func (s *Session) adopt(process inferior.Handover) error {
	a, err := adoptProcess(s.tracer, process, s.config.Points)
	if err != nil {
		return err
	}
	a.keepsEarlier = s.config.Earlier != nil
	s.process = s.newProcess(a)
	s.scheduler = newScheduler(s.config.Chaos, s.config.ChaosSeed)
	s.client.halted, s.client.endAnnounced = true, false
	return nil
}

// FollowExec starts the history of the new program, at the tick where the old one ended. If that
// cannot be recorded, the exec's stop has a Message that says why, and the process can only be released.
func (s *Session) FollowExec() error {
	old, exec := s.space, s.threads.exec
	process := inferior.Handover{PID: old.pid, Launched: old.launched, Threads: []inferior.HeldThread{exec.thread}}
	executable, _ := procfs.Executable(old.pid) // fails if it has been killed, or is closed to us
	s.keepExeced(executable)
	s.Close()
	*s.config.Points = cpu.Points{}
	if err := s.adopt(process); errors.Is(err, unix.ESRCH) {
		old.status = Dying
		return nil
	} else if err != nil {
		return err
	}
	s.space.Guest.Tick = old.Guest.Tick
	s.client.report(s.space.current(), inferior.Stop{Reason: inferior.SyscallReturn, Syscall: exec.call}) // dropped unless it is caught
	err := s.admit(process, executable)
	if err == nil {
		err = s.handover.install(s.config.History)
	}
	if err != nil {
		s.space.status = GivenUp
		s.client.processStops[len(s.client.processStops)-1].Message = stoppedBecause(err)
		return nil
	}
	s.loop.joinGroup()
	return nil
}

// admit says why the program that a process has execed is not to be recorded, if it is not.
func (s *Session) admit(process inferior.Handover, executable string) error {
	if s.config.Admit != nil {
		if err := s.config.Admit(executable); err != nil {
			return err
		}
	}
	return checkRecordable(process)
}

// Release takes the recorder out of the process, and closes the session.
func (s *Session) Release() (inferior.Handover, error) {
	s.loop.leaveGroup(true)
	err := s.loop.stopAll()
	if s.Status() == Execed {
		err = errors.Join(err, s.FollowExec())
	}
	defer s.Close()
	if s.Status() == Gone {
		return inferior.Handover{}, errors.Join(err, fmt.Errorf("process %d has ended: %w", s.PID(), unix.ESRCH))
	}
	if s.Status() == Recording {
		s.sink.writeDigest()
		s.keepReleased()
	}
	s.sink.finish(s.client.processStops)
	s.space.status = Gone
	if len(s.client.processStops) == 0 { // the client has heard why
		if ended := s.partWithHistory(); ended != nil {
			s.config.Ended(ended)
		}
	}
	return s.handover.release()
}

// Kill ends the process, and closes the session.
func (s *Session) Kill() (err error) {
	if s.Status() != Gone {
		err = s.tracer.Kill(s.PID())
	}
	s.space.status = Gone
	s.Close()
	return err
}

// Close frees the history of a process that has ended. It may be called again.
func (s *Session) Close() {
	s.loop.leaveGroup(false)
	s.sink.finish(s.client.processStops)
	if err := s.releaseSharers(); err != nil {
		s.client.notify(fmt.Sprintf("a child that shares the program's memory may not run as it would have: %v", err))
	}
	if s.space.history != nil {
		s.space.Cache.Shelve()
	}
	s.config.Pool.leave(s.space.history)
	if s.space.history != nil && !s.space.historyParted {
		s.space.history.Close()
	}
	s.space.history = nil
	s.space.objects.close()
	s.loop.calls.audits.close()
	s.space.Memory.Close()
}

// PID returns the id of the process.
func (s *Session) PID() ptrace.TID { return s.space.pid }

// Status says what has become of the process. Look at it after Handle and Pause.
func (s *Session) Status() Status { return s.space.status }

// State shows and changes the stopped process.
func (s *Session) State() inferior.State { return s.editor }

// Machine returns the process at the present. An exec replaces it.
func (s *Session) Machine() *history.Machine { return &s.space.Machine }

// History returns what has been recorded since the last exec, or nil if recording has ended.
func (s *Session) History() *history.History { return s.space.history }

// Clock returns what tells the times of events.
func (s *Session) Clock() *Clock { return &s.clock }

// Configure applies the client's settings.
func (s *Session) Configure(settings inferior.Settings) {
	s.client.settings = settings
	if s.Status() == Recording {
		s.space.Cache.Calls.LoadRules(s.client.catches)
		sandboxTracker{s.space}.restrictCalls()
	}
}

// Owns reports whether tid is a thread of the process. Clones are the History's.
func (s *Session) Owns(tid ptrace.TID) bool { return s.space.owns(tid) }

// Resume lets threads run as actions say.
func (s *Session) Resume(actions map[ptrace.TID]inferior.Action) {
	if s.Status() != Recording {
		return
	}
	s.budget.resumedAt = time.Now()
	if s.config.Resuming != nil {
		s.config.Resuming()
	}
	s.loop.resume(actions)
}

// Handle takes an event of one of the process's threads, or a wake-up at the Deadline.
func (s *Session) Handle(event ptrace.Event) { s.loop.handle(event) }

// Deadline returns when to call Handle even if nothing happens, or zero.
func (s *Session) Deadline() time.Time { return cmp.Or(s.scheduler.due, s.loop.turnDue()) }

// Pause stops every thread, and brings the history up to what the user is about to see.
func (s *Session) Pause() error { return s.loop.pause() }

// NextStop returns a stop that the client has yet to hear of.
func (s *Session) NextStop() (inferior.Stop, bool) {
	stop, ok := s.client.nextStop(&s.space.index)
	s.sink.noteStop(stop)
	return stop, ok
}

// Flush hands all that is known of the history to Config.Saver. The process may be running.
func (s *Session) Flush() { s.sink.sync() }

// Replayable says why the history of the paused process cannot be entered now, if it cannot.
func (s *Session) Replayable() error {
	switch {
	case s.Status() != Recording:
		return errors.New("the program has no history any more")
	case slices.ContainsFunc(s.space.tasks, func(t *task) bool { return !t.isStopped() }):
		return errors.New("cannot go back while a vfork child has the program's memory: continue until it has execed")
	}
	return nil
}

// CheckFiles looks for mapped files that have changed. That can log events, or begin the history anew.
func (s *Session) CheckFiles() error { return s.checkpoints.checkFiles(everyByte) }

// LeavePresent lets the stops that the user has seen at the present be seen again on returning.
func (s *Session) LeavePresent() {
	for _, t := range s.space.tasks {
		t.announced = false
	}
	s.loop.revisited, s.client.endAnnounced = true, false
}

// ReofferSignals is for a client that has run in the past, and so has forgotten the signals that
// it was told of at the present. told, unless nil, is the stop with which it comes back.
func (s *Session) ReofferSignals(told *inferior.Stop) {
	for _, t := range s.space.tasks {
		toldAgain := told != nil && told.Reason == inferior.Signalled && told.TID == t.TID
		if t.reported != nil && !toldAgain && !t.hasSignalStop() {
			s.client.offerSignal(t, *t.reported)
		}
	}
}
