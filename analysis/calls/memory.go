package calls

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
)

// before is the memory at a call's entry.
type before struct{ *recorder.Event }

func (b before) Read(addr arch.Addr, buffer []byte) (int, error) {
	signature := syscalls.Call{Name: nameOf(b.Event)}.Signature()
	for n, input := range b.Inputs[:len(signature)] {
		offset := uint64(addr) - b.Args[n]
		if input == nil || offset > uint64(len(input)) {
			continue
		}
		switch kind, rest := syscalls.InputKind(signature[n]), input[offset:]; {
		case kind == syscalls.Path:
			copied := copy(buffer, rest)
			return copied + copy(buffer[copied:], "\x00"), nil
		case (kind == syscalls.SentBytes || kind == syscalls.Address) && len(buffer) <= len(rest):
			return copy(buffer, rest), nil
		}
	}
	if b.State == nil {
		return 0, unix.EFAULT
	}
	return b.State.Read(addr, buffer)
}

// after is the memory at a call's return.
type after struct{ *recorder.Event }

func (a after) Read(addr arch.Addr, buffer []byte) (n int, err error) {
	wanted, covered := arch.Span(addr, uint64(len(buffer))), false
	for _, output := range a.Outputs {
		covered = covered || wanted.Intersect(rangeOf(output)) == wanted
	}
	n = len(buffer)
	if !covered {
		n, err = before(a).Read(addr, buffer)
	}
	for _, output := range a.Outputs {
		if rangeOf(output).Overlaps(wanted) {
			shared := wanted.Intersect(rangeOf(output))
			copy(buffer[shared.Start-addr:], output.Data[shared.Start-output.Addr:])
		}
	}
	return n, err
}

func rangeOf(output recorder.Output) arch.Range {
	return arch.Span(output.Addr, uint64(len(output.Data)))
}

// readAll returns nil unless all can be read.
func readAll(memory syscalls.Reader, r arch.Range) []byte {
	data := make([]byte, r.Len())
	if n, _ := memory.Read(r.Start, data); n < len(data) { // the count says it all
		return nil
	}
	return data
}
