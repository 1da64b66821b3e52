//go:build amd64

package record

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Processes that share memory run in parallel, and each logs what it loads. That makes an access some
// ten times dearer. So if they make many, and nobody else can map the memory, they take turns instead:
// one runs, with no checks at all, and the next logs what has changed when its turn begins. Each
// history still stands alone. Whatever might let anything else write there ends the turns first.

const (
	maxMembers = 64
	// maxTurnBytes is the most memory that is worth comparing at each turn.
	maxTurnBytes = 4 << 20
	// Turns begin after so many accesses in a row with fewer than denseTicks between them.
	denseAccesses = 1 << 18
	denseTicks    = 16
	// quantum is how long a member that could go on keeps the turn from others.
	quantum = 2 * time.Millisecond
	// Every so many turns, they end if they were on average shorter than their handoffs.
	turnsPerReview = 64
	handoffTicks   = 2048
	bytesPerTick   = 32
)

// group is the recorded processes that forks have given the same anonymous shared memory.
type group struct {
	members []*runLoop
	// awaited counts the children that have the memory and are no members, or not yet. open says that some never will be.
	awaited int
	open    bool

	inTurns bool
	ended   int // how often turns have
	holder  *runLoop
	since   time.Time
	tickets uint64
	// These count from the last review.
	turns int
	ticks recorder.Tick
}

// membership is a process's place in its group.
type membership struct {
	group *group // nil for none
	// dense counts the accesses that may make turns worth while.
	dense uint64
	// ticket is its place in the queue, or 0. waits says that it still wants that.
	ticket uint64
	waits  bool
	// inTurns is as its history has it. stale says that others have had turns since its last event.
	inTurns, stale bool
	// ran says that it has run instructions since its last handoff, and unsettled that the shadow lacks their stores.
	ran, unsettled bool
	turnBegan      recorder.Tick
}

// inheritance is what a child needs to join its parent's group.
type inheritance struct {
	group   *group
	objects []space.Inode
	pc      arch.Addr // where it begins
}

// bequeathGroup follows the birth of a child that may have the program's shared memory.
func (s *sink) bequeathGroup(child ptrace.TID, forked bool) {
	heir := inheritance{group: s.member.group, pc: s.Guest.Regs.PC() + arch.SyscallLen}
	for inode, o := range s.objects.byInode {
		if o.closed && len(o.views) > 0 {
			heir.objects = append(heir.objects, inode)
		}
	}
	switch {
	case heir.group == nil || len(heir.objects) == 0:
	case forked:
		heir.group.awaited++
		s.saver.heirs[child] = heir
	default: // the child of a vfork runs unrecorded
		heir.group.open = true
	}
}

// joinGroup follows the beginning of a history. Only those that go to a file take turns, since no debugger stops them.
func (l *runLoop) joinGroup() {
	saver := l.log.sink.saver
	if saver == nil {
		return
	}
	heir, inherits := saver.heirs[l.pid]
	delete(saver.heirs, l.pid)
	if !inherits || heir.pc != l.Guest.Regs.PC() {
		heir = inheritance{group: &group{awaited: 1}}
	}
	for _, inode := range heir.objects {
		if o := l.objects.byInode[inode]; o != nil {
			o.closed, o.isFile = true, false // /proc shows it as one
			l.objects.recount(o)
		}
	}
	heir.group.awaited--
	heir.group.members = append(heir.group.members, l)
	l.member.group = heir.group
}

// leaveGroup is for a process that has ended or execed, or else, with released, is about to run on unrecorded.
func (l *runLoop) leaveGroup(released bool) {
	g := l.member.group
	if g == nil {
		return
	}
	g.endTurns()
	g.open = g.open || released || len(l.sharers) > 0
	g.members = slices.DeleteFunc(g.members, func(other *runLoop) bool { return other == l })
	l.member.group = nil
}

// noteAccesses follows a run of translated code.
func (m *membership) noteAccesses(count uint64, ticks recorder.Tick) {
	m.dense += count
	if count*denseTicks < uint64(ticks) {
		m.dense -= min(m.dense, uint64(ticks))
	}
}

// takeTurn reports whether the process may go on. If not, it is to ask again at turnDue.
func (l *runLoop) takeTurn() bool {
	g, m := l.member.group, &l.member
	switch {
	case g == nil:
		return true
	case g.inTurns && m.inTurns && (l.CheckLevel != codecache.CheckNothing || len(g.members) > 1 && l.current().spin.spins):
		g.endTurns()
	case !g.inTurns && m.dense > denseAccesses<<(2*min(g.ended, 8)):
		g.inTurns, m.dense = g.canTakeTurns(), 0
	}
	if !g.inTurns || g.holder == l && (g.firstWaiter() == nil || time.Since(g.since) < quantum) {
		m.ticket = 0
		return true
	}
	if m.ticket == 0 {
		g.tickets++
		m.ticket = g.tickets
	}
	m.waits = true
	if g.firstWaiter() != l || !g.clearWay() {
		return false
	}
	m.ticket, m.waits = 0, false
	g.handOff(l)
	return true
}

// turnDue returns when a process that waits for its turn is to ask again, or zero.
func (l *runLoop) turnDue() time.Time {
	g := l.member.group
	switch {
	case g == nil || !l.wantsTurn() || g.inTurns && g.firstWaiter() != l:
		return time.Time{}
	case g.inTurns && slices.ContainsFunc(g.members, (*runLoop).runsCode):
		return g.since.Add(maxSliceTime)
	}
	return time.Now()
}

func (l *runLoop) wantsTurn() bool {
	return l.member.waits && !l.client.halted && l.status == Recording
}

func (l *runLoop) runsCode() bool {
	return l.status == Recording && l.scheduler.running != nil && l.scheduler.running.phase == translated
}

func (g *group) firstWaiter() (first *runLoop) {
	for _, l := range g.members {
		if l.wantsTurn() && (first == nil || l.member.ticket < first.member.ticket) {
			first = l
		}
	}
	return first
}

// awaitsTurn reports whether another member wants to know when this one blocks.
func (m *membership) awaitsTurn() bool {
	return m.group != nil && m.group.inTurns && m.group.firstWaiter() != nil
}

// clearWay ends the runs of the members that are blocked, and hastens that of the others. It reports whether none is left.
func (g *group) clearWay() bool {
	for _, l := range g.members {
		if l.runsCode() {
			l.survive(l.executor.preempt(l.scheduler.running))
		}
	}
	if time.Since(g.since) >= maxSliceTime {
		g.since = time.Now()
		for _, l := range g.members {
			if l.runsCode() {
				_ = l.Current.Interrupt() // a task that has died reports that instead
			}
		}
	}
	return !slices.ContainsFunc(g.members, (*runLoop).runsCode)
}

// handOff gives the turn to a member, or ends the turns. None may be running.
func (g *group) handOff(to *runLoop) {
	sound := true
	for _, l := range g.members {
		if l.member.ran && l != to {
			sound = sound && l.status == Recording && !l.mayWriteAtDeath()
			l.settleStores()
			l.member.ran = false
		}
		l.member.stale = l.member.stale || l != to
	}
	if last := g.holder; last != nil {
		g.turns++
		g.ticks += last.Guest.Tick - last.member.turnBegan
	}
	g.holder, g.since, to.member.turnBegan = to, time.Now(), to.Guest.Tick
	if g.turns == turnsPerReview {
		sound = sound && g.ticks/turnsPerReview >= recorder.Tick(handoffTicks+to.objects.keptBytes/bytesPerTick)
		g.turns, g.ticks = 0, 0
	}
	if !sound {
		g.endTurns()
	}
}

// endTurns returns once no member runs unchecked. Each history follows at its next event.
func (g *group) endTurns() {
	if g == nil || !g.inTurns {
		return
	}
	if l := g.holder; l != nil {
		l.interruptCode()
		l.settleStores()
	}
	g.inTurns, g.holder, g.turns, g.ticks = false, nil, 0, 0
	g.ended++
}

// interruptCode waits until the process has left translated code, and has it scheduled again.
func (l *runLoop) interruptCode() {
	for l.runsCode() {
		l.executor.closeSlot()
		_ = l.Current.Interrupt() // a task that has died reports that instead
		event, err := l.tracer.WaitAmong(l.owns)
		if err == nil {
			err = l.dispatch(event)
		}
		l.survive(err)
		l.scheduler.due = time.Now()
	}
}

func (g *group) canTakeTurns() bool {
	if g.open || g.awaited > 0 || len(g.members) > maxMembers {
		return false
	}
	g.since = time.Now()
	return !slices.ContainsFunc(g.members, func(l *runLoop) bool {
		return !l.canTakeTurns() || len(g.members) > 1 && l.objects.keptBytes > maxTurnBytes
	})
}

func (l *runLoop) canTakeTurns() bool {
	if l.status != Recording || len(l.tasks) != 1 || l.expectsWrites || l.log.paranoid || l.current().listening {
		return false
	}
	if c := l.current().call; c != nil && (c.target.found || l.endsTurns(c)) {
		return false
	}
	for m := range l.Space.External() {
		if o := l.objects.of(m.Inode); !o.closed || m.Has(space.Unknown) || m.Executable() || o.hasAliases() {
			return false
		}
	}
	return true
}

// endsTurns reports whether a call may write to shared memory, or change who can.
func (a *addressSpace) endsTurns(c *call) bool {
	const futexWait, futexWaitBitset, futexOptions = 0, 9, 128 | 256
	isShared := func(r arch.Range) bool { return a.Space.HasAny(r, space.ExternallyWritable) }
	switch op := uint32(c.args[1]) &^ futexOptions; {
	case c.i386 != nil:
		return true
	case c.number == unix.SYS_FUTEX && (op == futexWait || op == futexWaitBitset):
		return false
	case c.number == unix.SYS_BRK, c.Kind == syscalls.SetsState, c.Kind == syscalls.Refused:
		return false
	case c.number == unix.SYS_MMAP, c.number == unix.SYS_MUNMAP, c.number == unix.SYS_MPROTECT, c.number == unix.SYS_MADVISE:
		return isShared(space.PageSpan(c.args[0], c.args[1]))
	case c.Kind != syscalls.Plain && c.Kind != syscalls.Opens:
		return true
	}
	return slices.ContainsFunc(c.buffers, func(b syscalls.Buffer) bool { return b.Fill != syscalls.Input && isShared(b.Range) })
}

// mayWriteAtDeath reports whether the process holds a robust mutex, which the kernel would mark at any moment.
func (a *addressSpace) mayWriteAtDeath() bool {
	head, ok := robustList(a.Current)
	if !ok || head == 0 {
		return !ok
	}
	var list struct{ first, offset, pending arch.Addr }
	_, err := a.Memory.Read(head, eventlog.Bytes(&list))
	return err != nil || list.first != head || list.pending != 0
}
