//go:build amd64

package pt

import (
	"fmt"
	"math"
	"os"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// code is a process's instructions over time. It implements ptcodec.Code.
type code struct {
	// images has one more mapping in each than in the one before, and starts with none.
	images []image
	// files has those that are known by path, and opened those of them that are ours to close.
	files  map[string]*os.File
	opened []*os.File
}

// image is the code from one time on.
type image struct {
	*code
	from     uint64 // a TSC
	mappings []Mapping
}

func newCode(s *Snapshot) *code {
	c := &code{files: map[string]*os.File{}}
	c.images = []image{{code: c}}
	for i, m := range s.Mappings {
		if m.File != nil {
			c.files[m.Path] = m.File
		}
		next := image{code: c, mappings: s.Mappings[:i+1]}
		if m.Time != 0 {
			next.from = s.Timing.tscOf(m.Time)
		}
		c.images = append(c.images, next)
	}
	return c
}

func (c *code) close() {
	for _, file := range c.opened {
		_ = file.Close() // it was only read
	}
}

func (c *code) imageAt(tsc uint64) (_ *image, until uint64) {
	next := sort.Search(len(c.images), func(i int) bool { return c.images[i].from > tsc })
	if next == len(c.images) {
		return &c.images[next-1], math.MaxUint64
	}
	return &c.images[next-1], c.images[next].from
}

func (c *code) At(tsc uint64) (ptcodec.Image, uint64) { return c.imageAt(tsc) }

func (c *code) readFile(path string, offset uint64, buffer []byte) (int, error) {
	if c.files[path] == nil {
		file, err := os.Open(path)
		if err != nil {
			return 0, err
		}
		c.files[path], c.opened = file, append(c.opened, file)
	}
	return readAt(c.files[path], path, offset, buffer)
}

func readAt(file *os.File, path string, offset uint64, buffer []byte) (int, error) {
	n, err := file.ReadAt(buffer, int64(offset))
	if n == 0 {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return n, nil
}

func isFile(path string) bool { return len(path) > 1 && path[0] == '/' && path[1] != '/' }

// ReadCode takes an address that is not mapped yet from its first mapping, since the time of packets can lag.
func (i *image) ReadCode(addr arch.Addr, buffer []byte) (int, error) {
	all := i.images[len(i.images)-1].mappings
	first := slices.IndexFunc(all, func(m Mapping) bool { return m.Contains(addr) })
	for _, m := range slices.Backward(all[:max(first+1, len(i.mappings))]) {
		if !m.Contains(addr) {
			if m.Start > addr { // it hides older ones from there on
				buffer = buffer[:min(uint64(len(buffer)), uint64(m.Start-addr))]
			}
			continue
		}
		buffer, at := buffer[:min(uint64(len(buffer)), uint64(m.End-addr))], uint64(addr-m.Start)
		switch {
		case m.Unstable:
			return 0, fmt.Errorf("the code at %v is in writable memory or has been replaced, so what ran there is not known", addr)
		case at < uint64(len(m.Code)):
			return copy(buffer, m.Code[at:]), nil
		case m.Code == nil && m.File != nil:
			return readAt(m.File, m.Path, m.Offset+at, buffer)
		case m.Code == nil && isFile(m.Path):
			return i.readFile(m.Path, m.Offset+at, buffer)
		}
		break
	}
	return 0, fmt.Errorf("the code at %v is in no file", addr)
}

// keeps reports whether the image has a mapping of the present among its code, and no later image maps over it.
func (i *image) keeps(now *procfs.Mapping) bool {
	later := i.images[len(i.images)-1].mappings[len(i.mappings):]
	return slices.ContainsFunc(i.mappings, func(m Mapping) bool { return m.Path == now.Path && m.Overlaps(now.Range) }) &&
		!slices.ContainsFunc(later, func(m Mapping) bool { return m.Overlaps(now.Range) })
}

// bytes returns the code in r, as far as there is any.
func (i *image) bytes(r arch.Range) []byte {
	code, have := make([]byte, r.Len()), 0
	for have < len(code) {
		n, _ := i.ReadCode(r.Start+arch.Addr(have), code[have:]) // a short result says it all
		have += n
		if n == 0 {
			break
		}
	}
	return code[:have]
}

// followsCall reports whether the bytes before pc can be a call.
func (i *image) followsCall(pc arch.Addr) bool {
	const shortest, longest = 2, 8
	for size := arch.Addr(shortest); size <= longest; size++ {
		inst, err := x86.Decode(i.bytes(arch.Range{Start: pc - size, End: pc}), x86.Mode64)
		if err == nil && inst.Len == int(size) && (inst.Flow == x86.Call || inst.Flow == x86.IndirectCall) {
			return true
		}
	}
	return false
}

func (i *image) repeatsAt(pc arch.Addr) bool {
	inst, err := x86.Decode(i.bytes(arch.Span(pc, x86.MaxLen)), x86.Mode64)
	return err != nil || inst.Repeats()
}
