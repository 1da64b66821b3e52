package origin

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// excerpt says which bytes of some data a subject is, and shows the data if that is text.
func excerpt(data []byte, offset, length int) string {
	const around = 32
	which := fmt.Sprint("byte ", offset)
	if length > 1 {
		which = fmt.Sprintf("bytes %d to %d", offset, offset+length-1)
	}
	from, to := max(offset-around, 0), min(offset+length+around, len(data))
	shown := bytes.TrimSuffix(data[from:to], []byte{0})
	if bytes.ContainsFunc(shown, isBinary) {
		return fmt.Sprintf("%s of %d", which, len(data))
	}
	quoted := fmt.Sprintf("%q", shown)
	if from > 0 {
		quoted = "..." + quoted
	}
	if to < len(data) {
		quoted += "..."
	}
	return which + " of " + quoted
}

func isBinary(r rune) bool {
	return r == unicode.ReplacementChar || !unicode.IsPrint(r) && !unicode.IsSpace(r)
}

// describeInput needs a cursor that is before the instruction.
func (c *cursor) describeInput(inst instruction, s subject) string {
	regs := c.regs
	if inst.Flow != x86.Syscall {
		return describeBytes(s.contents) + ", from the processor or the kernel"
	}
	name := syscalls.Host(false).Lookup(regs.Rax, syscalls.Args{}).Name
	switch offset := s.Start - regs.Rsi; {
	case inRegister(s.Span):
		return fmt.Sprintf("%s, the result of %s", describeBytes(s.contents), name)
	case (name == "read" || name == "pread64" || name == "recvfrom") && offset < regs.Rdx:
		var data []byte
		_ = c.peek(func() error { // the next move says what has failed
			err := c.stepForward()
			data = c.contents(dataflow.InMemory(arch.Span(arch.Addr(regs.Rsi), min(c.regs.Rax, regs.Rdx))))
			return err
		})
		if offset+s.Len <= uint64(len(data)) {
			return fmt.Sprintf("%s(%d, ...), %s", name, int32(regs.Rdi), excerpt(data, int(offset), int(s.Len)))
		}
	case name == "mmap" && regs.R10&unix.MAP_SHARED != 0:
		return describeBytes(s.contents) + ", from mmap of shared memory, where no process has changed it since"
	case name == "brk" || name == "mmap" && regs.R10&unix.MAP_ANONYMOUS != 0:
		return "new memory from " + name + ", which nothing has written since"
	}
	return fmt.Sprintf("%s, from %s", describeBytes(s.contents), name)
}

// noteConstant ends a chain at the reader of what a file gave, or of a variable's first value.
func (w *walker) noteConstant(s subject) {
	at := w.at
	mapping, detail := at.mappingAt(arch.Addr(s.Start)), describeBytes(s.contents)
	text, offset := at.textAround(s)
	if text != nil {
		detail = excerpt(text, offset, int(s.Len))
	}
	if name, _ := at.globalAt(s.addresses()); name != "" {
		detail += ", the initial value of " + name
	} else if strings.HasPrefix(mapping.Path, "/") {
		detail += ", in the file " + path.Base(mapping.Path)
	}
	step := Step{Kind: Constant, Site: at.site(), Detail: detail}
	if pointer := at.pointerTo(s.addresses()); text != nil && pointer.Len > 0 { // a string belongs to the line that has its address
		if _, err := at.followPointer(pointer, arch.Addr(s.Start), func(_ subject, w write) bool { return w.Kind == dataflow.Constant }); err == nil {
			step.Site = at.site()
		}
	}
	w.add(step)
}

// textAround returns the string that a subject is in, if it looks like one, and the subject's offset there.
func (c *cursor) textAround(s subject) (text []byte, offset int) {
	const shortest, reach = 4, 256
	mapping := c.mappingAt(arch.Addr(s.Start))
	r := arch.Range{Start: arch.Addr(s.Start - reach), End: arch.Addr(s.End() + reach)}.Intersect(mapping.Range)
	data := c.contents(dataflow.InMemory(r))
	if !r.Contains(arch.Addr(s.End()-1)) || data == nil {
		return nil, 0
	}
	offset = int(arch.Addr(s.Start) - r.Start)
	start := bytes.LastIndexByte(data[:offset], 0) + 1
	text, _, _ = bytes.Cut(data[start:], []byte{0})
	if len(text) < shortest || offset-start+int(s.Len) > len(text)+1 || bytes.ContainsFunc(text, isBinary) {
		return nil, 0
	}
	return append(text, 0), offset - start
}
