//go:build amd64

package pt_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/test/testenv"
)

// claim is all that a PT history shows at one position.
type claim struct {
	at        recorder.Position
	tid       ptrace.TID
	registers map[ptrace.TID][2]arch.Registers // the values, and which are known
	memory    map[arch.Addr]byte
}

// share counts what was asked for and what was shown.
type share struct{ positions, sp, fp, others, stackAsked, stack int }

func (s share) report(b *testing.B) {
	percent := func(part, whole int, unit string) { b.ReportMetric(100*float64(part)/float64(max(whole, 1)), unit) }
	percent(s.sp, s.positions, "%rsp")
	percent(s.fp, s.positions, "%rbp")
	percent(s.others, 14*s.positions, "%others")
	percent(s.stack, s.stackAsked, "%stack")
}

const stackLooked = 256

// readAsUnwinder reads as much of a word as gdb's cache of the stack gets.
func (h *twoHistories) readAsUnwinder(addr arch.Addr) []byte {
	var word [8]byte
	for done := 0; done < len(word); {
		if line := h.readLine(addr &^ 63); line != nil {
			return line[addr&63:][:8]
		}
		n, _ := h.traced.ReadMemory(addr+arch.Addr(done), word[done:])
		if n == 0 {
			return word[:done]
		}
		done += n
	}
	return word[:]
}

func (h *twoHistories) readLine(addr arch.Addr) []byte {
	line := make([]byte, 64)
	for done := 0; done < len(line); {
		n, _ := h.traced.ReadMemory(addr+arch.Addr(done), line[done:])
		if n == 0 {
			return nil
		}
		done += n
	}
	return line
}

func (h *twoHistories) claim(withMemory bool, tally *share) claim {
	c := claim{recorder.Position{}, h.traced.Current(), map[ptrace.TID][2]arch.Registers{}, map[arch.Addr]byte{}}
	look := func(from, size uint64) (shown int) {
		for addr := arch.Addr(from); withMemory && addr < arch.Addr(from+size); addr++ {
			var b [1]byte
			if n, _ := h.traced.ReadMemory(addr, b[:]); n == 1 {
				c.memory[addr] = b[0]
				shown++
			}
		}
		return shown
	}
	unwind := func(from, size uint64) {
		for addr := arch.Addr(from) &^ 7; withMemory && !h.straysBack && addr < arch.Addr(from+size); addr += 8 {
			for i, b := range h.readAsUnwinder(addr) {
				c.memory[addr+arch.Addr(i)] = b
			}
		}
	}
	for _, tid := range h.traced.Threads() {
		values, known, err := h.traced.PastRegisters(tid)
		h.Must(err)
		c.registers[tid] = [2]arch.Registers{values, known}
		look(values.Rsp-128, 2048)
		unwind(values.Rsp, 2048)
	}
	values, known := c.registers[c.tid][0], c.registers[c.tid][1]
	c.at.PC = arch.Addr(values.Rip) // asking for the position would index the whole trace
	for n := range 16 {
		look(*values.General(n), 16)
		tally.others += int(*known.General(n) & 1)
	}
	sp, fp := int(known.Rsp&1), int(known.Rbp&1)
	tally.positions, tally.sp, tally.fp, tally.others = tally.positions+1, tally.sp+sp, tally.fp+fp, tally.others-sp-fp
	if withMemory {
		tally.stackAsked, tally.stack = tally.stackAsked+stackLooked, tally.stack+look(values.Rsp, stackLooked)
	}
	return c
}

// verify steps the full recorder back to a claim. On the way it may pass only what PT has no
// instruction for: part of a rep instruction, a function of the vDSO, or the entry to a handler.
func (h *twoHistories) verify(c *claim) {
	ended := !slices.Contains(h.truth.Threads(), c.tid)
	for tick := h.truth.Position().Tick; !slices.Contains(h.truth.Threads(), c.tid); tick-- { // to its exit
		h.Must(h.truth.GoTo(recorder.Position{Tick: tick, PC: c.at.PC}))
	}
	for passed := 0; !ended; {
		h.reverse(h.truth, c.tid, true)
		if at := h.truth.Position(); at.Repeats > 0 {
			h.Must(h.truth.GoTo(recorder.Position{Tick: at.Tick, PC: at.PC}))
		}
		if h.truth.Position().PC == c.at.PC && h.truth.Current() == c.tid {
			break
		}
		passed++
		h.Require(passed <= 2, "PT is at %v in thread %d, and the recorder at %v", c.at, c.tid, h.truth.Position())
	}
	for tid, shown := range c.registers {
		regs, err := h.truth.Registers(tid)
		h.Must(err)
		for n := range 16 {
			*regs.General(n) &= *shown[1].General(n)
			h.Require(*regs.General(n) == *shown[0].General(n), "at %v, register %d of thread %d was %#x, not %#x", c.at, n, tid, *regs.General(n), *shown[0].General(n))
		}
		h.Require(regs.Rip&shown[1].Rip == shown[0].Rip && regs.FsBase&shown[1].FsBase == shown[0].FsBase,
			"at %v, thread %d had pc %#x and fs %#x, not %#x and %#x", c.at, tid, regs.Rip, regs.FsBase, shown[0].Rip, shown[0].FsBase)
	}
	lines := map[arch.Addr][]byte{}
	for addr, shown := range c.memory {
		line := addr &^ 255
		if lines[line] == nil {
			lines[line] = make([]byte, 256)
			_, err := h.truth.ReadMemory(line, lines[line])
			h.Must(err)
		}
		h.Require(lines[line][addr-line] == shown, "at %v, the byte at %v was %#x, not %#x", c.at, addr, lines[line][addr-line], shown)
	}
}

// compareBack checks the positions before the one that arrive leads each history to.
func (h *twoHistories) compareBack(count int, tally *share, arrive func(history)) {
	const memoryEvery, memoryAtFirst = 13, 40
	arrive(h.traced)
	var claims []claim
	for at := h.traced.Position().Tick; at > 0 && len(claims) < count; at-- {
		h.Must(h.traced.GoTo(recorder.Position{Tick: at - 1}))
		claims = append(claims, h.claim(len(claims)%memoryEvery == 0 || len(claims) < memoryAtFirst, tally))
		claims[len(claims)-1].at = h.traced.Position()
	}
	h.Must(h.traced.GoTo(h.traced.Extent().Present))
	arrive(h.truth)
	for i := range claims {
		h.verify(&claims[i])
	}
	h.Must(h.truth.GoTo(h.truth.Extent().Present))
}

type history interface {
	inferior.Recorded
	GoTo(recorder.Position) error
	Extent() recorder.Extent
}

func stay(history) {}

// compareEarlier checks the positions before the first time that a randomly chosen instruction ran.
func (h *twoHistories) compareEarlier(random *rand.Rand, count int, tally *share) {
	h.Must(h.traced.GoTo(recorder.Position{Tick: recorder.Tick(1 + random.Uint64N(uint64(h.traced.Extent().Present.Tick-1)))}))
	h.withBreakpoint(h.traced.Position().PC, func() {
		h.compareBack(count, tally, func(either history) {
			h.Must(either.GoTo(either.Extent().Begin))
			stop := h.resume(either, time.Time{})
			h.Require(stop.Reason == inferior.HitBreakpoint, "the search ended with %+v", stop)
		})
	})
}

func TestValuesEqualTheFullRecorders(t *testing.T) {
	for _, level := range []string{"-O0", "-O2"} {
		program := compilePast(t, level)
		// Each has the least share of positions, in thousandths, at which rsp must be known. For
		// coroutines those are the few since the last switch of stacks.
		for mode, least := range map[string]int{
			"calls": 1000, "mixed": 50, "jumps": 200, "signals": 300, "coroutines": 2, "threads": 10, "smash": 1000, "generated": 1000,
			"survives": 900, "skips_a_frame": 2, "changes_back": 1000, "changes_back_late": 1000, "edits_context": 900, "strays_back": 1000,
		} {
			t.Run(mode+level, func(t *testing.T) {
				t.Parallel()
				h := &twoHistories{argv: []string{program, mode}, straysBack: mode == "strays_back"}
				h.run(t, func() {
					var tally share
					h.runTo("main")
					before := h.traced.Extent().Present.Tick
					h.runTo("finished")
					h.compareBack(min(int(h.traced.Extent().Present.Tick-before), 2500), &tally, stay)
					t.Log(tally)
					h.Require(tally.sp > 0 && 1000*tally.sp >= least*tally.positions, "too little was recovered")
				})
			})
		}
	}
}

func TestValuesWhenTheOldestHistoryIsGone(t *testing.T) {
	t.Parallel()
	h := &twoHistories{argv: []string{compilePast(t), "long_run"}, reach: 300}
	h.run(t, func() {
		var tally share
		h.runTo("finished")
		h.compareBack(1<<20, &tally, stay)
		h.Require(tally.positions > 1000 && tally.sp == tally.positions && 100*tally.fp >= 99*tally.positions, "recovered %v", tally)
	})
}

func TestAnOlderReturnAddressThatIsReplacedByAGenuineOne(t *testing.T) {
	program := compilePast(t)
	for mode, alter := range map[string]func(*pt.Snapshot){"same_callee": nil, "other_callee": func(*pt.Snapshot) {}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			h := &twoHistories{argv: []string{program, mode}, reach: 300, alter: alter}
			h.run(t, func() {
				var tally share
				h.runTo("finished")
				h.compareBack(30, &tally, stay)
				h.Require(tally.sp == 30, "recovered %v", tally)
			})
		})
	}
}

func TestValuesAcrossTheUsersChanges(t *testing.T) {
	t.Parallel()
	h := &twoHistories{argv: []string{compilePast(t, "-O2"), "calls"}}
	h.run(t, func() {
		change := func() {
			regs, err := h.traced.Registers(h.traced.PID())
			h.Must(err)
			regs.Rdi += 1000
			h.Must(h.traced.SetRegisters(h.traced.PID(), regs))
			h.Must(h.traced.WriteMemory(h.symbol("total"), []byte{1, 2, 3}))
		}
		h.runTo("leaf")
		change()
		h.runTo("finished")
		change()
		var tally share
		h.compareBack(90, &tally, stay)
		h.Require(tally.sp == tally.positions, "recovered %v", tally)
	})
}

// stockPrograms are those of the tables in docs/figures.md. Their work grows with scale.
func stockPrograms(t testing.TB, scale int) map[string][]string {
	input := filepath.Join(t.TempDir(), "input")
	var text strings.Builder
	for n := range scale * 20000 {
		fmt.Fprintln(&text, n*n%9973)
	}
	if err := os.WriteFile(input, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	python, err := exec.Command(testenv.Tool(t, "python3", "python3"), "-c", "import sys; print(sys.executable)").Output() // not a wrapper
	if err != nil {
		t.Fatal(err)
	}
	return map[string][]string{
		"gzip":    {testenv.Tool(t, "gzip", "gzip"), "-c", input},
		"sort":    {testenv.Tool(t, "sort", "coreutils"), "--parallel=1", input},
		"python3": {strings.TrimSpace(string(python)), "-S", "-c", fmt.Sprintf("print(sorted(str(n * 1.5) for n in range(%d)))", scale*9999)},
	}
}

// shareNearStops runs to the end, and checks the last 100 instructions before some stops.
func (h *twoHistories) shareNearStops(near *share) {
	for stops := 0; h.resume(h.traced, time.Now().Add(15*time.Millisecond)).Reason != inferior.HistoryEnd; stops++ {
		if stops < 6 {
			h.compareBack(100, near, stay)
		}
	}
	h.compareBack(100, near, stay)
}

// shareAnywhere checks some earlier stretches, and looks at random positions.
func (h *twoHistories) shareAnywhere(far *share) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 4 {
		h.compareEarlier(random, 300, new(share))
	}
	for range 200 {
		h.Must(h.traced.GoTo(recorder.Position{Tick: recorder.Tick(random.Uint64N(uint64(h.traced.Extent().Present.Tick)))}))
		h.claim(true, far)
	}
}

// valuesShown checks what is shown of a program's past against the full recorder, and counts it.
func valuesShown(t testing.TB, argv []string) (near, far share) {
	h := &twoHistories{argv: argv}
	h.run(t, func() {
		h.shareNearStops(&near)
		h.shareAnywhere(&far)
		h.Require(far.sp > far.positions/2, "too little was recovered")
	})
	return near, far
}

func TestValuesOfStockPrograms(t *testing.T) {
	for name, argv := range stockPrograms(t, 1) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			valuesShown(t, argv)
		})
	}
}

func BenchmarkValuesShown(b *testing.B) {
	programs := stockPrograms(b, 1)
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		near, far := valuesShown(b, programs[name])
		b.Run(name+"/just before a stop", near.report)
		b.Run(name+"/anywhere in the run", far.report)
	}
}

// gaps goes back to the beginning, and returns the messages on the way.
func (h *twoHistories) gaps() (messages []string) {
	for {
		stop := h.reverse(h.traced, h.traced.Current(), false)
		if h.Require(stop.Reason == inferior.HistoryBegin, "stopped with %+v", stop); stop.Message == "" {
			return messages
		}
		messages = append(messages, stop.Message)
	}
}

func TestGapsAreReported(t *testing.T) {
	program := compilePast(t)
	for name, test := range map[string]struct {
		mode, message string
		alter         func(*pt.Snapshot)
	}{
		"writable code": {"unstable", "writable memory", nil},
		"lost packets": {"calls", "buffer was full", func(s *pt.Snapshot) {
			all := s.Threads[0].Pieces[0]
			s.Threads[0].Pieces = [][]byte{all[:len(all)/3], all[len(all)/2:]}
		}},
		"truncation": {"calls", "newest part", func(s *pt.Snapshot) { s.Threads[0].Truncated = true }},
		"missing file": {"calls", "/no/such/libc.so", func(s *pt.Snapshot) {
			for i, m := range s.Mappings {
				if strings.Contains(m.Path, "libc.so") {
					s.Mappings[i].Path, s.Mappings[i].Code = "/no/such/libc.so", nil
				}
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := &twoHistories{argv: []string{program, test.mode}, alter: test.alter}
			h.run(t, func() {
				h.runTo("finished")
				gaps := h.gaps()
				h.Require(slices.ContainsFunc(gaps, func(gap string) bool { return strings.Contains(gap, test.message) }), "the gaps are %q", gaps)
			})
		})
	}
}

// The processor's snapshots have code in files, which may be gone, and start wherever the ring was overwritten.
func TestValuesFromARingThatWrapped(t *testing.T) {
	t.Parallel()
	program := compilePast(t)
	file, err := os.Open(program)
	testenv.Must(t, err)
	defer func() { _ = file.Close() }()
	h := &twoHistories{argv: []string{program, "long_run"}, alter: func(s *pt.Snapshot) {
		all := s.Threads[0].Pieces[0]
		s.Software, s.Threads[0].Wrapped, s.Threads[0].Pieces = false, true, [][]byte{all[len(all)-5001:]}
		for i := range s.Mappings {
			if s.Mappings[i].Path == program {
				s.Mappings[i].File = file
			}
			s.Mappings[i].Code = nil
			s.Mappings[i].Time = clock.Now() // as if the time of packets lagged
		}
	}}
	h.run(t, func() {
		var tally share
		h.runTo("finished")
		h.Must(os.Remove(h.argv[0]))
		h.compareBack(1000, &tally, stay)
		h.Require(tally.positions == 1000 && tally.sp == tally.positions && len(h.gaps()) == 0, "recovered %v", tally)
	})
}

func TestDamagedPacketsNeverPanic(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	h := &twoHistories{argv: []string{compilePast(t), "threads"}, alter: func(s *pt.Snapshot) {
		for _, thread := range s.Threads {
			packets := slices.Clone(thread.Pieces[0][:1+random.IntN(len(thread.Pieces[0]))])
			for range random.IntN(8) {
				packets[random.IntN(len(packets))] = byte(random.Uint32())
			}
			thread.Pieces[0] = packets
		}
	}}
	h.run(t, func() {
		h.runTo("finished")
		gaps := 0
		for range 40 {
			h.Must(h.traced.WriteMemory(h.symbol("total"), []byte{0})) // so that it takes a new snapshot
			gaps += len(h.gaps())
			for end, tries := uint64(h.traced.Extent().Present.Tick), 0; end > 0 && tries < 5; tries++ {
				h.Must(h.traced.GoTo(recorder.Position{Tick: recorder.Tick(random.Uint64N(end))}))
				h.claim(true, new(share))
			}
			h.Must(h.traced.GoTo(h.traced.Extent().Present))
		}
		h.Require(gaps >= 40, "only %d gaps were reported", gaps)
	})
}
