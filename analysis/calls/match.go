package calls

import (
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder"
)

// Match is the first in a call's data.
type Match struct {
	// Offset is negative if it begins in the data of an earlier call.
	Offset int64
	// Text is at most its first maxSpan bytes.
	Text []byte
}

// maxSpan is how far before a call's data, or before one MiB of it, a match may begin.
const maxSpan = 1024

// flow is one direction of a descriptor.
type flow struct {
	fd     int
	writes bool
}

// matcher searches the data that each descriptor moves, even where that is split between calls.
type matcher struct {
	pattern *regexp.Regexp
	// tails have the last bytes since the last match.
	tails map[flow][]byte
}

func newMatcher(pattern *regexp.Regexp) *matcher { return &matcher{pattern, map[flow][]byte{}} }

func (m *matcher) forget(fd uint64) {
	delete(m.tails, flow{int(int32(fd)), false})
	delete(m.tails, flow{int(int32(fd)), true})
}

// find takes each event in turn. It returns nil unless a match ends in its data.
func (m *matcher) find(e *recorder.Event) (found *Match) {
	switch nameOf(e) {
	case "close", "lseek":
		m.forget(e.Args[0])
	case "dup2", "dup3":
		m.forget(e.Args[1])
	}
	p, moves := payloadOf(e)
	if !moves || p.shape == inKernel || p.Result == 0 {
		return nil
	}
	f := flow{max(p.source(), p.destination()), p.to != absent}
	tail, offset := m.tails[f], int64(0)
	missing := p.pieces(func(data []byte) {
		if found == nil {
			found = m.search(tail, data, offset)
		}
		tail = append(tail, data[max(0, len(data)-maxSpan):]...)
		tail, offset = tail[max(0, len(tail)-maxSpan):], offset+int64(len(data))
	})
	m.tails[f] = tail
	if found != nil || missing > 0 || p.hasFlag(unix.MSG_PEEK) || positioned[nameOf(e)] {
		delete(m.tails, f)
	}
	return found
}

// positioned are the calls whose data need not go on from that of the one before.
var positioned = map[string]bool{"pread64": true, "pwrite64": true, "preadv": true, "pwritev": true}

// search looks in data, which is at an offset of a call's, and then across its start.
func (m *matcher) search(tail, data []byte, offset int64) *Match {
	match := func(in []byte, at []int, start int64) *Match {
		return &Match{start + int64(at[0]), slices.Clone(in[at[0]:min(at[1], at[0]+maxSpan)])}
	}
	if at := m.pattern.FindIndex(data); at != nil {
		return match(data, at, offset)
	}
	if len(tail) == 0 {
		return nil
	}
	joined := slices.Concat(tail, data[:min(len(data), maxSpan)])
	if at := m.pattern.FindIndex(joined); at != nil && at[0] < len(tail) && len(tail) < at[1] {
		return match(joined, at, offset-int64(len(tail)))
	}
	return nil
}
