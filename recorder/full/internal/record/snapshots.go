//go:build amd64

package record

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// A part has snapshots at some of its digests, so that replay need not start at its beginning.
// They grow sparser as it grows long. The latest digest's is held in memory and written when
// the part ends, since that is where most people look. All times here are the program's processor time.
const (
	// Less than this is quicker to replay than a snapshot is to restore.
	minSnapshotInterval = 100 * time.Millisecond
	// The intervals grow by one part in this many, so a part has about six snapshots for each tenfold of its length.
	snapshotGrowth = 2
	// snapshotRate is the most bytes of snapshots for a second of the run.
	snapshotRate = 8 << 20
	// maxHeld is the most that all parts together hold in memory.
	maxHeld = 128 << 20
)

// snapshotter writes the snapshots of one part.
type snapshotter struct {
	saver  *Saver
	stream recfile.Stream
	// The part began, and its last snapshot was taken, and was written, at these times.
	began, taken, written time.Duration
	held                  *tracefile.Snapshot // or nil
	heldPages             pageBuffer
	// unfinished have had their pages written, and wait for the vector registers of tasks in the kernel.
	unfinished []*tracefile.Snapshot
}

// pageBuffer holds copies of pages, and uses its memory again.
type pageBuffer struct {
	addrs []arch.Addr
	data  []byte
}

func (b *pageBuffer) add(addr arch.Addr, page []byte) {
	b.addrs = append(b.addrs, addr)
	b.data = append(b.data, page...)
}

func newSnapshotter(a *addressSpace, saver *Saver, stream recfile.Stream) snapshotter {
	now := clock.ProcessorTime(int(a.pid))
	return snapshotter{saver: saver, stream: stream, began: now, taken: now, written: now}
}

func timeToEarn(size uint64) time.Duration {
	return time.Duration(float64(size) / snapshotRate * float64(time.Second))
}

// offer follows a digest of the present position. If no snapshot can be had, replay has further to go.
func (k *snapshotter) offer(a *addressSpace) {
	k.writeFinished()
	now := clock.ProcessorTime(int(a.pid))
	// What is known of memory that others write depends on the events just before.
	if now-k.taken < minSnapshotInterval || a.Space.HasUnkept() || len(a.Observed()) > 0 {
		return
	}
	if a.Space.Any(allMemory, func(m space.Mapping) bool { return m.Has(space.Dirtyable) && m.Len() > pages.MaxWalked }) {
		return
	}
	image, err := a.imageRuns()
	if err != nil {
		return
	}
	size := image.Len() + uint64(len(a.shadow.snapshot(a.Space, nil)))*amd64.PageSize
	due := now-k.written >= max(2*minSnapshotInterval, (k.written-k.began)/snapshotGrowth, timeToEarn(size))
	if !due && (now-k.began < timeToEarn(size)/4 || !k.makeRoom(size)) {
		return
	}
	k.taken, k.held = now, nil
	state := a.Snapshot()
	if a.saveVectors(&state) != nil {
		return
	}
	snapshot := newSnapshot(state, a.Space, size)
	if !due {
		k.hold(a, snapshot, image)
		return
	}
	k.written = now
	writer := k.saver.store.NewSnapshotImage(k.stream, snapshot.Tick)
	whole := a.readImage(image, writer.Add)
	writer.Flush()
	if whole {
		k.unfinished = append(k.unfinished, snapshot)
	}
	k.writeFinished()
}

// makeRoom reports whether so many bytes can be held.
func (k *snapshotter) makeRoom(size uint64) bool {
	room := uint64(cap(k.heldPages.data))
	if size <= room {
		return true
	}
	size += size / 4
	if k.saver.held-room+size > maxHeld {
		return false
	}
	k.saver.held += size - room
	k.held, k.heldPages = nil, pageBuffer{data: make([]byte, 0, size)}
	return true
}

func (k *snapshotter) hold(a *addressSpace, snapshot *tracefile.Snapshot, image pages.Runs) {
	buffer := &k.heldPages
	buffer.addrs, buffer.data = buffer.addrs[:0], buffer.data[:0]
	if a.readImage(image, buffer.add) {
		k.held = snapshot
	}
}

func newSnapshot(at history.State, mappings *space.Space, size uint64) *tracefile.Snapshot {
	at.EditThread(at.Current, func(t *history.Thread) { t.Regs, t.Repeats = at.Guest.Regs, at.Guest.Repeats })
	return &tracefile.Snapshot{
		Tick: at.Guest.Tick, Current: at.Current, Threads: at.Threads, Mappings: mappings.All(), Surroundings: surroundingsOf(&at.Context), Size: size,
	}
}

func isFinished(s *tracefile.Snapshot) bool {
	return !slices.ContainsFunc(s.Threads, func(t *history.Thread) bool { return t.Vectors.ExtraRegisters == nil })
}

func (k *snapshotter) writeFinished() {
	for len(k.unfinished) > 0 && isFinished(k.unfinished[0]) {
		k.saver.out.Add(recfile.Snapshot, k.stream, k.unfinished[0].Encode)
		k.unfinished = k.unfinished[1:]
	}
}

// finish writes what it can at the part's end.
func (k *snapshotter) finish() {
	if k.held != nil && isFinished(k.held) {
		writer := k.saver.store.NewSnapshotImage(k.stream, k.held.Tick)
		for i, addr := range k.heldPages.addrs {
			writer.Add(addr, k.heldPages.data[i*amd64.PageSize:][:amd64.PageSize])
		}
		writer.Flush()
		k.unfinished = append(k.unfinished, k.held)
	}
	k.unfinished = slices.DeleteFunc(k.unfinished, func(s *tracefile.Snapshot) bool { return !isFinished(s) })
	k.writeFinished()
	k.saver.held -= uint64(cap(k.heldPages.data))
	k.held, k.heldPages = nil, pageBuffer{}
}

// pending reports whether any snapshot is still to be written.
func (k *snapshotter) pending() bool { return k.held != nil || len(k.unfinished) > 0 }

// fillVectorsBeforeDeath gets the vector registers of the tasks that have waited in the kernel since a snapshot.
// That takes an interrupt, which a process that is about to end cannot notice.
func (a *addressSpace) fillVectorsBeforeDeath() {
	const patience = 100 * time.Millisecond // one may be deaf to interrupts
	var interrupted []*task
	for _, t := range a.tasks {
		waits := t.phase == inKernel || t.phase == inSlot
		if waits && t.sharer == nil && t.vectors.awaited() && t.TID.Interrupt() == nil {
			interrupted = append(interrupted, t)
		}
	}
	deadline := time.Now().Add(patience)
	for _, t := range interrupted {
		for t.vectors.fill(t.TID) != nil && time.Now().Before(deadline) { // it fails until the task has stopped
			time.Sleep(20 * time.Microsecond)
		}
	}
}
