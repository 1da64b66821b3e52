//go:build amd64

// Package tracefile is what the sections of a recording hold, field by field, so that the file
// depends on no layout in memory. It makes no system call, and trusts nothing that it reads.
// docs/format.md describes the format.
package tracefile

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// The limits on what is read.
const (
	// SectionSize is the most that a Content section holds, and what an Events section is filled to.
	SectionSize = 1 << 20
	// MaxFileSize is that of the largest mapped file.
	MaxFileSize = 64 << 30
	// MaxParts is how many a file can have.
	MaxParts    = 1 << 20
	maxThreads  = 1 << 22 // as many as Linux has ids
	maxMappings = 1 << 24
	maxXState   = 64 << 10
	// maxDescription is the size of the largest section that is neither events nor memory.
	maxDescription = 1 << 30
	userSpaceEnd   = 1 << 47
	maxTick        = 1 << 62
	maxSyscall     = 500
)

// EncodeMachine writes a Machine section.
func EncodeMachine(e *recfile.Encoder, p amd64.Processor) {
	e.Text(p.Vendor)
	e.Text(p.Model)
	e.Number(uint64(len(p.Features)))
	for _, name := range p.Features {
		e.Text(name)
	}
	e.Number(uint64(len(p.Components)))
	for _, c := range p.Components {
		e.Number(uint64(c.Number), uint64(c.Offset), uint64(c.Size))
	}
}

func decodeMachine(d *recfile.Decoder) amd64.Processor {
	const maxFeatures = 1024
	p := amd64.Processor{Vendor: d.Text(), Model: d.Text()}
	p.Features = recfile.List(d, maxFeatures, "features", d.Text)
	p.Components = recfile.List(d, amd64.MaxComponent, "state components", func() amd64.Component {
		return amd64.Component{
			Number: int(d.AtMost(amd64.MaxComponent, "a component's number")),
			Offset: int(d.AtMost(maxXState, "a component's offset")), Size: int(d.AtMost(maxXState, "a component's size")),
		}
	})
	return p
}

// Beginning is a part's first moment, but for its pages.
type Beginning struct {
	Identity
	Auxv    []byte
	Tick    recorder.Tick
	Clock   clock.Pair
	Current ptrace.TID
	Threads []Thread
	// VDSOFunctions gives the system call that each entry stands for. All return by the ret at VDSOReturn.
	VDSOFunctions map[arch.Addr]int
	VDSOReturn    arch.Addr
	Mappings      []space.Mapping
}

// Identity says whose history a part is.
type Identity struct {
	PID        ptrace.TID
	Executable string
	// Reason says why the part begins in the midst of a program's run. It completes "the program ...".
	Reason string
}

// Thread is a thread at a part's beginning.
type Thread struct {
	ID      ptrace.TID
	Regs    arch.Registers
	Repeats uint64
}

// Encode writes a Begin section.
func (b *Beginning) Encode(e *recfile.Encoder) {
	e.Number(uint64(b.PID))
	e.Text(b.Executable)
	e.Text(b.Reason)
	e.Bytes(b.Auxv)
	e.Number(uint64(b.Tick))
	encodePair(e, b.Clock)
	e.Number(uint64(b.Current), uint64(len(b.Threads)))
	for _, t := range b.Threads {
		e.Number(uint64(t.ID), t.Repeats)
		encodeRegisters(e, &t.Regs)
	}
	e.Number(uint64(b.VDSOReturn), uint64(len(b.VDSOFunctions)))
	for _, addr := range slices.Sorted(maps.Keys(b.VDSOFunctions)) {
		e.Number(uint64(addr), uint64(b.VDSOFunctions[addr]))
	}
	encodeMappings(e, b.Mappings)
}

func encodeMappings(e *recfile.Encoder, mappings []space.Mapping) {
	e.Number(uint64(len(mappings)))
	for _, m := range mappings {
		encodeMapping(e, m)
	}
}

func decodeMappings(d *recfile.Decoder) []space.Mapping {
	below := arch.Addr(0)
	return recfile.List(d, maxMappings, "mappings", func() space.Mapping {
		m := decodeMapping(d)
		if m.Start < below || m.Len() == 0 {
			d.Fail("the mapping at %v is out of order", m.Start)
		}
		below = m.End
		return m
	})
}

func decodeIdentity(d *recfile.Decoder) Identity {
	return Identity{PID: decodeTID(d), Executable: d.Text(), Reason: d.Text()}
}

func decodeBeginning(d *recfile.Decoder) Beginning {
	const maxFunctions = 64
	b := Beginning{Identity: decodeIdentity(d), Auxv: []byte(d.Text()), Tick: decodeTick(d), Clock: decodePair(d), Current: decodeTID(d)}
	b.Threads = recfile.List(d, maxThreads, "threads", func() Thread { return Thread{ID: decodeTID(d), Repeats: d.Number(), Regs: decodeRegisters(d)} })
	b.VDSOReturn, b.VDSOFunctions = arch.Addr(d.Number()), map[arch.Addr]int{}
	for range d.AtMost(maxFunctions, "the number of vDSO functions") {
		addr := arch.Addr(d.Number())
		b.VDSOFunctions[addr] = int(d.AtMost(maxSyscall, "a vDSO function's number"))
	}
	b.Mappings = decodeMappings(d)
	if !slices.ContainsFunc(b.Threads, func(t Thread) bool { return t.ID == b.Current }) {
		d.Fail("the thread that runs first is not among the threads")
	}
	return b
}

func decodeTID(d *recfile.Decoder) ptrace.TID {
	tid := ptrace.TID(d.AtMost(math.MaxInt32, "a thread's id"))
	if tid == 0 {
		d.Fail("a thread's id is 0")
	}
	return tid
}

func decodeTick(d *recfile.Decoder) recorder.Tick { return recorder.Tick(d.AtMost(maxTick, "a tick")) }

func encodePair(e *recfile.Encoder, pair clock.Pair) { e.Number(uint64(pair.TSC), uint64(pair.Time)) }

func decodePair(d *recfile.Decoder) clock.Pair {
	return clock.Pair{TSC: clock.TSC(d.Number()), Time: decodeTime(d)}
}

// storedRegisters are the general ones, in the order of their encodings, and then these.
func storedRegisters(r *arch.Registers) (all [26]*uint64) {
	for n := range 16 {
		all[n] = r.General(n)
	}
	copy(all[16:], []*uint64{&r.Rip, &r.Eflags, &r.FsBase, &r.GsBase, &r.Cs, &r.Ss, &r.Ds, &r.Es, &r.Fs, &r.Gs})
	return all
}

func encodeRegisters(e *recfile.Encoder, regs *arch.Registers) {
	for _, value := range storedRegisters(regs) {
		e.Number(*value)
	}
}

func decodeRegisters(d *recfile.Decoder) arch.Registers {
	regs := arch.Registers{OrigRax: arch.NoSyscall}
	for _, value := range storedRegisters(&regs) {
		*value = d.Number()
	}
	return regs
}

func encodeMapping(e *recfile.Encoder, m space.Mapping) {
	e.Number(uint64(m.Start), m.Len(), m.Offset, uint64(m.File), uint64(m.Prot), uint64(m.Flags), m.Inode.Device, m.Inode.Number)
}

func decodeMapping(d *recfile.Decoder) space.Mapping {
	m := space.Mapping{
		Range: decodePages(d), Offset: d.Number(), File: decodeFileID(d),
		Prot:  uint16(d.AtMost(unix.PROT_READ|unix.PROT_WRITE|unix.PROT_EXEC, "a protection")),
		Flags: space.Flags(d.AtMost(math.MaxUint16, "a mapping's flags")),
	}
	if d.Version >= 2 {
		m.Inode = space.Inode{Device: d.Number(), Number: d.Number()}
	}
	return m
}

func decodeFileID(d *recfile.Decoder) space.FileID {
	return space.FileID(d.AtMost(math.MaxUint32, "a file's number"))
}

func decodePages(d *recfile.Decoder) arch.Range {
	r := arch.Span(arch.Addr(d.AtMost(userSpaceEnd, "an address")), d.AtMost(userSpaceEnd, "a length"))
	if (r.Start|r.End)%amd64.PageSize != 0 || r.End > userSpaceEnd {
		d.Fail("%v to %v are not whole pages of a program's", r.Start, r.End)
	}
	return r
}

// EncodeThread writes a Thread section: a thread's name, or its vector registers at the beginning. Either may be empty.
func EncodeThread(e *recfile.Encoder, tid ptrace.TID, name string, vectors arch.ExtraRegisters) {
	e.Number(uint64(tid))
	e.Text(name)
	e.Bytes(vectors)
}

// Fate is how a part ends.
type Fate uint8

// The fates, with the fields of Ending that each fills in.
const (
	CutShort    Fate = iota // it has no Ending section
	Exited                  // Status
	Killed                  // Status is the signal
	Execed                  // Text is the new program
	Stopped                 // the program ran on; Text says why recording stopped
	Invalidated             // it cannot be replayed truly; Text completes "the program ..."
	Broken                  // likewise, but only after Sound
)

// Ending is the last section of a part.
type Ending struct {
	Fate   Fate
	Status int
	Text   string
	Sound  Mark
	Time   clock.Time // 0 in format 1
}

// Encode writes an Ending section.
func (n Ending) Encode(e *recfile.Encoder) {
	e.Number(uint64(n.Fate), uint64(n.Status))
	e.Text(n.Text)
	e.Number(uint64(n.Time))
	if n.Fate == Broken {
		e.Number(uint64(n.Sound.Tick), uint64(n.Sound.PC), n.Sound.Repeats, n.Sound.Check)
	}
}

func decodeEnding(d *recfile.Decoder) Ending {
	n := Ending{Fate: Fate(d.AtMost(uint64(Broken), "the kind of an ending")), Status: int(d.AtMost(math.MaxUint8, "a status")), Text: d.Text()}
	if d.Version >= 2 {
		n.Time = decodeTime(d)
	}
	if n.Fate == Broken {
		n.Sound = Mark{recorder.Position{Tick: decodeTick(d), PC: arch.Addr(d.Number()), Repeats: d.Number()}, d.Number()}
	}
	return n
}
