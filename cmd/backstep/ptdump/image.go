package ptdump

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
)

// An image is what one process could run at one time.
type image struct {
	files    *files
	layers   layers
	places   map[arch.Addr]place
	timeless bool // every mapping that there ever was is in the layers
}

// layers are the mappings of a process, which may be nil, and those of the kernel.
type layers [2]*epoch

// find returns the mapping at addr, and how many bytes from there no other one hides.
func (im *image) find(addr arch.Addr) (found *perfdata.Mapping, size uint64, err error) {
	return im.findIn(addr, &im.files.given, im.layers[0], im.layers[1])
}

func (im *image) findIn(addr arch.Addr, layers ...*epoch) (found *perfdata.Mapping, size uint64, err error) {
	end := ^arch.Addr(0)
	for _, layer := range layers {
		if layer == nil || found != nil {
			continue
		}
		for _, m := range slices.Backward(layer.mappings) {
			switch {
			case found == nil && m.Contains(addr):
				found, end = m, min(end, m.End)
			case found == nil && m.Start > addr:
				end = min(end, m.Start)
			case found != nil && im.timeless && layer == im.layers[0] && m.Contains(addr) && !sameCode(m, found):
				return nil, 0, fmt.Errorf("both %s and %s were mapped there, and the trace has no time to tell when", m.Path, found.Path)
			}
		}
	}
	return found, uint64(end - addr), nil
}

func sameCode(a, b *perfdata.Mapping) bool {
	return a.Path == b.Path && uint64(a.Start)-a.Offset == uint64(b.Start)-b.Offset && slices.Equal(a.Code, b.Code)
}

func (im *image) ReadCode(addr arch.Addr, code []byte) (int, error) {
	m, size, err := im.find(addr)
	code = code[:min(uint64(len(code)), size)]
	switch {
	case err != nil:
		return 0, err
	case m != nil && uint64(addr-m.Start) < uint64(len(m.Code)):
		return copy(code, m.Code[addr-m.Start:]), nil
	case addr.InKernel() && im.files.kernel != nil:
		return im.files.kernel.ReadCode(addr, code)
	case addr.InKernel() && (m == nil || m.PID == perfdata.Any):
		return 0, errors.New("the kernel's code is needed; record with perf record --kcore, or give --kcore")
	case m == nil:
		return 0, errors.New("no file is known to be mapped there; name one with --code")
	case m.Writable && path.IsAbs(m.Path) && m.Path != anonymous:
		return 0, fmt.Errorf("the code of %s was writable, so the file may not be what ran; if it is, name it with --code", m.Path)
	}
	file := im.files.open(m)
	if file.err != nil {
		return 0, file.err
	}
	n, err := file.bytes.ReadAt(code, int64(m.Offset+uint64(addr-m.Start)))
	if n == 0 {
		return 0, fmt.Errorf("read %s: %w", m.Path, err)
	}
	return n, nil
}
