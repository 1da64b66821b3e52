package target

import (
	"cmp"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// The tree of a live process is its lineage: the programs before its execs, and the parents that the
// client has left for their children. The process itself is always part 1.

// mostEarlier is how many of those are kept.
const mostEarlier = 8

func newLiveTree(pid ptrace.TID) *tree {
	present := &part{Part: recorder.Part{PID: pid, Ending: "is live", Replayable: true, Landmarks: recorder.Landmarks{Part: 1}}}
	present.Began = clock.Now()
	return &tree{parts: []*part{present}, shown: present, present: present, next: map[*part]*part{}}
}

// birth is where a recorded process forked a child.
type birth struct {
	parent *program
	kind   recorder.OriginKind
	tick   recorder.Tick
}

// birthHere is for a process that is stopped just after a fork, or in a vfork.
func birthHere(parent *process, vfork bool) *birth {
	linked, ok := parent.Engine.(recorder.Linked)
	switch {
	case !ok:
		return nil
	case vfork:
		return &birth{parent.program, recorder.Descended, linked.Position().Tick}
	}
	return &birth{parent.program, recorder.Forked, linked.Position().Tick - 1}
}

// heir returns the child of a process that the client goes on with, or nil.
func (t *processTable) heir(parent *process) *process {
	for _, p := range slices.Backward(t.processes) {
		if p.birth != nil && p.birth.parent == parent.program && len(p.tree.parts) == 1 {
			return p
		}
	}
	return nil
}

// keepEarlier takes the history that a process has ended, by an exec or by being detached.
func (t *processTable) keepEarlier(p *process, engine recorder.History, ending string, system bool) {
	own := p.tree
	earlier := &part{Part: own.present.Part, image: own.present.image, engine: engine}
	earlier.Landmarks = recorder.Landmarks{Part: own.parts[len(own.parts)-1].number() + 1, Bookmarks: p.recording.bookmarks}
	earlier.Executable, earlier.Ending, earlier.Ended, earlier.System = p.executable, ending, clock.Now(), system
	earlier.program = newProgram(p.Process)
	earlier.program.replayed, earlier.program.part = true, earlier.number()
	earlier.program.executable, earlier.program.auxv, earlier.program.symbols = p.executable, p.auxv, maps.Clone(p.symbols)
	t.driver.Park(engine)
	own.parts, own.idle = append(own.parts, earlier), append(own.idle, earlier)
	if before := own.origin(earlier); before != nil {
		own.next[before] = earlier
	}
	origin := recorder.Origin{Kind: recorder.Execed, Part: earlier.number(), Tick: engine.Extent().Present.Tick}
	if heir := p.heir; heir != nil {
		origin.Kind, origin.Tick = heir.birth.kind, heir.birth.tick
		own.bequeath(heir.tree)
		own = heir.tree
	}
	own.present.edge = recorder.Position{}
	own.kept, own.present.Origin, own.next[earlier] = p.heir == nil, origin, own.present
	if origin.Kind == recorder.Descended {
		own.present.image = earlier.image + 1
	}
}

// bequeath gives a child's tree all but the present.
func (t *tree) bequeath(heir *tree) {
	heir.parts = append(heir.parts, t.parts[1:]...)
	heir.idle, heir.next, heir.present.image = t.idle, t.next, t.present.image
	t.parts, t.idle, t.next = t.parts[:1], nil, map[*part]*part{}
}

// afterExec begins the present anew. If the program before was not kept, nothing leads to the older ones.
func (t *processTable) afterExec(p *process) {
	own := p.tree
	if !own.kept && own.present.Origin.Kind != recorder.Descended {
		t.forgetEarlier(own)
	}
	if p.birth != nil {
		p.birth.kind = recorder.Descended
	}
	own.kept, own.present.Began = false, clock.Now()
	own.present.image++
}

// forgetLineage is for when a process stops being recorded, after which no history of its begins at its birth.
func (t *processTable) forgetLineage(p *process) {
	p.birth = nil
	t.forgetEarlier(p.tree)
}

func (t *processTable) forgetEarlier(own *tree) {
	if own.present != nil {
		t.closeTree(own)
		own.parts, own.present.Origin = own.parts[:1], recorder.Origin{}
		clear(own.next)
	}
}

// trimEarlier drops the oldest parts while the lineage has too many, or takes more than the one bound.
func (t *processTable) trimEarlier(p *process) {
	own := p.tree
	if own.shown != own.present || len(own.idle) == 0 {
		return
	}
	var extent recorder.Extent
	if linked, ok := p.Engine.(recorder.Linked); ok && len(linked.Threads()) > 0 {
		extent = linked.Extent()
	}
	taken := extent.Bytes
	for i := len(own.parts) - 1; i > 0; i-- {
		earlier := own.parts[i].engine.Extent()
		taken += earlier.Bytes
		if taken > cmp.Or(extent.Bound, earlier.Bound) || len(own.parts)-i > mostEarlier {
			for _, old := range own.parts[1 : i+1] {
				t.closePart(own, old)
				delete(own.next, old)
			}
			own.parts = slices.Delete(own.parts, 1, i+1)
			return
		}
	}
}
