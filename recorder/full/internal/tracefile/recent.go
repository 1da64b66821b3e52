//go:build amd64

package tracefile

import (
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/recorder/recfile"
)

// recent keeps the sections that were used last, decoded. What it drops stays valid for those who hold it.
type recent struct {
	mu         sync.Mutex
	room, size int64
	sections   []decoded // the latest last
}

type decoded struct {
	offset int64
	data   []byte
}

const maxRecent = 256

// get calls decode without the lock, since events may need Content sections.
func (r *recent) get(s recfile.Section, decode func() ([]byte, error)) ([]byte, error) {
	if data, known := r.find(s); known {
		return data, nil
	}
	data, err := decode()
	if err == nil {
		r.keep(s, data)
	}
	return data, err
}

func (r *recent) find(s recfile.Section) ([]byte, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, known := range slices.Backward(r.sections) {
		if known.offset == s.Offset {
			r.sections = append(slices.Delete(r.sections, i, i+1), known)
			return known.data, true
		}
	}
	return nil, false
}

func (r *recent) keep(s recfile.Section, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sections, r.size = append(r.sections, decoded{s.Offset, data}), r.size+int64(cap(data))
	// Replay looks past the end of one section of events while it is in another.
	for len(r.sections) > maxRecent || r.size > r.room && len(r.sections) > 2 {
		r.size -= int64(cap(r.sections[0].data))
		r.sections = slices.Delete(r.sections, 0, 1)
	}
}

// Kept returns the memory that decoded sections take.
func (r *Recording) Kept() uint64 {
	r.recent.mu.Lock()
	defer r.recent.mu.Unlock()
	return uint64(r.recent.size)
}
