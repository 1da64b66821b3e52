package full

import (
	"fmt"
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// scout searches stretches of the history in a replay of its own. It is a coroutine, which
// gives up the tracer's thread whenever that replay runs.
type scout struct {
	journey
	stretch *stretch // or nil
	proceed func() (struct{}, bool)
	abandon func()
	yield   func(struct{}) bool
	awaited *history.Clone // or nil
	alone   bool
	failed  bool
}

// firstScout borrows the journey's replay, and the translations that the live process has.
func (j *journey) firstScout() *scout {
	sc := j.newScout(nil)
	if sc.replay, sc.pacer = j.replay, j.pacer; sc.replay != nil {
		sc.replay.Await = sc.await
	}
	return sc
}

func (j *journey) newScout(spare *codecache.Cache) *scout {
	sc := &scout{journey: *j}
	sc.past = &past{history: j.history, spare: spare, await: sc.await, breathed: time.Now()}
	sc.breathe = func() bool { return sc.yield(struct{}{}) }
	return sc
}

// begin sets the scout to a stretch, unless that is nil.
func (sc *scout) begin(st *stretch) {
	if sc.stretch = st; st == nil {
		return
	}
	st.taken = true
	sc.proceed, sc.abandon = iter.Pull(func(yield func(struct{}) bool) {
		sc.yield = yield
		st.found, st.err = recorder.LastHit[inferior.Stop](&sc.journey, st.start, st.end)
	})
}

func (sc *scout) ready() bool {
	return sc.stretch != nil && (sc.awaited == nil || sc.awaited.Heard != nil)
}

func (sc *scout) takeTurn() {
	if _, more := sc.proceed(); more {
		return
	}
	st := sc.stretch
	if sc.stretch, st.done = nil, true; st.err != nil && sc.spare != nil { // the first scout may not lack what this one did
		*st, sc.failed = stretch{start: st.start, end: st.end}, true
	}
}

// await lets the others have turns until the replay, which runs, has stopped.
func (sc *scout) await() {
	if sc.alone {
		sc.replay.ServeMisses()
	}
	c := sc.replay.clone
	sc.awaited, c.Heard = c, nil
	if !sc.yield(struct{}{}) {
		sc.breathed = time.Time{} // so that the next move is the last
	}
	if sc.awaited = nil; c.Heard != nil {
		c.Tracer.Defer(*c.Heard)
	}
}

func (sc *scout) quit() {
	if sc.stretch != nil {
		sc.abandon()
	}
	switch {
	case sc.spare != nil:
		sc.dropReplay()
		sc.spare.CloseSpare(sc.history.Clones.Arena.FD)
	case sc.replay != nil:
		sc.replay.Await = nil
	}
}

// moveTo gives a clone a spare cache in place of the one that it was forked with. It has no
// descriptor, so it reaches further into the file by copying its mapping.
func (m *mapper) moveTo(spare *codecache.Cache) (err error) {
	call := func(number uint64, args ...uint64) (result uint64) {
		if err == nil {
			result, err = m.clone.Syscall(spare.SyscallAddr(), number, args...)
		}
		return result
	}
	const code, data, move = codecache.ExecutableSize, codecache.ArenaSize - codecache.ExecutableSize, unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED
	base, skipped := uint64(spare.Range().Start), spare.FileOffset()
	copied := call(unix.SYS_MREMAP, base, 0, skipped+codecache.ArenaSize, unix.MREMAP_MAYMOVE) + skipped
	call(unix.SYS_MUNMAP, copied-skipped, skipped)
	call(unix.SYS_MPROTECT, copied+code, data, unix.PROT_READ|unix.PROT_WRITE)
	call(unix.SYS_MREMAP, copied+code, data, data, move, base+code)
	call(unix.SYS_MREMAP, copied, code, code, move, base)
	if m.cache = spare; err != nil {
		return fmt.Errorf("map a spare code cache: %w", err)
	}
	return nil
}
