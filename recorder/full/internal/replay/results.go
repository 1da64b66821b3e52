//go:build amd64

package replay

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

const wordSize = 8

// callResults is the memory in which the calls in a diversion have left their results. The debugger
// reads that after it has restored the thread. All of it is unused in the true past: the stack
// below the thread's, and blocks that the calls have allocated and that a result leads to.
type callResults struct {
	caller ptrace.TID
	stack  arch.Range
	blocks []arch.Range // in order
	// mapped is all that the calls have mapped.
	mapped []arch.Range
}

// beginCall notes how far down its stack a thread begins a call.
func (r *callResults) beginCall(tid ptrace.TID, sp arch.Addr) {
	if tid != r.caller || r.stack.Start == 0 || sp < r.stack.Start {
		r.caller, r.stack = tid, arch.Range{Start: sp, End: sp}
	}
}

// collect follows the pointers in a result: those in registers, and those on the stack.
func (r *callResults) collect(changed, past *Session, pointers ...arch.Addr) {
	const mostScanned = 64 << 20
	seen := map[arch.Addr]bool{}
	for _, block := range r.blocks {
		seen[block.Start] = true
	}
	scanned := uint64(0)
	scan := func(block arch.Range) {
		size := min(block.Len(), mostScanned-scanned)
		scanned += size
		for data := changed.ReadSome(arch.Span(block.Start, size)); len(data) >= wordSize; data = data[wordSize:] {
			pointer := arch.Addr(binary.LittleEndian.Uint64(data))
			if _, mapped := changed.Space.At(pointer); mapped {
				pointers = append(pointers, pointer)
			}
		}
	}
	scan(r.stack)
	for i := 0; i < len(pointers); i++ {
		if block, found := r.blockAt(changed, past, pointers[i]); found && !seen[block.Start] {
			seen[block.Start] = true
			r.blocks = append(r.blocks, block)
			scan(block)
		}
	}
	slices.SortFunc(r.blocks, func(a, b arch.Range) int { return cmp.Compare(a.Start, b.Start) })
}

func (r *callResults) blockAt(changed, past *Session, pointer arch.Addr) (arch.Range, bool) {
	if i := slices.IndexFunc(r.mapped, func(m arch.Range) bool { return m.Contains(pointer) }); i >= 0 {
		return r.mapped[i], true
	}
	return newChunk(changed, past, pointer)
}

// newChunk returns the block at pointer, if glibc's malloc has that in use in changed, and free in past.
func newChunk(changed, past *Session, pointer arch.Addr) (arch.Range, bool) {
	const alignment, leastSize, flagBits, previousInUse, pageShift = 16, 32, 7, 1, 12
	if pointer%alignment != 0 {
		return arch.Range{}, false
	}
	header := pointer - wordSize
	size := readWord(changed, header) &^ flagBits
	next := header + arch.Addr(size)
	if size < leastSize || size%alignment != 0 || next < header || readWord(changed, next)&previousInUse == 0 {
		return arch.Range{}, false
	}
	// A small free chunk is marked as in use, but begins with a link that is mixed with its own address.
	link := arch.Addr(readWord(past, pointer)) ^ pointer>>pageShift
	_, linked := past.Space.At(link)
	cached := link == 0 || linked && link%alignment == 0
	carved := readWord(past, header)&^flagBits != size
	return arch.Range{Start: pointer, End: next}, cached || carved || readWord(past, next)&previousInUse == 0
}

// readWord returns 0 for what cannot be read.
func readWord(s *Session, addr arch.Addr) uint64 {
	var word [wordSize]byte
	_, _ = s.Memory.Read(addr, word[:])
	return binary.LittleEndian.Uint64(word[:])
}

// forget takes out the block that holds addr.
func (r *callResults) forget(addr arch.Addr) {
	r.blocks = slices.DeleteFunc(r.blocks, func(block arch.Range) bool { return block.Contains(addr) })
}

// next returns the first part of the results that ends after addr.
func (r *callResults) next(addr arch.Addr) (part arch.Range, found bool) {
	if i := sort.Search(len(r.blocks), func(i int) bool { return addr < r.blocks[i].End }); i < len(r.blocks) {
		part, found = r.blocks[i], true
	}
	if addr < r.stack.End && (!found || r.stack.Start < part.Start) {
		return r.stack, true
	}
	return part, found
}

// read reads the results from changed, and all else from past.
func (r *callResults) read(changed, past *Session, addr arch.Addr, buffer []byte) (done int, err error) {
	for done < len(buffer) {
		from, piece := past, arch.Span(addr+arch.Addr(done), uint64(len(buffer)-done))
		size := uint64(len(buffer) - done)
		switch part, found := r.next(piece.Start); {
		case !found:
		case part.Contains(piece.Start):
			from, size = changed, min(size, uint64(part.End-piece.Start))
		default:
			size = min(size, uint64(part.Start-piece.Start))
		}
		n, err := from.readMemory(piece.Start, buffer[done:][:size])
		done += n
		if err != nil || uint64(n) < size {
			return done, err
		}
	}
	return done, nil
}
