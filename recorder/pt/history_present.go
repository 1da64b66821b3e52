//go:build amd64

package pt

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/pt/internal/frames"
)

// present is the real process, while it is stopped.
type present struct {
	inferior.Process
	maps  []procfs.Mapping
	space *symbols.Space // or nil
	pages map[arch.Addr][]byte
}

func newPresent(live inferior.Process, library *symbols.Library) (*present, error) {
	threads := live.Threads()
	if len(threads) == 0 {
		return nil, errors.New("the program has ended")
	}
	maps, err := procfs.Maps(threads[0])
	p := &present{Process: live, maps: maps, pages: map[arch.Addr][]byte{}}
	p.space, _ = library.Read(threads[0], memory(p.byteAt)) // without it, only frames older than the trace are missing
	return p, err
}

// rowAt returns the unwind table's row for pc, or nil, and the code that its entry covers.
func (p *present) rowAt(pc arch.Addr) (*unwind.Row, arch.Range) {
	if p.space == nil {
		return nil, arch.Range{}
	}
	file, ok := p.space.ImageAt(pc)
	if !ok {
		return nil, arch.Range{}
	}
	row := file.Row(pc - file.Bias)
	if row == nil {
		return nil, arch.Range{}
	}
	return row, arch.Span(row.Function.Start+file.Bias, row.Function.Len())
}

func (p *present) page(addr arch.Addr) []byte {
	page, known := p.pages[addr.PageDown()]
	if !known {
		page = make([]byte, amd64.PageSize)
		if _, err := p.ReadMemory(addr.PageDown(), page); err != nil {
			page = nil
		}
		p.pages[addr.PageDown()] = page
	}
	return page
}

func (p *present) byteAt(addr arch.Addr) (byte, bool) {
	if page := p.page(addr); page != nil {
		return page[addr%amd64.PageSize], true
	}
	return 0, false
}

// constantPage returns a page that is read-only and just as in its file, if it was loaded with code that an image has.
func (p *present) constantPage(addr arch.Addr, then *image) []byte {
	m := mappingAt(p.maps, addr)
	if m == nil || m.Prot != unix.PROT_READ || m.Shared || !isFile(m.Path) || !p.loadedIn(then, m) {
		return nil
	}
	original := make([]byte, amd64.PageSize)
	if _, err := then.readFile(m.Path, m.Offset+uint64(addr.PageDown()-m.Start), original); err != nil || !bytes.Equal(original, p.page(addr)) {
		return nil
	}
	if writtenPages(p.Threads()[0], arch.Span(addr.PageDown(), amd64.PageSize))[0] { // it may have been changed, and changed back
		return nil
	}
	return original
}

// loadedIn reports whether a mapping is a segment beside its file's code, and that code has been
// there since an image's time. A file that is mapped in any other way may lie where something else was.
func (p *present) loadedIn(then *image, m *procfs.Mapping) bool {
	for _, upwards := range []bool{false, true} {
		for inner := m; ; {
			outer := mappingAt(p.maps, inner.Start-1)
			if upwards {
				outer = mappingAt(p.maps, inner.End)
			}
			if outer == nil || outer.Path != m.Path || outer.Offset > inner.Offset != upwards && outer.Offset != inner.Offset {
				break
			}
			if then.keeps(outer) {
				return true
			}
			inner = outer
			if uint64(outer.Start)-outer.Offset != uint64(m.Start)-m.Offset { // or it is the same segment, split by mprotect
				break
			}
		}
	}
	return false
}

// memory gives the bytes that are known.
type memory func(arch.Addr) (byte, bool)

// prefix fills as much of buffer as is known without a break.
func (m memory) prefix(addr arch.Addr, buffer []byte) int {
	for i := range buffer {
		var known bool
		buffer[i], known = m(addr + arch.Addr(i))
		if !known {
			return i
		}
	}
	return len(buffer)
}

// Read implements arch.Memory.
func (m memory) Read(addr arch.Addr, buffer []byte) error {
	if m.prefix(addr, buffer) < len(buffer) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

func (m memory) word(addr arch.Addr) (uint64, bool) {
	var word [8]byte
	err := m.Read(addr, word[:])
	return arch.Word(word[:]), err == nil
}

// ending returns a thread's present state, or nil if it has none that a trace of 64-bit code can be joined to.
func (p *present) ending(tid ptrace.TID, code frames.Code) *frames.Ending {
	if !slices.Contains(p.Threads(), tid) {
		return nil
	}
	regs, err := p.Registers(tid)
	if err != nil {
		return nil
	}
	return p.endingWith(regs, p.byteAt, code)
}

func (p *present) frozenEnding(state *ThreadState, code frames.Code) *frames.Ending {
	return p.endingWith(state.Registers, func(addr arch.Addr) (byte, bool) {
		if at := uint64(addr - state.Registers.SP()); at < uint64(len(state.Stack)) {
			return state.Stack[at], true
		}
		return 0, false
	}, code)
}

// endingWith unwinds a stack. It takes a return address only if it follows a call that can lead to its frame,
// and a saved rbp only if it is proved to be the frame pointer of a caller.
func (p *present) endingWith(regs arch.Registers, stack memory, code frames.Code) *frames.Ending {
	const maxDepth = 1 << 16
	end := &frames.Ending{Registers: regs, Word: stack.word, Unwound: map[arch.Addr]uint64{}, FramePointers: map[uint64]bool{}}
	var read []arch.Addr // the words that the latest step of unwinding looked at
	frame := unwind.Innermost(&regs, memory(func(addr arch.Addr) (byte, bool) {
		read = append(read, addr&^7)
		return stack(addr)
	}))
	var inCall, fpSavedAt arch.Addr
	for depth := 0; !regs.Is32Bit() && depth < maxDepth; depth++ {
		pc := frame.PC()
		sp, _ := frame.Register(frame.ABI.SP) // it has these two
		fp, _ := frame.Register(frame.ABI.FP)
		read = read[:0]
		inside := pc - inCall
		row, _ := p.rowAt(inside)
		err := errors.ErrUnsupported
		if row != nil {
			err = row.Step(&frame)
		}
		if err != nil {
			end.Doubtful = end.Doubtful || !errors.Is(err, unwind.ErrOutermost)
			break
		}
		inCall = 1
		if row.Signal {
			inCall, fpSavedAt = 0, 0
			continue
		}
		if !code.MayCall(frame.PC(), inside) {
			end.Doubtful, fpSavedAt = true, 0
			continue
		}
		callersFP, _ := frame.Register(frame.ABI.FP)
		if slices.Contains(read, arch.Addr(fp)) { // the frame hangs from rbp
			size, fixed := code.FrameSize(pc)
			end.FramePointers[fp] = fixed && fp-sp == uint64(size) || !fixed && code.Calls(frame.PC(), pc-1)
			end.Doubtful = end.Doubtful || !end.FramePointers[fp]
		}
		if saved, _ := stack.word(fpSavedAt); end.FramePointers[fp] && saved == fp {
			end.Unwound[fpSavedAt] = fp
		}
		for _, addr := range slices.Compact(read) {
			if word, _ := stack.word(addr); word == uint64(frame.PC()) {
				end.Unwound[addr] = word
			} else if word == callersFP {
				fpSavedAt = addr
			}
		}
	}
	return end
}
