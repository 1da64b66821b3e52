package trace

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// observer follows processes without ptrace, so that gdb or strace can have them too.
//
// Their children inherit the perf events, and a uprobe belongs to a file, so forks and execs lose no
// hit. perf tells of them afterwards, and no sample is read until all that came before it is known.
// Only a file that had no uprobes yet is armed late.
type observer struct {
	session *session
	tasks   *perf.Tasks
	events  map[*perf.Event]*sharedEvent
	// engines are the session's, which the observer puts in another order meanwhile.
	engines []engine
}

// sharedEvent is an event that any number of processes have inherited.
type sharedEvent struct {
	opened clock.Time
	// endsAtExec is for a debug register's. places are a uprobe's.
	endsAtExec bool
	places     map[filePlace]bool
}

type filePlace struct{ device, inode, offset uint64 }

func (s *site) filePlace() filePlace {
	var stat unix.Stat_t
	if s.image.OS == nil || unix.Fstat(int(s.image.OS.Fd()), &stat) != nil {
		return filePlace{}
	}
	return filePlace{stat.Dev, stat.Ino, s.point().Offset}
}

// observed is a process's part in that.
type observed struct {
	alive map[ptrace.TID]bool
	// code is what it has mapped to execute, and program the file that it has execed.
	code    []procfs.Mapping
	program string
	// hits has a key for each event that the process has. Its values are never changed, since forks share them.
	hits map[*perf.Event]*eventHits
}

var errNeedsPtrace = errors.New("it cannot be traced without ptrace")

func newObserver(s *session, tasks *perf.Tasks) *observer {
	o := &observer{session: s, tasks: tasks, events: map[*perf.Event]*sharedEvent{}, engines: s.engines}
	if len(s.engines) > 1 && s.collector.noFS == nil { // uprobes outlast an exec, and leave the debug registers to gdb
		s.engines = []engine{s.engines[1], s.engines[0], s.engines[2]}
	}
	s.collector.horizon = clock.Now()
	return o
}

// follow begins to observe a process whose sites have been searched for. Like all that follows, it needs the collector's lock.
func (o *observer) follow(p *process, sites []*site) error {
	p.observed = &observed{hits: map[*perf.Event]*eventHits{}}
	if err := o.tasks.Follow(p.threads); err != nil {
		return fmt.Errorf("%w: %w", errNeedsPtrace, err)
	}
	if err := o.read(p); err != nil {
		o.remove(p)
		return refusal(p.PID, err)
	}
	more, err := p.search()
	if err != nil {
		o.session.warn("%v", err)
	}
	return errors.Join(p.sampleKernelEvents(), o.arm(p, slices.Concat(sites, more)))
}

// read takes a process's threads and code from /proc.
func (o *observer) read(p *process) error {
	thread := p.memory()
	p.observed.alive = map[ptrace.TID]bool{}
	for _, tid := range p.threads() {
		if status, err := procfs.ReadStatus(tid); err == nil && !status.Dead() {
			p.observed.alive[tid] = true
		}
	}
	all, err := procfs.Maps(thread.tid)
	if err != nil {
		return err
	}
	p.observed.code = slices.DeleteFunc(all, func(m procfs.Mapping) bool { return m.Prot&unix.PROT_EXEC == 0 })
	p.observed.program, _ = procfs.Executable(thread.tid)
	return p.readRunning()
}

func (o *observer) showKernelEvents(processes []*process) error {
	k := o.session.collector.kernel
	var tids []ptrace.TID
	for _, p := range processes {
		for _, tid := range p.threads() {
			if k != nil {
				k.Adopt(p.PID, tid, clock.Now(), false)
				tids = append(tids, tid)
			}
		}
	}
	if len(tids) == 0 {
		return nil
	}
	return k.Include(tids)
}

func (o *observer) openEvent(p *process, trigger perf.Trigger, contents perf.Contents, handle func(*process, *perf.Sample)) (*perf.Event, error) {
	event, err := o.session.collector.openEvent(trigger.FollowingForks(), contents, p.threads, func(s *perf.Sample) {
		if owner := o.session.unattached[s.PID]; owner != nil && owner.observed != nil && owner.observed.hits[s.Event] != nil {
			handle(owner, s)
		}
	})
	if err == nil {
		o.events[event], p.observed.hits[event] = &sharedEvent{opened: clock.Now()}, &eventHits{}
	}
	return event, err
}

func (o *observer) noteHits(p *process, event *perf.Event, hits *eventHits) {
	p.observed.hits[event] = hits
	shared := o.events[event]
	shared.endsAtExec = hits.byPC == nil
	if hits.byPC != nil {
		shared.places = map[filePlace]bool{}
		for _, s := range hits.sites {
			shared.places[s.filePlace()] = true
		}
	}
}

// arm gives the sites to the uprobes that the process has already, and opens events for the rest.
func (o *observer) arm(p *process, sites []*site) error {
	for event, old := range p.observed.hits {
		places := o.events[event].places
		if places == nil || len(sites) == 0 {
			continue
		}
		hits := &eventHits{byPC: maps.Clone(old.byPC)}
		sites = slices.DeleteFunc(sites, func(s *site) bool {
			if !places[s.filePlace()] {
				return false
			}
			s.info.Engine, hits.byPC[s.addr()] = uprobeEngine, append(slices.Clip(hits.byPC[s.addr()]), s)
			return true
		})
		p.observed.hits[event] = hits
	}
	if o.session.running && len(sites) > 0 {
		o.session.warn("%s is traced from a moment after it was loaded, since nothing stops the process; --engine ptrace misses no hit",
			path.Base(sites[0].image.Path))
	}
	err := p.arm(sites)
	if len(p.chores) > 0 {
		err = errors.Join(err, fmt.Errorf("%v in process %d: %w", sites[0].probe, p.PID, errNeedsPtrace))
	}
	p.groups, p.events, p.chores = nil, nil, nil // the events are the observer's to close
	return err
}

// run returns when every process has ended, or the trace is to end.
func (o *observer) run() error {
	s := o.session
	o.findStrays()
	for checked := time.Now(); len(s.unattached) > 0 && !s.interrupted.Load() && !s.failed.Load(); {
		o.tasks.Wait(pollInterval)
		var gone []*process
		if time.Since(checked) > time.Second { // in case the news of an exit was lost
			checked = time.Now()
			gone = slices.DeleteFunc(slices.Collect(maps.Values(s.unattached)), func(p *process) bool { return len(p.threads()) > 0 })
		}
		o.catchUp(gone)
	}
	o.catchUp(nil)
	return nil
}

func (o *observer) catchUp(gone []*process) {
	c, now := o.session.collector, clock.Now()
	changes := o.tasks.Read(now)
	c.mu.Lock()
	for _, change := range changes {
		c.horizon = max(c.horizon, change.Time)
		c.drainSamples()
		if err := o.apply(change); err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, os.ErrNotExist) {
			o.session.warn("%v", err)
		}
	}
	c.horizon = now
	for _, p := range gone {
		c.drainSamples()
		o.remove(p)
	}
	c.mu.Unlock()
	if slices.ContainsFunc(changes, func(c perf.Change) bool { return c.Kind == perf.Missed }) {
		o.findStrays()
	}
}

func (o *observer) apply(change perf.Change) error {
	s := o.session
	p := s.unattached[change.PID]
	switch {
	case change.Kind == perf.Missed:
		s.warn("processes forked or loaded code faster than they could be followed, so some of their events are missing")
		for _, p := range s.unattached {
			if o.read(p) == nil {
				_ = o.search(p) // it has been said how little is sure
			}
		}
	case change.Kind == perf.Born && p == nil && change.PID == change.TID:
		return o.fork(change)
	case p == nil:
	case change.Kind == perf.Born:
		o.addThread(p, change)
	case change.Kind == perf.Ended:
		delete(p.observed.alive, change.TID)
		p.noteThread(change.TID, false)
		if len(p.observed.alive) == 0 {
			o.remove(p)
		}
	case change.Kind == perf.Execed:
		o.exec(p, change)
	case change.Kind == perf.Mapped:
		return o.load(p, change.Mapping)
	}
	return nil
}

func (o *observer) addThread(p *process, change perf.Change) {
	if k := o.session.collector.kernel; k != nil {
		k.Adopt(p.PID, change.TID, change.Time, false)
	}
	p.observed.alive[change.TID] = true
}

func (o *observer) fork(change perf.Change) error {
	parent := o.session.unattached[change.Parent]
	if parent == nil {
		return nil
	}
	for event := range parent.observed.hits {
		if o.events[event].opened > change.Time { // so the child may lack it
			return o.followStray(change.PID)
		}
	}
	p := o.session.newProcess(change.PID)
	p.space, p.searched, p.loader = parent.space, slices.Clone(parent.searched), parent.loader
	p.observed = &observed{map[ptrace.TID]bool{}, slices.Clone(parent.observed.code), parent.observed.program, maps.Clone(parent.observed.hits)}
	o.session.unattached[p.PID] = p
	o.addThread(p, change)
	return nil
}

// findStrays follows the children that were forked before their parents were followed.
func (o *observer) findStrays() {
	s := o.session
	var strays []ptrace.TID
	for pid := range s.unattached {
		strays = append(strays, procfs.Children(pid)...)
	}
	o.catchUp(nil) // which has most of them
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	for i := 0; i < len(strays); i++ {
		if pid := strays[i]; s.unattached[pid] == nil && !isOurs(pid) {
			s.warnOfChild(o.followStray(pid))
			strays = append(strays, procfs.Children(pid)...)
		}
	}
}

func (o *observer) followStray(pid ptrace.TID) error {
	p := o.session.newProcess(pid)
	o.session.unattached[pid] = p
	if err := o.follow(p, nil); o.session.unattached[pid] == nil || len(p.observed.alive) == 0 {
		o.remove(p)
		return err
	} else if err != nil {
		o.session.warn("%v", err)
	}
	return o.showKernelEvents([]*process{p})
}

func (o *observer) exec(p *process, change perf.Change) {
	p.space, p.searched, p.loader = &symbols.Space{}, nil, symbols.Image{}
	p.observed.code, p.observed.program = nil, ""
	clear(p.observed.alive)
	o.addThread(p, change)
	for event, hits := range p.observed.hits {
		if o.events[event].endsAtExec {
			delete(p.observed.hits, event)
		} else if hits.byPC != nil {
			p.observed.hits[event] = &eventHits{byPC: map[arch.Addr][]*site{}}
		}
	}
}

// load takes in new code. After an exec that is the program, and then its loader.
func (o *observer) load(p *process, m procfs.Mapping) error {
	state := p.observed
	kept := slices.DeleteFunc(slices.Clone(state.code), func(old procfs.Mapping) bool { return old.Overlaps(m.Range) })
	isFile := m.Inode != 0 || m.Path == "[vdso]"
	if !o.session.needsCode() || !isFile && len(kept) == len(state.code) {
		return nil
	}
	// A part of a file's code may be reported again, after mprotect.
	if slices.ContainsFunc(state.code, func(old procfs.Mapping) bool {
		return old.Inode == m.Inode && old.Start <= m.Start && m.End <= old.End && uint64(m.Start-old.Start) == m.Offset-old.Offset
	}) {
		return nil
	}
	if state.program == "" {
		state.program = m.Path
	}
	state.code = append(kept, m)
	space, err := o.session.collector.library.ReadReported(p.PID, state.code, state.program, p.memory())
	if err != nil {
		return nil // its program is gone, or is none that we can read
	}
	if len(p.space.Images) == 1 && len(space.Images) == 2 && m.Inode != 0 {
		p.loader = space.Images[1]
	}
	p.setSpace(space)
	return o.search(p)
}

// search forgets the sites of code that has been replaced, and arms those of new code.
func (o *observer) search(p *process) error {
	isGone := func(s *site) bool { return !slices.Contains(p.space.Images, s.image) }
	if slices.ContainsFunc(p.searched, func(i symbols.Image) bool { return !slices.Contains(p.space.Images, i) }) {
		for event, old := range p.observed.hits {
			hits := &eventHits{slices.DeleteFunc(slices.Clone(old.sites), isGone), maps.Clone(old.byPC)}
			maps.DeleteFunc(hits.byPC, func(_ arch.Addr, sites []*site) bool { return isGone(sites[0]) })
			p.observed.hits[event] = hits
		}
	}
	sites, err := p.search()
	return errors.Join(err, o.arm(p, sites))
}

// remove also closes the events that no other process has.
func (o *observer) remove(p *process) {
	s := o.session
	if s.unattached[p.PID] != p {
		return
	}
	delete(s.unattached, p.PID)
	for event := range p.observed.hits {
		if !o.isHeld(event) {
			s.collector.closeEvents([]*perf.Event{event})
			delete(o.events, event)
		}
	}
	s.closeDeleted()
}

func (o *observer) isHeld(event *perf.Event) bool {
	for _, p := range o.session.unattached {
		if p.observed != nil && p.observed.hits[event] != nil {
			return true
		}
	}
	return false
}

// close leaves the processes as they were before they were followed.
func (o *observer) close() {
	s := o.session
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	s.collector.horizon, s.engines = 0, o.engines
	s.collector.closeEvents(slices.Collect(maps.Keys(o.events)))
	o.tasks.Close()
	for _, p := range s.unattached {
		p.observed, p.groups, p.events, p.chores = nil, nil, nil, nil
	}
}
