package perfdata

import (
	"bytes"
	"cmp"

	"github.com/backstep-dev/backstep/decode/pt"
)

// A chunk is the payload of an AUXTRACE record: what perf took from one ring at one time.
type chunk struct {
	ring   uint32
	tid    ID
	cpu    int
	offset uint64 // among all the bytes that the ring has had
	data   []byte
}

// A loss is the offset at which a ring was full.
type loss struct {
	Stamp
	offset uint64
}

// auxData gathers what was taken from the AUX rings, and joins it into streams.
type auxData struct {
	chunks []chunk
	losses []loss
}

// addChunk returns the TSC at which perf took the chunk.
func (a *auxData) addChunk(c, following *cursor) uint64 {
	size, offset, tsc := c.u64(), c.u64(), c.u64()
	added := chunk{offset: offset, ring: c.u32(), tid: c.id(), cpu: int(c.id()), data: following.rest}
	if whole := following.bytes(size); !following.short {
		added.data = whole
	}
	a.chunks = append(a.chunks, added)
	return tsc
}

func (a *auxData) addLoss(c *cursor, stamp Stamp) {
	const truncated = 1
	if end := c.u64() + c.u64(); c.u64()&truncated != 0 {
		a.losses = append(a.losses, loss{stamp, end})
	}
}

// join returns a stream for each ring. The sideband tells whose threads they are.
func (a *auxData) join(sideband *Sideband, snapshots bool) (streams []Stream) {
	processes := map[ID]ID{}
	for _, task := range sideband.Tasks {
		processes[task.TID] = task.PID
	}
	for _, s := range sideband.Switches {
		processes[s.TID] = s.PID
	}
	indexes, ends := map[uint32]int{}, map[uint32]uint64{}
	for _, c := range a.chunks {
		if _, known := indexes[c.ring]; !known {
			indexes[c.ring], ends[c.ring] = len(streams), c.offset
			streams = append(streams, Stream{PID: cmp.Or(processes[c.tid], c.tid), TID: c.tid, CPU: c.cpu, Pieces: [][]byte{nil}})
		}
		if stream := &streams[indexes[c.ring]]; snapshots {
			stream.addSnapshot(c.data)
		} else {
			a.addStreamed(stream, c, ends[c.ring])
		}
		ends[c.ring] = c.offset + uint64(len(c.data))
	}
	return streams
}

// addStreamed adds the chunk after one that ended, with its padding, at an offset.
func (a *auxData) addStreamed(s *Stream, c chunk, end uint64) {
	if c.offset > end {
		s.cut()
	} else if last := &s.Pieces[len(s.Pieces)-1]; end-c.offset < 8 { // the padding may be inside a packet
		*last = (*last)[:max(len(*last)-int(end-c.offset), 0)]
	}
	for _, l := range a.losses {
		ours := c.cpu == Any && l.TID == c.tid || c.cpu != Any && l.CPU == c.cpu
		if size := l.offset - c.offset; ours && size <= uint64(len(c.data)) {
			s.extend(c.data[:size])
			s.cut()
			c.data, c.offset = c.data[size:], l.offset
		}
	}
	s.extend(c.data)
}

// cut marks a loss of packets at the end of the stream.
func (s *Stream) cut() {
	if last := s.Pieces[len(s.Pieces)-1]; len(last) >= 8 { // less is only padding
		s.Pieces = append(s.Pieces, nil)
	}
}

func (s *Stream) extend(data []byte) {
	last := &s.Pieces[len(s.Pieces)-1]
	*last = append(*last, data...)
}

// addSnapshot joins a snapshot to the one before, if it repeats that one's end.
func (s *Stream) addSnapshot(data []byte) {
	last := &s.Pieces[len(s.Pieces)-1]
	if next := pt.Index(data, pt.Config{}); len(next) > 0 && next[0].TSC != 0 { // without time a loop could look like a repeat
		fresh := data[next[0].Start:]
		for _, old := range pt.Index(*last, pt.Config{}) {
			if old.TSC == next[0].TSC && bytes.HasPrefix(fresh, bytes.TrimRight((*last)[old.Start:], "\x00")) {
				*last = append((*last)[:old.Start:old.Start], fresh...)
				return
			}
		}
	}
	s.cut()
	s.extend(data)
}
